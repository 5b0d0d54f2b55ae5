"""The loads that check.py runs on an NVIDIA GPU. Each prints what it did, as JSON.

Usage: cuda_load.py compute|copy SECONDS
"""

from __future__ import annotations

import ctypes
import sys
import time

from load import LOAD_BYTES, finish, in_phases

KERNEL_NANOSECONDS = 100_000_000
# Four laps of a 32-bit counter.
LEAST_COPIED_BYTES = 16 << 30
MULTIPROCESSOR_COUNT = 16  # CUdevice_attribute

# Multiplies and adds until the time is up. The driver compiles this for any GPU.
PTX = b"""
.version 6.0
.target sm_52
.address_size 64
.visible .entry spin(.param .u64 result, .param .u64 nanoseconds) {
    .reg .pred %more;
    .reg .u32 %step;
    .reg .f32 %x;
    .reg .u64 %now, %until, %address;
    ld.param.u64 %until, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
    cvt.rn.f32.u64 %x, %now;
BATCH:
    mov.u32 %step, 0;
STEP:
    fma.rn.f32 %x, %x, 0f3F7FBE77, 0f3F000000;
    add.u32 %step, %step, 1;
    setp.lt.u32 %more, %step, 4096;
    @%more bra STEP;
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %more, %now, %until;
    @%more bra BATCH;
    ld.param.u64 %address, [result];
    cvta.to.global.u64 %address, %address;
    st.global.f32 [%address], %x;
    ret;
}
"""

CUDA = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    status = getattr(CUDA, name)(*arguments)
    if status != 0:
        sys.exit(f"{name} failed with CUDA error {status}")


def open_gpu() -> tuple[ctypes.c_int, ctypes.c_uint64]:
    """The device, and LOAD_BYTES of its memory."""
    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(LOAD_BYTES))
    return device, memory


def compute(seconds: float) -> dict[str, float]:
    """Keeps the FP32 pipes of every multiprocessor busy, in phases."""
    device, memory = open_gpu()
    multiprocessors, duration = ctypes.c_int(), ctypes.c_uint64(KERNEL_NANOSECONDS)
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    by = ctypes.byref
    call("cuDeviceGetAttribute", by(multiprocessors), MULTIPROCESSOR_COUNT, device)
    call("cuModuleLoadData", by(module), PTX)
    call("cuModuleGetFunction", by(kernel), module, b"spin")
    parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, (memory, duration)))
    # Few enough blocks that all run at once.
    shape = (2 * multiprocessors.value, 1, 1, 256, 1, 1)

    def work() -> None:
        call("cuLaunchKernel", kernel, *shape, 0, None, parameters, None)
        call("cuCtxSynchronize")

    return in_phases(work, seconds)


def copy(seconds: float) -> dict[str, float]:
    """Copies to the GPU at a steady rate, so that a polled rate can be right too."""
    source = ctypes.create_string_buffer(LOAD_BYTES)
    _, memory = open_gpu()
    copied, until = 0, time.monotonic() + seconds
    while time.monotonic() < until or copied < LEAST_COPIED_BYTES:
        call("cuMemcpyHtoD_v2", memory, source, ctypes.c_size_t(LOAD_BYTES))
        copied += LOAD_BYTES
    return {"copied_bytes": copied}


if __name__ == "__main__":
    finish({"compute": compute, "copy": copy}[sys.argv[1]](float(sys.argv[2])))
