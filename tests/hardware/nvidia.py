"""The reference for an NVIDIA GPU, which is nvidia-smi, and the checks that only it has."""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from checks import (
    Series,
    check_timing,
    figure,
    give_up,
    judge,
    mean_percent,
    output_of,
    record,
    require,
    script,
)

# These are means over cycles, and the clock is not steady.
PROFILING_TOLERANCE = 0.1
# PCIe's own headers may count, and a rate misses the first and last moments.
TRAFFIC_TOLERANCE = 0.35
# The copying takes this share of --seconds, after the compute load.
COPY_SHARE = 0.25


def smi(gpu: str, query: str) -> list[str]:
    return ["nvidia-smi", "-i", gpu, query, "--format=csv,noheader,nounits"]


def read_column(log: Path, column: int) -> Series:
    """Leaves out N/A and a torn last line."""
    series = []
    for row in csv.reader(log.read_text().split("\n")[:-1]):
        try:
            at = datetime.strptime(row[0] + "Z", "%Y/%m/%d %H:%M:%S.%f%z")
            series.append((at.timestamp(), float(row[column])))
        except (ValueError, IndexError):
            continue
    return series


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


class Nvidia:
    reference = "nvidia-smi"
    load = "cuda_load.py"

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        identity = "--query-gpu=uuid,name,driver_version,mig.mode.current"
        row = output_of(smi(options.gpu, identity))
        self.uuid, model, driver, mig = row.strip().split(", ")
        if mig == "Enabled":
            give_up("this GPU is in MIG mode, where nvidia-smi has no utilisation")
        if output_of(smi(self.uuid, "--query-compute-apps=pid")).strip():
            give_up("other processes are using this GPU; choose another with --gpu")
        self.description = f"{model}, driver {driver}"
        self.environment = {"CUDA_VISIBLE_DEVICES": self.uuid}
        # Timed first, because the start is slow only while nothing holds the driver open.
        self.idle = json.loads(output_of(script("timing.py", self.uuid)))

    @contextmanager
    def log(self, busy: Series, watts: Series) -> Iterator[None]:
        log = self.scratch / "log"
        query = smi(self.uuid, "--query-gpu=timestamp,utilization.gpu,power.draw")
        with (
            log.open("w") as sink,
            subprocess.Popen([*query, "-lms", "100"], stdout=sink) as logger,
        ):
            try:
                yield
            finally:
                logger.terminate()
        busy += read_column(log, 1)
        watts += read_column(log, 2)

    def check(
        self, job: dict[str, Any], load: dict[str, float]
    ) -> tuple[bool, list[dict[str, Any]]]:
        """Returns whether all is well, and the reports of any further loads."""
        seconds = COPY_SHARE * self.options.seconds
        copy = script(self.load, "copy", seconds)
        with ThreadPoolExecutor() as pool:
            report = self.scratch / "report"
            copying = pool.submit(record, self.options.gpuacct, report, copy)
            time.sleep(seconds / 3)
            loaded = json.loads(output_of(script("timing.py", self.uuid)))
            copy_job, copy_load = copying.result()
        results = [check_traffic(copy_job, copy_load)]
        if self.idle["has_gpm"] or self.options.dcgm:
            results.append(check_profiling(job, load))
        else:
            print("skip  profiling metrics: this GPU lacks GPM, so they need --dcgm")
        results.append(check_timing(self.idle["start"], loaded["calls"]))
        return all(results), [copy_job]
