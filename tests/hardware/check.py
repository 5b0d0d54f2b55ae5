#!/usr/bin/env python3
"""Checks gpuacct against nvidia-smi on a real GPU, under known loads.

Needs the NVIDIA driver, Python 3.9 and a GPU that nobody else is using; no CUDA
toolkit and no root. Exits with 0 if all checks pass, 1 if one fails, and 2 if it
could not run.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NoReturn

ENERGY_TOLERANCE = 0.02
BUSY_TOLERANCE = 0.03
# These are means over cycles, and the clock is not steady.
PROFILING_TOLERANCE = 0.1
# PCIe's own headers may count, and a rate misses the first and last moments.
TRAFFIC_TOLERANCE = 0.35
# The copying takes this share of --seconds, after the compute load.
COPY_SHARE = 0.25
# The sampler gives all GPUs 100 ms in turn, and the default prolog 3.3 s to start.
SLOWEST_CALL_SECONDS = 0.1
SLOWEST_START_SECONDS = 3.3

Series = list[tuple[float, float]]


def give_up(why: str) -> NoReturn:
    print(f"check.py: {why}", file=sys.stderr)
    sys.exit(2)


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        give_up(f"{command[0]} exited with {done.returncode}\n{done.stdout}")
    return done.stdout


def smi(gpu: str, query: str) -> list[str]:
    return ["nvidia-smi", "-i", gpu, query, "--format=csv,noheader,nounits"]


def read_column(log: Path, column: int) -> Series:
    """Unix times with their values. Leaves out N/A and a torn last line."""
    series = []
    for row in csv.reader(log.read_text().split("\n")[:-1]):
        try:
            at = datetime.strptime(row[0] + "Z", "%Y/%m/%d %H:%M:%S.%f%z")
            series.append((at.timestamp(), float(row[column])))
        except (ValueError, IndexError):
            continue
    return series


def mean_between(series: Series, start: float, end: float) -> float | None:
    """By the trapezoid rule. None unless the series spans nearly all of the time."""
    area = covered = 0.0
    for (before, first), (after, second) in zip(series, series[1:]):
        overlap = max(0.0, min(after, end) - max(before, start))
        area += overlap * (first + second) / 2
        covered += overlap
    return area / covered if covered > 0.95 * (end - start) else None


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


def compare(job: dict[str, Any], load: dict[str, float], log: Path, uuid: str) -> bool:
    whole, _, fraction = job["start"].rstrip("Z").partition(".")
    start = datetime.fromisoformat(whole).replace(tzinfo=timezone.utc).timestamp()
    start += float(f"0.{fraction}")
    seconds = job["elapsed_seconds"]
    smi_busy, smi_watts = (
        mean_between(read_column(log, column), start, start + seconds)
        for column in (1, 2)
    )
    smi_joules = None if smi_watts is None else smi_watts * seconds
    joules = figure(job, "gpu_energy_joules", "total")
    busy = mean_percent(job, "gpu_utilization_ratio")
    applied = 100 * load["busy_seconds"] / seconds
    allowance = ENERGY_TOLERANCE * (smi_joules or 0)
    results = [
        judge("joules, against nvidia-smi", joules, smi_joules, allowance),
        judge("% busy, against nvidia-smi", busy, smi_busy, 100 * BUSY_TOLERANCE),
        judge("% busy, against the load", busy, applied, 100 * BUSY_TOLERANCE),
    ]
    found = [(rank["pid"], rank["gpus"]) for rank in job["ranks"]]
    is_right = found == [(load["pid"], [uuid])]
    peak = figure(job["ranks"][0], "gpu_memory_used_bytes", "max") if found else None
    if is_right and peak is not None and peak >= load["held_bytes"]:
        print(f"ok    process: pid {load['pid']}, with {peak / 2**20:.0f} MiB")
        return all(results)
    print(f"FAIL  process: pid {load['pid']} held {load['held_bytes']} bytes or more;")
    print(f"      gpuacct has {found}, with {peak}.")
    print("      In a container, the driver gives the host's pids: use --pid=host.")
    return False


def check_profiling(job: dict[str, Any], load: dict[str, float]) -> bool:
    """The load uses every multiprocessor, and its arithmetic is all FP32."""
    applied = 100 * load["busy_seconds"] / job["elapsed_seconds"]
    limit = 100 * PROFILING_TOLERANCE
    results = [
        judge(f"% {name} active", mean_percent(job, f"gpu_{name}_active_ratio"), *right)
        for name, right in {
            "graphics": (applied, limit),
            "sm": (applied, limit),
            "tensor": (0, 1),
        }.items()
    ]
    fp32 = mean_percent(job, "gpu_fp32_active_ratio")
    is_seen = fp32 is not None and 1 < fp32 <= applied + limit
    return require(
        is_seen, f"% fp32 active: {fp32 and round(fp32, 1)}, above 1?"
    ) and all(results)


def check_traffic(job: dict[str, Any], load: dict[str, float]) -> bool:
    metric, copied = "gpu_pcie_receive_bytes", load["copied_bytes"] / 1e9
    received = figure(job, metric, "total")
    source = job["metrics"].get(metric, {}).get("source", "no source")
    ours = None if received is None else received / 1e9
    return judge(f"GB over PCIe ({source})", ours, copied, TRAFFIC_TOLERANCE * copied)


def check_timing(start_seconds: float, calls: dict[str, list[float]]) -> bool:
    """`calls` has the median and the longest time of each."""
    statement = f"the driver starts in {start_seconds:.2f} s"
    results = [require(start_seconds <= SLOWEST_START_SECONDS, statement)]
    if not results[0]:
        print("      Jobs would lose their first readings. Is persistence mode on?")
    for name, (median, longest) in calls.items():
        statement = f"{name}: {1e3 * median:.3f} ms, and {1e3 * longest:.3f} at most"
        results.append(require(median <= SLOWEST_CALL_SECONDS, statement))
    return all(results)


def check_not_blamed(gpuacct: str, jobs: list[dict[str, Any]]) -> bool:
    blame = [
        finding["message"]
        for job in jobs
        for finding in job["findings"]
        if finding["owner"] == "node" or finding["code"] == "hardware-errors"
    ]
    health = [gpuacct, "health", "--fail-on", "never", "--format", "json"]
    cards = json.loads(output_of(health))["cards"]
    verdicts = [card["verdict"] for card in cards]
    reasons = [reason["message"] for card in cards for reason in card["reasons"]]
    results = [
        require(not blame, " ".join(["no finding blames the card?", *blame])),
        require(verdicts == ["ok"], f"health: {', '.join(verdicts + reasons)}"),
    ]
    return all(results)


def script(name: str, *arguments: object) -> list[str]:
    """The command for one of the scripts beside this one."""
    return [sys.executable, str(Path(__file__).with_name(name)), *map(str, arguments)]


def record(
    gpuacct: str, report: Path, kind: str, seconds: float
) -> tuple[dict[str, Any], dict[str, float]]:
    """Runs a load. Returns gpuacct's report of it, and the load's own."""
    run = [gpuacct, "run", "--format", "json", "--output", str(report), "--"]
    load = json.loads(output_of(run + script("load.py", kind, seconds)))
    return json.loads(report.read_text())[0], load


def unavailable(report_csv: str, job: dict[str, Any]) -> list[str]:
    """The CSV has columns for every metric, named after it and a statistic."""
    suffixes = ("_mean", "_min", "_max", "_p50", "_p95", "_source", "_coverage")
    names = []
    for name in next(csv.reader(report_csv.splitlines())):
        # These are no readings of the GPU's own.
        if name.startswith(("gpu_seconds", "gpu_count", "gpu_foreign_")):
            continue
        if name.startswith("gpu_"):
            names.append(name.rpartition("_")[0] if name.endswith(suffixes) else name)
    return [name for name in dict.fromkeys(names) if name not in job["metrics"]]


def check(options: argparse.Namespace, scratch: Path) -> bool:
    identity = "--query-gpu=uuid,name,driver_version,mig.mode.current"
    uuid, model, driver, mig = output_of(smi(options.gpu, identity)).strip().split(", ")
    if mig == "Enabled":
        give_up("this GPU is in MIG mode, where nvidia-smi has no utilisation")
    if output_of(smi(uuid, "--query-compute-apps=pid")).strip():
        give_up("other processes are using this GPU; choose another with --gpu")
    print(f"{model}, driver {driver}: {options.seconds:g} s of load", flush=True)

    config, report, log = (scratch / name for name in ("config", "report", "log"))
    settings = options.set + ["gpu.dcgm = true"] * options.dcgm
    config.write_text("\n".join(['state_dir = "state"', *settings, ""]))
    os.environ.update(
        GPUACCT_CONFIG=str(config),
        XDG_DATA_HOME=str(scratch),
        CUDA_VISIBLE_DEVICES=uuid,
        TZ="UTC",
    )
    # Timed first, because the start is slow only while nothing holds the driver open.
    idle = json.loads(output_of(script("timing.py", uuid)))
    query = smi(uuid, "--query-gpu=timestamp,utilization.gpu,power.draw")
    with (
        log.open("w") as sink,
        subprocess.Popen([*query, "-lms", "100"], stdout=sink) as logger,
    ):
        try:
            # The log must begin before the run and end after it.
            time.sleep(2)
            job, load = record(options.gpuacct, report, "compute", options.seconds)
            time.sleep(1)
        finally:
            logger.terminate()

    with ThreadPoolExecutor() as pool:
        seconds = COPY_SHARE * options.seconds
        copying = pool.submit(record, options.gpuacct, report, "copy", seconds)
        time.sleep(seconds / 3)
        loaded = json.loads(output_of(script("timing.py", uuid)))
        copy_job, copy_load = copying.result()

    recall = [options.gpuacct, "report", job["job_id"]]
    print(f"\n{output_of(recall)}")
    results = [compare(job, load, log, uuid), check_traffic(copy_job, copy_load)]
    if idle["has_gpm"] or options.dcgm:
        results.append(check_profiling(job, load))
    else:
        print("skip  profiling metrics: this GPU lacks GPM, so they need --dcgm")
    results.append(check_not_blamed(options.gpuacct, [job, copy_job]))
    results.append(check_timing(idle["start"], loaded["calls"]))
    share = load["cpu_seconds"] / job["elapsed_seconds"]
    print(
        f"\nThe sampler's cost: {load['cpu_seconds']:.2f} s of CPU ({share:.2%} of a",
        f"core) and {load['peak_mib']:.0f} MiB, in {job['nodes'][0]['readings']}",
        "readings",
    )
    missing = unavailable(output_of([*recall, "--format", "csv"]), job)
    print("Unavailable on this GPU:", *missing or ["nothing"], sep="\n  ")
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuacct", help="the built binary")
    parser.add_argument("--gpu", default="0", help="index or UUID (default: 0)")
    parser.add_argument(
        "--seconds", type=float, default=180, help="length of the load (default: 180)"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="LINE",
        help="a line of configuration, such as 'interval = \"1s\"'",
    )
    parser.add_argument(
        "--dcgm", action="store_true", help="take profiling metrics from nv-hostengine"
    )
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="gpuacct-check-") as scratch:
            return 0 if check(options, Path(scratch)) else 1
    except OSError as error:
        give_up(str(error))


if __name__ == "__main__":
    sys.exit(main())
