# shellcheck shell=bash
# Sourced by the other scripts. `use_environment` activates the checkout's virtual
# environment, making it on first use and refreshing it when the requirements change.
#   HICONCEPT_VENV  where it lives (default: .venv in the checkout)
#   PYTHON          the interpreter to make it with (default: the first that is new enough)

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
venv="${HICONCEPT_VENV:-$root/.venv}"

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

use_environment() {
  export PIP_DISABLE_PIP_VERSION_CHECK=1
  local python wanted stamp="$venv/requirements.stamp"
  if [[ ! -x "$venv/bin/python" || ! -e "$venv/bin/pip" ]]; then
    python="$(find_python)" || exit 2
    echo "Making the environment in $venv. This takes a few minutes, once." >&2
    rm -f "$stamp"
    "$python" -m venv "$venv" >&2
  fi
  # The path is part of the stamp because an editable install points at its checkout.
  wanted="$root $(cat "$root/pyproject.toml" "$root/setup.py" | cksum)"
  if [[ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]]; then
    "$venv/bin/python" -m pip install --editable "${root}[demo,test]" >&2
    echo "$wanted" >"$stamp"
  fi
  export VIRTUAL_ENV="$venv" PATH="$venv/bin:$PATH"
}
