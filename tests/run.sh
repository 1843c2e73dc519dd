#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest, and paths are relative to the checkout.
#   tests/run.sh -m "not hub" tests/data
set -euo pipefail

# shellcheck source=launch/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/../launch/environment.sh"
use_environment demo,test

cd "$root"
exec python -m pytest "$@"
