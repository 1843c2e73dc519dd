"""Fills the activation store, and nothing else."""

import sys

from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax


def _extract(call: Call) -> None:
    """Runs the classifier over the texts once, and prints the folder of the store."""
    start_jax(settings := call.settings())
    from hiconcept_jax.app.extraction import extract
    from hiconcept_jax.app.workload import open_workload

    workload = open_workload(settings)
    store = extract(workload, settings.cache, settings.concepts.needs_gradients).store
    print(store and store.folder)


main = Command(_extract, {**SOURCE_FLAGS, "config": CONFIG_HELP})

if __name__ == "__main__":
    sys.exit(main())
