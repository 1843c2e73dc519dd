"""Fills the activation store, and nothing else."""

import sys

from hiconcept_jax.pipeline.command_line import CONFIG_HELP, Call, Command


def _extract(call: Call) -> None:
    """Runs the classifier over the texts once, and prints the folder of the store."""
    settings = call.settings()
    from hiconcept_jax.pipeline.subject import open_subject

    print(open_subject(settings).store.folder)


main = Command(_extract, {"config": CONFIG_HELP})

if __name__ == "__main__":
    sys.exit(main())
