# shellcheck shell=bash
# Sourced by the cluster scripts. `read_arguments "$@"` sets:
#   dry_run    1 if the first argument is --dry-run
#   arguments  the command for hiconcept and its flags; the default command is train

read_arguments() {
  dry_run=0
  if [[ "${1:-}" == --dry-run ]]; then
    dry_run=1
    shift
  fi
  if [[ $# -eq 0 || "$1" == --help ]]; then
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
    exit 2
  fi
  [[ "$1" != -* ]] || set -- train "$@"
  # shellcheck disable=SC2034 # The calling script reads it.
  arguments=("$@")
}

# Runs a command, or in a dry run prints it.
run() {
  if ((dry_run)); then
    printf '%q ' "$@"
    echo
  else
    "$@"
  fi
}

need() {
  local name
  for name in "$@"; do
    if [[ -z "${!name:-}" ]]; then
      echo "Set $name. See $0 --help." >&2
      exit 2
    fi
  done
}
