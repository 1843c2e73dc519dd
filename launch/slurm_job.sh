#!/usr/bin/env bash
# The batch script that slurm.sh submits.
#SBATCH --job-name=hiconcept
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@180
set -euo pipefail

if [[ -n "${SWEEP:-}" ]]; then
  read -ra values <<<"$SWEEP"
  set -- "${@//\{\}/${values[SLURM_ARRAY_TASK_ID]}}"
fi

# Without --batch, scancel signals the job's steps and spares this script.
out_of_time=0
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun hiconcept "$@" &
step=$! status=0
wait "$step" || status=$?
if ((out_of_time)); then
  status=0
  wait "$step" || status=$? # The first wait ended with the signal, not with the step.
  ((status == 0)) || scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
