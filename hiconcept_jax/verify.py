"""Tests a run's concepts, and looks for shortcuts, by editing real text."""

import sys

from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import Call, Command
from hiconcept_jax.cli.process import start_jax


def _verify(call: Call) -> None:
    """Edits held-out texts, runs the real classifier, and adds the verdicts to the report.

    Change a setting under verify. with, for example, --config.verify.texts=400."""
    folder = call.workdir()
    groups = (group.split(",") for group in (call.flags.words or "").split(";"))
    lists = [words for group in groups if (words := [w.strip() for w in group if w.strip()])]
    start_jax(call.run_settings())
    from hiconcept_jax.app.directory import read_header
    from hiconcept_jax.app.verifying import verify
    from hiconcept_jax.report.terminal import print_verification

    found, live = verify(folder, call.overrides, lists, call.flags.examples, call.flags.pairs)
    print_verification(found, live, read_header(folder).output)
    say(f"Saved in {folder / 'verify.json'}, and in the report.")


main = Command(
    _verify,
    {
        "workdir": "The directory that train wrote.",
        "model": "The run's model, if it has moved.",
        "data": "The run's data, if it has moved.",
        "pairs": "A file of original and edited texts.",
        "words": 'Your own word lists to test as concepts, such as "hot,warm;mess".',
        "examples": "A file of texts whose distinctive words to test as a concept.",
    },
)

if __name__ == "__main__":
    sys.exit(main())
