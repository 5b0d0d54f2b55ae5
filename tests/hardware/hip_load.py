"""The load that check.py runs on an AMD GPU. It prints what it did, as JSON.

Usage: hip_load.py compute SECONDS
       hip_load.py addresses    lists the GPUs' PCI addresses, in HIP's order
"""

from __future__ import annotations

import ctypes
import ctypes.util
import json
import os
import sys

from load import LOAD_BYTES, finish, in_phases

# Enough that the queue is never empty: from 0.1 s of work on an MI300X to 1 s on a Radeon.
FILLS_AT_ONCE = 1500

ROCM = os.environ.get("ROCM_PATH", "/opt/rocm")
HIP = ctypes.CDLL(ctypes.util.find_library("amdhip64") or f"{ROCM}/lib/libamdhip64.so")


def call(name: str, *arguments: object) -> None:
    status = getattr(HIP, name)(*arguments)
    if status != 0:
        sys.exit(f"{name} failed with HIP error {status}")


def addresses() -> list[str]:
    count, address = ctypes.c_int(), ctypes.create_string_buffer(32)
    call("hipGetDeviceCount", ctypes.byref(count))
    found = []
    for device in range(count.value):
        call("hipDeviceGetPCIBusId", address, len(address), device)
        found.append(address.value.decode().lower())
    return found


def compute(seconds: float) -> dict[str, float]:
    """Fills memory in phases. The runtime has its own kernel for that, so none is compiled."""
    memory, size = ctypes.c_void_p(), ctypes.c_size_t(LOAD_BYTES)
    call("hipMalloc", ctypes.byref(memory), size)

    def work() -> None:
        for value in range(FILLS_AT_ONCE):
            call("hipMemsetAsync", memory, value % 256, size, None)
        call("hipDeviceSynchronize")

    return in_phases(work, seconds)


if __name__ == "__main__":
    if sys.argv[1] == "addresses":
        print(json.dumps(addresses()))
    else:
        finish(compute(float(sys.argv[2])))
