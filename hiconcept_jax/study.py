"""Builds and scores a forward-simulation study."""

import sys
from pathlib import Path

from hiconcept_jax.base.errors import require
from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import Call, Command
from hiconcept_jax.cli.process import start_jax


def _study(call: Call) -> None:
    """Builds a questionnaire from --conditions, or scores the --answers to one."""
    flags, folder = call.flags, call.workdir()
    require(not call.overrides, "study takes no --config settings. See --help.")
    require(
        bool(flags.conditions) != bool(flags.answers),
        "Give either --conditions, to build a study, or --answers, to score one.",
    )
    from hiconcept_jax.app.directory import saved_settings
    from hiconcept_jax.app.studying import KEY, RESULTS, build_study, score_answers
    from hiconcept_jax.report.terminal import print_study

    if flags.answers:
        print_study(score_answers(folder, _paths(flags.answers)))
        say(f"Saved in {folder / RESULTS}")
        return
    if run := next(filter(Path.is_dir, _paths(flags.conditions)), None):
        start_jax(saved_settings(run))
    count, seed = _whole("questions", flags.questions or "40", 2), _whole("seed", flags.seed or "0")
    page = build_study(_paths(flags.conditions), folder, count, seed)
    say(f"Send {page} to your participants, and number them 1, 2, 3 and so on.")
    say(f"Keep {folder / KEY} to yourself: it holds the model's predictions.")


def _paths(listed: str) -> list[Path]:
    return [Path(name.strip()).expanduser() for name in listed.split(",") if name.strip()]


def _whole(flag: str, text: str, least: int = 0) -> int:
    require(text.isdecimal() and int(text) >= least, f"--{flag} must be a whole number ≥ {least}.")
    return int(text)


main = Command(
    _study,
    {
        "workdir": "The study's folder.",
        "conditions": "Run directories or files from explain --json, separated by commas.",
        "questions": "How many texts each participant sees. Default: 40.",
        "seed": "Chooses the texts. Default: 0.",
        "answers": "Returned answer files, or folders of them, separated by commas.",
    },
)

if __name__ == "__main__":
    sys.exit(main())
