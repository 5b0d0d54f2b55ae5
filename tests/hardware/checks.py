"""What the checks of both vendors' GPUs share."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

# The sampler gives all GPUs 100 ms in turn, and the default prolog 3.3 s to start.
SLOWEST_CALL_SECONDS = 0.1
SLOWEST_START_SECONDS = 3.3

# Unix times with their values.
Series = list[tuple[float, float]]


def give_up(why: str) -> NoReturn:
    print(f"check.py: {why}", file=sys.stderr)
    sys.exit(2)


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        give_up(f"{command[0]} exited with {done.returncode}\n{done.stdout}")
    return done.stdout


def judge(name: str, ours: float | None, theirs: float | None, limit: float) -> bool:
    if ours is None or theirs is None:
        lacking = "gpuacct" if ours is None else "the reference"
        return require(False, f"{name}: {lacking} has no figure")
    question = f"{name}: {ours:.1f} against {theirs:.1f}, within {limit:.1f}?"
    return require(abs(ours - theirs) <= limit, question)


def require(holds: bool, statement: str) -> bool:
    print(f"{'ok  ' if holds else 'FAIL'}  {statement}")
    return holds


def figure(subject: dict[str, Any], metric: str, statistic: str) -> float | None:
    value = subject["metrics"].get(metric, {}).get(statistic)
    return None if value is None else float(value)


def mean_percent(job: dict[str, Any], metric: str) -> float | None:
    ratio = figure(job, metric, "mean")
    return None if ratio is None else 100 * ratio


def check_timing(start_seconds: float, calls: dict[str, list[float]]) -> bool:
    """`calls` has the median and the longest time of each."""
    statement = f"the driver starts in {start_seconds:.2f} s"
    results = [require(start_seconds <= SLOWEST_START_SECONDS, statement)]
    if not results[0]:
        print("      Jobs would lose their first readings. NVIDIA's driver needs")
        print("      persistence mode to start in time.")
    for name, (median, longest) in calls.items():
        statement = f"{name}: {1e3 * median:.3f} ms, and {1e3 * longest:.3f} at most"
        results.append(require(median <= SLOWEST_CALL_SECONDS, statement))
    return all(results)


def script(name: str, *arguments: object) -> list[str]:
    """The command for one of the scripts beside this one."""
    return [sys.executable, str(Path(__file__).with_name(name)), *map(str, arguments)]


def record(
    gpuacct: str, report: Path, load: list[str]
) -> tuple[dict[str, Any], dict[str, float]]:
    """Runs a load. Returns gpuacct's report of it, and the load's own."""
    run = [gpuacct, "run", "--format", "json", "--output", str(report), "--"]
    facts = json.loads(output_of(run + load))
    return json.loads(report.read_text())[0], facts
