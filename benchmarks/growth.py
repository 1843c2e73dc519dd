"""The whole job on more and more texts: its time, and the process's own memory.

    python benchmarks/growth.py [--config=imdb_small_bert] [--rows=2000,20000] [--command=audit]

A first, unmeasured run trains the preset's classifier. Every run then starts with an empty cache.
"""

import argparse
import subprocess
import sys
import tempfile

import watched

from hiconcept_jax.app.config_files import load_settings
from hiconcept_jax.app.opening import locate_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="imdb_small_bert")
    parser.add_argument("--rows", default="2000,20000")
    parser.add_argument("--command", choices=("train", "audit"), default="train")
    parser.add_argument("--workdir", help="A new folder in which to keep the results.")
    flags = parser.parse_args()
    model = locate_model(load_settings(flags.config, {}))
    for rows in flags.rows.split(","):
        with tempfile.TemporaryDirectory() as folder:
            command = [
                *(sys.executable, "-m", f"hiconcept_jax.{flags.command}"),
                f"--config={flags.config}",
                f"--config.model.name={model}",
                f"--config.data.max_rows={rows}",
                f"--config.cache_dir={folder}/cache",
                f"--workdir={flags.workdir or folder}/{rows}",
            ]
            used = watched.run(*command, stdout=subprocess.DEVNULL)
        assert used.status == 0
        print(f"{rows} texts: {used.seconds:.0f} s, {used.gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
