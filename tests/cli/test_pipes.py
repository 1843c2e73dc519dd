"""A reader that leaves early, as `head` does, changes no exit status."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from hiconcept_jax.base.errors import require
from hiconcept_jax.base.printing import print_json
from hiconcept_jax.cli.command import Command
from hiconcept_jax.report.console import console

def run(call):
    {}
    require({status} != 2, "A mistake.")
    return {status}

sys.exit(Command(run, {{}})([]))
"""


@pytest.mark.parametrize(
    ("printing", "status"),
    [("print_json('[]')", 1), ("console().print('PASS')", 0), ("print('x')", 1), ("pass", 2)],
)
def test_a_closed_pipe_keeps_the_status(printing, status):
    reader, writer = os.pipe()
    os.close(reader)
    program = PROGRAM.format(printing, status=status)
    done = subprocess.run([sys.executable, "-c", program], stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == status
