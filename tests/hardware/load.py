"""What the loads of both vendors' GPUs share."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

LOAD_BYTES = 256 << 20
# Each phase's share of the run, and whether the GPU works in it. They are few and
# long, because the driver's figures lag by up to a second at every change.
PHASES = [(0.45, True), (0.25, False), (0.25, True), (0.05, False)]


def in_phases(work: Callable[[], None], seconds: float) -> dict[str, float]:
    """`work` keeps the GPU busy for a fraction of a second."""
    busy_seconds = 0.0
    for share, works in PHASES:
        start = time.monotonic()
        if not works:
            time.sleep(share * seconds)
            continue
        while time.monotonic() < start + share * seconds:
            work()
        busy_seconds += time.monotonic() - start
    return {"pid": os.getpid(), "held_bytes": LOAD_BYTES, "busy_seconds": busy_seconds}


def cost_of(pid: int) -> dict[str, float]:
    """A process's own CPU time and peak memory, without its children's."""
    stat = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    status = Path(f"/proc/{pid}/status").read_text()
    return {
        "cpu_seconds": (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK"),
        "peak_mib": int(status.partition("VmHWM:")[2].split()[0]) / 1024,
    }


def finish(facts: dict[str, float]) -> None:
    """Prints what a load did, and what it cost gpuacct, which is the parent."""
    print(json.dumps(facts | cost_of(os.getppid())))
