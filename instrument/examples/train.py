"""NVTX ranges become regions, with no GPU and no reference to gpuacct.

pip install nvtx
gpuacct run -- gpuacct exec -- python3 train.py
"""

import time

import nvtx  # type: ignore[import-untyped]

for _ in range(3):
    with nvtx.annotate("epoch"):
        with nvtx.annotate("load", domain="data"):
            time.sleep(0.02)
        with nvtx.annotate("step"):
            time.sleep(0.05)
