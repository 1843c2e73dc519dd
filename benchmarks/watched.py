"""Time and a process's own memory.

Memory is Linux's RssAnon at its peak. It leaves out the pages of mapped files, which the system
keeps cached and drops under pressure.
"""

import re
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple


class Usage(NamedTuple):
    status: int
    seconds: float
    gigabytes: float


def own_gigabytes(process: int | str = "self") -> float:
    found = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[0]) / 1e6 if found else 0.0


def run(*command: str, **options: Any) -> Usage:
    began, peak = time.monotonic(), 0.0
    with subprocess.Popen(command, **options) as process:
        while process.poll() is None:
            peak = max(peak, own_gigabytes(process.pid))
            time.sleep(0.02)
    return Usage(process.returncode, time.monotonic() - began, peak)
