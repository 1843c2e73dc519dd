"""Trains a classifier to explain."""

import sys

from hiconcept_jax.pipeline.command_line import CONFIG_HELP, Call, Command


def _finetune(call: Call) -> None:
    """Trains a classifier into --workdir, which is then a model.name. Run again, it resumes."""
    settings, folder = call.settings(), call.workdir()
    from hiconcept_jax.pipeline import runtime
    from hiconcept_jax.pipeline.finetuning import finetune, summary

    runtime.start(settings)
    print(summary(folder, finetune(settings, folder)))


main = Command(_finetune, {"config": CONFIG_HELP, "workdir": "The folder for the classifier."})

if __name__ == "__main__":
    sys.exit(main())
