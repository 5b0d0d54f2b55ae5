"""Times the NVML calls of gpuacct's readings on one GPU, and prints the result as JSON.

Usage: timing.py UUID
"""

from __future__ import annotations

import ctypes
import json
import statistics
import struct
import sys
import time

REPEATS = 9
NOT_SUPPORTED = 3
# ECC, thermal time, memory temperature, PCIe, and NVLink traffic and errors.
FIELDS = [3, 4, 74, 75, 82, 94, 138, 139, 161, 162, 163, 197, 198, 208, 215]
# The driver refuses GPM samples that are under 100 ms apart.
GPM_WINDOW_SECONDS = 0.11
GPM_SM_ACTIVE = 2

NVML = ctypes.CDLL("libnvidia-ml.so.1")
TIMES: dict[str, list[float]] = {}


def call(name: str, *arguments: object) -> int:
    """Returns NVML's status. A call that this driver lacks is not timed."""
    if not hasattr(NVML, name):
        return NOT_SUPPORTED
    start = time.perf_counter()
    status = int(getattr(NVML, name)(*arguments))
    if status != NOT_SUPPORTED:
        TIMES.setdefault(name, []).append(time.perf_counter() - start)
    return status


def room(start: bytes = b"") -> ctypes.Array[ctypes.c_char]:
    """Space for any result, after the part that the caller must fill in."""
    return ctypes.create_string_buffer(start, 1 << 16)


def number(value: int) -> ctypes.Array[ctypes.c_char]:
    return room(struct.pack("I", value))


def read(gpu: ctypes.c_void_p, events: ctypes.c_void_p) -> None:
    always = ctypes.c_uint64(0)
    fields = b"".join(struct.pack("I36x", field) for field in FIELDS)
    calls: dict[str, list[object]] = {
        "TotalEnergyConsumption": [room()],
        "UtilizationRates": [room()],
        "PowerUsage": [room()],
        "EnforcedPowerLimit": [room()],
        "MemoryInfo_v2": [number(40 | 2 << 24)],
        "Temperature": [0, room()],
        "ClockInfo": [1, room()],
        "CurrentClocksEventReasons": [room()],
        "FieldValues": [len(FIELDS), room(fields)],
        "RemappedRows": [room(), room(), room(), room()],
        "PcieThroughput": [1, room()],
        "Samples": [1, always, room(), number(160), room()],
        "ComputeRunningProcesses_v3": [number(256), room()],
        "MPSComputeRunningProcesses_v3": [number(256), room()],
        "GraphicsRunningProcesses_v3": [number(256), room()],
        "ProcessUtilization": [room(), number(1024), always],
    }
    for name, arguments in calls.items():
        call(f"nvmlDeviceGet{name}", gpu, *arguments)
    if events:
        call("nvmlEventSetWait_v2", events, room(), 0)


def profile(gpu: ctypes.c_void_p) -> bool:
    """Returns whether the GPU has GPM."""
    support = number(1)
    call("nvmlGpmQueryDeviceSupport", gpu, support)
    if not struct.unpack_from("II", support)[1]:
        return False
    samples = [ctypes.c_void_p(), ctypes.c_void_p()]
    for sample in samples:
        call("nvmlGpmSampleAlloc", ctypes.byref(sample))
        time.sleep(GPM_WINDOW_SECONDS)
        call("nvmlGpmSampleGet", gpu, sample)
    addresses = [sample.value for sample in samples]
    request = struct.pack("IIQQI", 1, 1, *addresses, GPM_SM_ACTIVE)
    for _ in range(REPEATS):
        call("nvmlGpmMetricsGet", room(request))
    return True


def main() -> None:
    gpu, events = ctypes.c_void_p(), ctypes.c_void_p()
    uuid = sys.argv[1].encode()
    if call("nvmlInit_v2") or call(
        "nvmlDeviceGetHandleByUUID", uuid, ctypes.byref(gpu)
    ):
        sys.exit(f"NVML cannot open {sys.argv[1]}")
    start_seconds = sum(times[0] for times in TIMES.values())
    TIMES.clear()
    call("nvmlEventSetCreate", ctypes.byref(events))
    call("nvmlDeviceRegisterEvents", gpu, ctypes.c_uint64(8), events)
    for _ in range(REPEATS):
        read(gpu, events)
    has_gpm = profile(gpu)
    NVML.nvmlShutdown()
    calls = {name: [statistics.median(each), max(each)] for name, each in TIMES.items()}
    print(json.dumps({"start": start_seconds, "has_gpm": has_gpm, "calls": calls}))


if __name__ == "__main__":
    main()
