"""Repairs the faults that audit.py found in the planted cases, and measures the result.

    python benchmarks/repair.py --cases=runs/planted --results=runs/repairs.jsonl \\
        --kinds word number rare pair gender

Run audit.py first. Every figure is from the rows that the repair did not see. A repair counts if
its own verdict is "repaired".
"""

import argparse
import json
import shutil
import time
from pathlib import Path

from audit import is_planted
from planting import Truth
from scoring import log, parse_run_flags

import hiconcept_jax as hc
from hiconcept_jax.app.repairing import repair


def repair_case(folder: Path, kind: str) -> dict[str, object]:
    truth = Truth(**json.loads((folder / "truth.json").read_text()))
    found = [f.id for f in hc.load_audit(folder / "audit").findings if is_planted(f, kind, truth)]
    if not found:
        return {"counts": False, "reason": "not found"}
    for name in ("repaired", "repaired-evidence"):
        shutil.rmtree(folder / name, ignore_errors=True)
    sources = {"model.name": str(folder / "model"), "data.source": str(folder / "data.csv")}
    began = time.perf_counter()
    record = repair(folder / "audit", found[:1], folder / "repaired", sources)
    proof = record.proof
    [old], [new], accuracy = proof.diff.old_tests, proof.tests, proof.diff.accuracy
    return {
        "counts": record.repaired,
        "verdict": record.verdict[:2],
        "before %": 100 * old.rate,
        "after %": 100 * new.rate,
        "control %": 100 * new.control_rate,
        "accuracy gain %": 100 * (accuracy.new - accuracy.old),
        "seconds": time.perf_counter() - began,
    }


def main() -> None:
    flags = parse_run_flags(argparse.ArgumentParser(description=__doc__))
    for kind in flags.kinds:
        counted = 0
        for seed in flags.seeds:
            result = repair_case(flags.cases / f"{kind}-{seed}", kind)
            log({"kind": kind, "seed": seed} | result, [], flags.results)
            counted += result["counts"]
        print(f"{kind}: {counted} of {len(flags.seeds)} repairs count")


if __name__ == "__main__":
    main()
