"""Fine-tunes findings or failing tests out of a copy of the model, and proves the result."""

import sys

from hiconcept_jax.base.errors import local_path, require
from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import CONFIG_HELP, Call, Command
from hiconcept_jax.cli.process import start_jax


def _repair(call: Call) -> int:
    """Writes a repaired copy to --out, and its proof to OUT-evidence. Give an audit's --workdir
    and --findings, or else --model, --data and --tests. Unless the repair is proven, it writes no
    model and the exit status is 1.

    Change the training with, for example, --config.finetune.epochs=4. Run again, it resumes."""
    flags, out = call.flags, local_path("--out", call.required("out")).absolute()
    require(
        not (flags.tests and (flags.workdir or flags.findings)),
        "Give either an audit's --workdir and --findings, or --model, --data and --tests.",
    )
    start_jax(settings := call.settings() if flags.tests else call.run_settings())
    from hiconcept_jax import edits
    from hiconcept_jax.app.directory import PAGE
    from hiconcept_jax.app.repairing import evidence_of, repair, repair_tests

    if flags.tests:
        record = repair_tests(settings, edits.load(flags.tests), out, call.overrides)
    else:
        ids = [name.strip() for name in (flags.findings or "").split(",") if name.strip()]
        record = repair(call.workdir(), ids, out, call.overrides)
    say("\n  ".join(record.verdict))
    say(
        f"The new model is in {out}."
        if record.repaired
        else "There is no new model. To try another finetune.epochs or finetune.learning_rate, "
        "choose another --out."
    )
    evidence = evidence_of(out)
    say(f"The counter-examples and the proof hold your rows, and are in {evidence}.")
    say(f"Open {evidence / PAGE}")
    return int(not record.repaired)


main = Command(
    _repair,
    {
        "workdir": "The directory that audit wrote.",
        "findings": "The ids of the findings to repair, such as shortcut-1,sensitivity-2.",
        "out": "A new folder for the repaired model. It gets none of your rows.",
        "tests": "A tests.json to repair by, in place of an audit.",
        "model": "The model for --tests, or the audit's if it has moved.",
        "data": "The texts for --tests, or the audit's if they have moved.",
        "config": f"Optional, with --tests. {CONFIG_HELP}",
    },
)

if __name__ == "__main__":
    sys.exit(main())
