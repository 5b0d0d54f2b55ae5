"""A program that marks its phases for NVIDIA's profilers, and knows nothing of gpuacct."""

import os
import time

import nvtx

with nvtx.annotate("epoch"):
    for _ in range(3):
        with nvtx.annotate("forward"):
            time.sleep(0.02 + 0.5 * int(os.environ["SLURM_PROCID"]))
