"""Tests a run's concepts, and looks for shortcuts, by editing real text."""

import sys

from hiconcept_jax.pipeline.command_line import Call, Command


def _verify(call: Call) -> None:
    """Edits held-out texts, runs the real classifier, and adds the verdicts to the report.

    Change a setting under verify. with, for example, --config.verify.texts=400."""
    folder = call.workdir()
    groups = (group.split(",") for group in (call.flags.words or "").split(";"))
    lists = [words for group in groups if (words := [w.strip() for w in group if w.strip()])]
    from hiconcept_jax.pipeline.verification import verify
    from hiconcept_jax.report.verify_terminal import print_verification

    verify(folder, call.overrides, lists, call.flags.examples, call.flags.pairs)
    print_verification(folder)


main = Command(
    _verify,
    {
        "workdir": "The directory that train wrote.",
        "pairs": "A file of original and edited texts.",
        "words": 'Your own word lists to test as concepts, such as "hot,warm;mess".',
        "examples": "A file of texts whose distinctive words to test as a concept.",
    },
)

if __name__ == "__main__":
    sys.exit(main())
