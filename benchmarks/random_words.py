"""Counts the random nine-letter strings that `verify --words` confirms on a finished run.

    python benchmarks/random_words.py --workdir=runs/words --words="terrible;boring,dull"

Each string is tested alone, so no correction for the others helps it. The lists in `--words`
are real ones, which should be confirmed. Nothing is written to the run.
"""

import argparse
import json
import string
from pathlib import Path

import numpy as np

from hiconcept_jax.app.extraction import extract
from hiconcept_jax.app.library import load_run
from hiconcept_jax.app.verifying import text_tests
from hiconcept_jax.app.workload import workload_of
from hiconcept_jax.explain.fitted.wording import Wording
from hiconcept_jax.trials.effects import CONFIRMED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--words", default="")
    parser.add_argument("--strings", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, help="A JSON file to write the figures to.")
    flags = parser.parse_args()
    run = load_run(flags.workdir)
    extracted = extract(workload_of(run.settings, run.classifier), run.settings.cache)
    tests = text_tests(extracted, Wording(extracted.split("train")), run.settings)

    def confirmed(words: list[str]) -> bool:
        [test] = tests.word_lists([words])
        print(f"{','.join(words):20} {test.statement()}", flush=True)
        return test.verdict == CONFIRMED

    rng = np.random.default_rng(flags.seed)
    letters = rng.choice(list(string.ascii_lowercase), (flags.strings, 9))
    false = [confirmed(["".join(row)]) for row in letters]
    real = {group: confirmed(group.split(",")) for group in flags.words.split(";") if group}
    results = {
        "Strings confirmed": f"{sum(false)} of {len(false)}",
        "Real lists confirmed": "; ".join(group for group in real if real[group]),
        "Not confirmed": "; ".join(group for group in real if not real[group]),
    }
    print(json.dumps(results, indent=1))
    if flags.results:
        flags.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
