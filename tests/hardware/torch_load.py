"""The PyTorch programs that `capture` runs. Each prints what it did, as JSON.

Usage: torch_load.py train|starved|hang|tail|copy|bad-index SECONDS
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable

import torch  # type: ignore[import-not-found]

# A kernel of one thread that lasts half a second, as one does that waits for a peer.
SPIN_CYCLES = 1_000_000_000
COPIED_BYTES = 1 << 30


def repeat(work: Callable[[], object], seconds: float, rest: float = 0) -> list[float]:
    """Returns how long each call took. After each, it rests for `rest` times as long."""
    times, end = [], time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        work()
        torch.cuda.synchronize()
        times.append(time.monotonic() - start)
        time.sleep(rest * times[-1])
    return times


def train(seconds: float, rest: float = 0) -> dict[str, float]:
    """Trains a transformer, in steps of about a tenth of a second on an H200."""
    layer = torch.nn.TransformerEncoderLayer(2048, 16, 8192, 0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    inputs, targets = torch.randn(2, 32, 1024, 2048, device="cuda").bfloat16()

    def step() -> None:
        with torch.cuda.nvtx.range("step"):
            (model(inputs) - targets).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.synchronize()

    # The first step mostly loads libraries.
    step()
    began = time.time()
    times = repeat(step, seconds, rest)
    return {"began": began, "steps": 1 + len(times), "busy_seconds": sum(times)}


def run(kind: str, seconds: float) -> dict[str, float]:
    if kind == "copy":
        host = torch.empty(COPIED_BYTES, dtype=torch.uint8).pin_memory()
        device = torch.empty_like(host, device="cuda")
        copies = repeat(lambda: device.copy_(host), seconds)
        return {"copied_bytes": len(copies) * COPIED_BYTES}
    if kind == "bad-index":
        torch.zeros(8, device="cuda")[torch.tensor([99], device="cuda")].item()
    if kind == "hang":
        facts = train(0.3 * seconds)
        spins = repeat(lambda: torch.cuda._sleep(SPIN_CYCLES), 0.7 * seconds)
        return facts | {"spun_seconds": sum(spins)}
    if kind == "tail":
        facts = train(0.3 * seconds)
        time.sleep(0.7 * seconds)
        return facts | {"rested_seconds": 0.7 * seconds}
    return train(seconds, rest={"train": 0, "starved": 4}[kind])


if __name__ == "__main__":
    print(json.dumps(run(sys.argv[1], float(sys.argv[2]))))
