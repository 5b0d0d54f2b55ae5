"""The reference for an AMD GPU, and the checks that only it has.

The reference is the kernel's plain files of power and activity. gpuacct reads neither
where it can decode `gpu_metrics`.
"""

from __future__ import annotations

import argparse
import json
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from checks import Series, check_timing, give_up, output_of, require, script

REPEATS = 9
READ_FILES = ["gpu_metrics", "mem_info_vram_used", "ras/*_err_count", "ras/aca_*"]


def watts_of(device: Path) -> float:
    """0 for the second GPU of an MI250X, which has no sensor."""
    for name in ["power1_average", "power1_input"]:
        for file in device.glob(f"hwmon/*/{name}"):
            with suppress(OSError):
                return int(file.read_text()) / 1e6
    return 0


def time_reads(file: Path) -> list[float]:
    """The median and the longest time. The pause outlasts the driver's cache."""
    times = []
    for _ in range(REPEATS):
        time.sleep(0.02)
        start = time.perf_counter()
        with suppress(OSError):
            file.read_bytes()
        times.append(time.perf_counter() - start)
    return [statistics.median(times), max(times)]


class Amd:
    reference = "the kernel's files"
    load = "hip_load.py"

    def __init__(
        self,
        options: argparse.Namespace,
        gpu: dict[str, Any],
        gpus: list[dict[str, Any]],
    ) -> None:
        """`gpu` is the one to check among the `gpus` that `gpuacct devices` lists."""
        self.gpuacct, self.uuid = options.gpuacct, gpu["uuid"]
        if any(other.get("mig", {}).get("board_uuid") == self.uuid for other in gpus):
            give_up("this GPU is partitioned; choose another with --gpu")
        # The job gets both GPUs of an MI250X, because they have one power sensor.
        paired = [other for other in gpus if "MI250" in other.get("model", "")]
        held = [gpu, paired[paired.index(gpu) ^ 1]] if gpu in paired else [gpu]
        self.addresses = [one["pci_address"] for one in held]
        cards = options.sys_root / "bus/pci/drivers/amdgpu"
        self.devices = [cards / address for address in self.addresses]
        self.description = f"{gpu['model']}, driver {gpu['driver_version']}"
        # The runtime itself gives the numbers, so gpuacct's idea of its order is tested.
        order = json.loads(output_of(script(self.load, "addresses")))
        if not set(self.addresses) <= set(order):
            give_up(f"HIP offers only the GPUs at {', '.join(order)}")
        numbers = ",".join(str(order.index(address)) for address in self.addresses)
        self.environment = {"ROCR_VISIBLE_DEVICES": numbers}

    @contextmanager
    def log(self, busy: Series, watts: Series) -> Iterator[None]:
        stop = threading.Event()

        def read() -> None:
            while not stop.wait(0.05):
                with suppress(OSError, ValueError):
                    percent = int((self.devices[0] / "gpu_busy_percent").read_text())
                    busy.append((time.time(), percent))
                    watts.append((time.time(), sum(map(watts_of, self.devices))))

        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield
        finally:
            stop.set()
            reader.join()

    def check(
        self, job: dict[str, Any], _load: dict[str, float]
    ) -> tuple[bool, list[dict[str, Any]]]:
        """Returns whether all is well, and the reports of any further loads."""
        found = sorted(gpu["pci_address"] for gpu in job["gpus"])
        statement = f"the job has {', '.join(found)}, as in HIP?"
        results = [require(found == sorted(self.addresses), statement)]

        start = time.perf_counter()
        gpus = json.loads(output_of([self.gpuacct, "devices", "--format", "json"]))
        start_seconds = time.perf_counter() - start
        [values] = [gpu["values"] for gpu in gpus["gpus"] if gpu["uuid"] == self.uuid]
        revision = values.get("gpu_metrics_revision")
        statement = f"gpu_metrics: {revision or values.get('gpu_metrics_problem')}"
        results.append(require(revision is not None, statement))

        files = (file for name in READ_FILES for file in self.devices[0].glob(name))
        calls = {f"reading {file.name}": time_reads(file) for file in sorted(files)}
        results.append(check_timing(start_seconds, calls))
        return all(results), []
