# shellcheck shell=bash
# Sourced by the other scripts. `use_environment EXTRAS` activates the checkout's virtual
# environment, making it on first use and refreshing it when the requirements change.
#   HICONCEPT_VENV         where it lives (default: .venv in the checkout)
#   PYTHON                 the interpreter to make it with (default: the first that is new enough)
#   HICONCEPT_ACCELERATOR  cuda, cuda12, tpu or cpu (default: by what nvidia-smi reports)

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
venv="${HICONCEPT_VENV:-$root/.venv}"
stamp="$venv/requirements.stamp"

find_python() {
  local candidate candidates=(python3 python3.12 python3.11 python)
  [[ -z "${PYTHON:-}" ]] || candidates=("$PYTHON")
  for candidate in "${candidates[@]}"; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "Python 3.11 or later is needed. Install it, or set PYTHON to its path." >&2
  return 2
}

# Prints the extra that this machine's accelerator needs, or cpu.
find_accelerator() {
  local gpus
  if compgen -G "$venv/lib/*/site-packages/jax_cuda12_plugin" >/dev/null; then
    echo cuda12 # Whatever the driver is by now, since the other CUDA would overwrite this one.
  elif compgen -G "$venv/lib/*/site-packages/jax_cuda13_plugin" >/dev/null; then
    echo cuda
  elif gpus="$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null)" &&
    [[ -n "$gpus" ]]; then
    # CUDA 13 needs driver 580 and compute capability 7.5.
    LC_ALL=C awk -F, '$1 + 0 < 580 || $2 + 0 < 7.5 {old = 1} END {print old ? "cuda12" : "cuda"}' <<<"$gpus"
  else
    echo cpu
  fi
}

# Runs a command with its output in a log, which is shown only if it fails.
quietly() {
  local log="$venv/install.log"
  mkdir -p "$venv"
  if ! "$@" >"$log" 2>&1; then
    cat "$log" >&2
    echo "Installing failed. The log above is also in $log." >&2
    exit 2
  fi
}

# Makes the environment, without the project, unless it is there.
make_environment() {
  local python
  if [[ ! -x "$venv/bin/python" || ! -e "$venv/bin/pip" ]]; then
    python="$(find_python)" || exit 2
    rm -f "$stamp"
    quietly "$python" -m venv "$venv"
  fi
  export PIP_DISABLE_PIP_VERSION_CHECK=1 VIRTUAL_ENV="$venv" PATH="$venv/bin:$PATH"
  # Installing compiles no module, as few are ever imported. Python keeps those that it compiles.
  unset PYTHONDONTWRITEBYTECODE
}

use_environment() {
  local wanted extras="$1"
  local accelerator="${HICONCEPT_ACCELERATOR:-$(find_accelerator)}"
  case "$accelerator" in
    cuda | cuda12 | tpu) extras+=",$accelerator" ;;
    cpu) ;;
    *)
      echo "HICONCEPT_ACCELERATOR must be cuda, cuda12, tpu or cpu, not $accelerator." >&2
      exit 2
      ;;
  esac
  make_environment
  # The stamp's first line has the path, because an editable install points at its checkout.
  # Each further line is a set of extras that was installed since.
  wanted="$root $(cat "$root/pyproject.toml" "$root/setup.py" | cksum)"
  [[ "$(head -n 1 "$stamp" 2>/dev/null)" == "$wanted" ]] || echo "$wanted" >"$stamp"
  if ! grep -qx "$extras" "$stamp"; then
    echo "Installing into $venv. This takes a minute or two, once." >&2
    quietly python -m pip install --no-compile --editable "${root}[$extras]"
    echo "$extras" >>"$stamp"
  fi
}
