#!/usr/bin/env bash
# Runs a command on this machine, in the current directory. The default command is train.
#   launch/local.sh --config=configs/imdb.py --workdir=runs/imdb
#   launch/local.sh explain --workdir=runs/imdb --text="A slow, lovely film."
set -euo pipefail

# shellcheck source=launch/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_environment demo

if [[ $# -eq 0 || "$1" == -* ]]; then
  set -- train "$@"
fi
exec hiconcept "$@"
