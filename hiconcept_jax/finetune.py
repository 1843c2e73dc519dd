"""Trains a classifier to explain."""

import sys

from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import CONFIG_HELP, SOURCE_FLAGS, Call, Command
from hiconcept_jax.cli.process import start_jax


def _finetune(call: Call) -> None:
    """Trains a classifier into --workdir, which is then a model.name. Run again, it resumes."""
    settings, folder = call.settings(), call.workdir()
    start_jax(settings)
    from hiconcept_jax.app.finetuning import finetune, summary

    say(summary(folder, finetune(settings, folder)))


main = Command(
    _finetune, {**SOURCE_FLAGS, "config": CONFIG_HELP, "workdir": "The folder for the classifier."}
)

if __name__ == "__main__":
    sys.exit(main())
