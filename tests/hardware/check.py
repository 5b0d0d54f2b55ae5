#!/usr/bin/env python3
"""Checks gpuacct on a real GPU under known loads: an NVIDIA GPU against nvidia-smi,
and an AMD GPU against the kernel's plain sensor files.

Needs Python 3.9, a GPU that nobody else is using, and NVIDIA's driver or AMD's HIP
runtime; no compiler and no root. Exits with 0 if all checks pass, 1 if one fails,
and 2 if it could not run.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import sys
import tempfile
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from amd import Amd
from checks import (
    Series,
    figure,
    give_up,
    judge,
    mean_percent,
    output_of,
    record,
    require,
    script,
)
from nvidia import Nvidia

ENERGY_TOLERANCE = 0.02
BUSY_TOLERANCE = 0.03


def mean_between(series: Series, start: float, end: float) -> float | None:
    """By the trapezoid rule. None unless the series spans nearly all of the time."""
    area = covered = 0.0
    for (before, first), (after, second) in zip(series, series[1:]):
        overlap = max(0.0, min(after, end) - max(before, start))
        area += overlap * (first + second) / 2
        covered += overlap
    return area / covered if covered > 0.95 * (end - start) else None


def compare(
    gpu: Amd | Nvidia,
    job: dict[str, Any],
    load: dict[str, float],
    logs: tuple[Series, Series],
) -> bool:
    whole, _, fraction = job["start"].rstrip("Z").partition(".")
    start = datetime.fromisoformat(whole).replace(tzinfo=timezone.utc).timestamp()
    start += float(f"0.{fraction}")
    seconds = job["elapsed_seconds"]
    their_busy, watts = (mean_between(log, start, start + seconds) for log in logs)
    their_joules = None if watts is None else watts * seconds
    joules = figure(job, "gpu_energy_joules", "total")
    own = next((own for own in job["gpus"] if own["uuid"] == gpu.uuid), None)
    busy = None if own is None else mean_percent(own, "gpu_utilization_ratio")
    applied = 100 * load["busy_seconds"] / seconds
    allowance, points = ENERGY_TOLERANCE * (their_joules or 0), 100 * BUSY_TOLERANCE
    results = [
        judge(f"joules, against {gpu.reference}", joules, their_joules, allowance),
        judge(f"% busy, against {gpu.reference}", busy, their_busy, points),
        judge("% busy, against the load", busy, applied, points),
    ]
    found = [(rank["pid"], rank["gpus"]) for rank in job["ranks"]]
    is_right = found == [(load["pid"], [gpu.uuid])]
    peak = figure(job["ranks"][0], "gpu_memory_used_bytes", "max") if found else None
    if is_right and peak is not None and peak >= load["held_bytes"]:
        print(f"ok    process: pid {load['pid']}, with {peak / 2**20:.0f} MiB")
        return all(results)
    print(f"FAIL  process: pid {load['pid']} held {load['held_bytes']} bytes or more;")
    print(f"      gpuacct has {found}, with {peak}.")
    print("      In a container, the driver gives the host's pids: use --pid=host.")
    return False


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
        require(set(verdicts) == {"ok"}, f"health: {', '.join(verdicts + reasons)}"),
    ]
    return all(results)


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


def choose(options: argparse.Namespace, scratch: Path) -> Amd | Nvidia:
    """Without AMD's cards gpuacct is not asked, so NVIDIA's driver has not yet started."""
    cards = (options.sys_root / "bus/pci/drivers/amdgpu").glob("*:*")
    if any(cards):
        devices = output_of([options.gpuacct, "devices", "--format", "json"])
        gpus = json.loads(devices)["gpus"]
        for gpu in gpus:
            names = [str(gpu.get("index")), gpu.get("uuid")]
            if gpu.get("vendor") == "amd" and options.gpu in names:
                return Amd(options, gpu, gpus)
    return Nvidia(options, scratch)


def check(options: argparse.Namespace, scratch: Path) -> bool:
    config = scratch / "config"
    settings = [
        'state_dir = "state"',
        f"host.sys_root = {json.dumps(str(options.sys_root))}",
    ]
    settings += options.set + ["gpu.dcgm = true"] * options.dcgm
    config.write_text("".join(f"{line}\n" for line in settings))
    os.environ.update(GPUACCT_CONFIG=str(config), XDG_DATA_HOME=str(scratch), TZ="UTC")
    for runtime in ["CUDA", "ROCR", "HIP"]:
        os.environ.pop(f"{runtime}_VISIBLE_DEVICES", None)
    gpu = choose(options, scratch)
    print(f"{gpu.description}: {options.seconds:g} s of load", flush=True)
    os.environ.update(gpu.environment)

    logs: tuple[Series, Series] = ([], [])
    with gpu.log(*logs):
        # The log must begin before the run and end after it.
        time.sleep(2)
        compute = script(gpu.load, "compute", options.seconds)
        job, load = record(options.gpuacct, scratch / "report", compute)
        time.sleep(1)

    recall = [options.gpuacct, "report", job["job_id"]]
    print(f"\n{output_of(recall)}")
    agrees = compare(gpu, job, load, logs)
    is_sound, further_jobs = gpu.check(job, load)
    is_unblamed = check_not_blamed(options.gpuacct, [job, *further_jobs])
    share = load["cpu_seconds"] / job["elapsed_seconds"]
    print(
        f"\nThe sampler's cost: {load['cpu_seconds']:.2f} s of CPU ({share:.2%} of a",
        f"core) and {load['peak_mib']:.0f} MiB, in {job['nodes'][0]['readings']}",
        "readings",
    )
    missing = unavailable(output_of([*recall, "--format", "csv"]), job)
    print("Unavailable on this GPU:", *missing or ["nothing"], sep="\n  ")
    return agrees and is_sound and is_unblamed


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
    parser.add_argument(
        "--sys-root", type=Path, default=Path("/sys"), help="for an imitation of /sys"
    )
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory(prefix="gpuacct-check-") as scratch:
            return 0 if check(options, Path(scratch)) else 1
    except OSError as error:
        give_up(str(error))


if __name__ == "__main__":
    sys.exit(main())
