"""Fine-tunes an audit's findings out of a copy of the model, and proves the result."""

import sys

from hiconcept_jax.base.errors import local_path
from hiconcept_jax.base.printing import say
from hiconcept_jax.cli.command import Call, Command
from hiconcept_jax.cli.process import start_jax


def _repair(call: Call) -> int:
    """Writes a repaired copy to --out, and its proof to OUT-evidence. If a fault remains, or if
    accuracy fell by over one point, it writes no model and the exit status is 1.

    Change the training with, for example, --config.finetune.epochs=4. Run again, it resumes."""
    folder, out = call.workdir(), local_path("--out", call.required("out")).absolute()
    ids = [name.strip() for name in (call.flags.findings or "").split(",") if name.strip()]
    start_jax(call.run_settings())
    from hiconcept_jax.app.directory import PAGE
    from hiconcept_jax.app.repairing import evidence_of, repair
    from hiconcept_jax.report.check_output import print_check

    record = repair(folder, ids, out, call.overrides)
    assert record.proof
    print_check(record.proof)
    say("\n".join(["", *record.verdict]))
    say(
        f"The new model is in {out}."
        if record.repaired
        else "This repair is not proven, so there is no new model to use. Try another "
        "finetune.epochs or finetune.learning_rate, with another --out."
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
        "model": "The audit's model, if it has moved.",
        "data": "The audit's data, if it has moved.",
    },
)

if __name__ == "__main__":
    sys.exit(main())
