#!/usr/bin/env bash
# Submits a job to a Slurm GPU cluster, from an environment where hiconcept is installed.
#   launch/slurm.sh [--dry-run] [COMMAND] --config=imdb --workdir=runs/imdb
# NODES and GPUS (on each node) default to 1, and TIME to 04:00:00. sbatch reads its own SBATCH_*
# variables, such as SBATCH_PARTITION. SWEEP="a b c" makes an array, with each value in place of {}:
#   SWEEP="0 1 2" launch/slurm.sh --config=imdb --config.seed={} --workdir=runs/seed{}
# Near its time limit a job saves its work, and is requeued to resume.
set -euo pipefail

here="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
# shellcheck source=launch/common.sh
source "$here/common.sh"
read_arguments "$@"

nodes="${NODES:-1}" gpus="${GPUS:-1}"
options=(--nodes="$nodes" --gpus-per-node="$gpus" --time="${TIME:-04:00:00}")
if ((nodes > 1)); then
  # In a cluster that it detects, JAX gives each process one GPU.
  options+=(--ntasks-per-node="$gpus")
  arguments+=(--config.hosts.join=true)
else
  options+=(--ntasks-per-node=1)
fi
if [[ -n "${SWEEP:-}" ]]; then
  read -ra values <<<"$SWEEP"
  options+=(--array="0-$((${#values[@]} - 1))")
fi
run sbatch "${options[@]}" "$here/slurm_job.sh" "${arguments[@]}"
