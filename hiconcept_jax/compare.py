"""Compares methods over seeds and settings."""

import sys

from hiconcept_jax.app.config_files import plan_cells
from hiconcept_jax.base.errors import require
from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax


def _compare(call: Call) -> None:
    """Runs methods × seeds × sweeps over one store, and writes tables and plots. It resumes."""
    settings, folder = call.settings(), call.workdir()
    cells = plan_cells(settings, call.overrides)
    start_jax(settings)
    from hiconcept_jax.app.comparing import compare

    failures = compare(settings, cells, folder)
    say((folder / "results.md").read_text(encoding="utf-8"))
    require(
        not failures,
        f"{failures} of {len(cells)} cells failed, as listed above. The others are saved in "
        f"{folder}; run again to retry only these.",
    )


main = Command(
    _compare, {**SOURCE_FLAGS, "config": CONFIG_HELP, "workdir": "Where the tables and plots go."}
)

if __name__ == "__main__":
    sys.exit(main())
