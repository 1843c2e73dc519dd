"""Tests whether a classifier uses a concept that you give by examples."""

import sys

from hiconcept_jax.base.printing import print_json
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax


def _tcav(call: Call) -> None:
    """Fits the concept's direction, scores it on --data beside random ones, and erases it."""
    holding, lacking = call.required("with_concept"), call.required("without_concept")
    start_jax(settings := call.settings())
    from hiconcept_jax.app.concept_examples import score_concept
    from hiconcept_jax.app.opening import open_classifier
    from hiconcept_jax.base import files
    from hiconcept_jax.report.terminal import print_tcav

    record = score_concept(settings, open_classifier(settings, settings.cache), holding, lacking)
    if call.flags.json:
        print_json(files.json_text(files.fields_of(record)))
    else:
        print_tcav(record)


main = Command(
    _tcav,
    {
        **SOURCE_FLAGS,
        "with_concept": "A file of texts that hold the concept.",
        "without_concept": "A file of texts like them that lack it.",
        "config": f"Optional. {CONFIG_HELP}",
    },
    {"json": "Prints the results as one JSON object."},
)

if __name__ == "__main__":
    sys.exit(main())
