"""What libgpuacct costs a program, against two bare clock_gettime calls.

Usage: bench/instrument.py BINARY [--quick]

The library is the one beside BINARY. Times are CPU time, the kernel's included. They are medians of
15 rounds, which alternate with rounds of the bare calls. Writing a trace costs what its file system makes it
cost, so the target is for the buffered event, and the whole is shown beside it.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import table

ROOT = Path(__file__).resolve().parent.parent
BARE = "two clock_gettime"
ROUNDS = 15
# An event's size in a trace file.
EVENT_BYTES = 32


def build(binary: Path, scratch: Path) -> Path:
    # `cargo test` leaves the library in deps/ only.
    places = [binary.parent, binary.parent / "deps"]
    libraries = next(
        (place for place in places if (place / "libgpuacct.so").exists()), None
    )
    if libraries is None:
        sys.exit(f"there is no libgpuacct.so beside {binary}")
    program = scratch / "instrument"
    flags = [
        f"-I{ROOT}/instrument/include",
        f"-L{libraries}",
        f"-Wl,-rpath,{libraries}",
        "-lgpuacct",
    ]
    subprocess.run(
        ["cc", "-O2", ROOT / "bench/instrument.c", "-o", program, *flags], check=True
    )
    return program


def costs(
    program: Path, pairs: int, scenarios: list[str], settings: dict[str, str]
) -> list[float]:
    """Nanoseconds for the bare calls, and then for each scenario."""
    command = [str(program), str(pairs), "clocks", *scenarios]
    output = subprocess.run(
        command, env=settings, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    return [float(line) for line in output.split()]


def traced(
    program: Path, pairs: int, scenario: str, level: str, recording: dict[str, str]
) -> list[float]:
    with TemporaryDirectory(dir=program.parent) as traces:
        settings = {**recording, "GPUACCT_TRACE": level, "GPUACCT_TRACE_DIR": traces}
        result = costs(program, pairs, [scenario], settings)
        if (
            sum(file.stat().st_size for file in Path(traces).glob("*/*.trace"))
            < ROUNDS * pairs * EVENT_BYTES
        ):
            sys.exit("events were dropped, so their cost was not measured")
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    pairs = 10_000 if args.quick else 200_000
    (ROOT / "target/bench").mkdir(parents=True, exist_ok=True)

    # Rank files are on tmpfs in a job too.
    with (
        TemporaryDirectory(dir=ROOT / "target/bench") as scratch,
        TemporaryDirectory(dir="/dev/shm") as ranks,
    ):
        program = build(args.binary.resolve(), Path(scratch))
        recording = {"GPUACCT_RANK_DIR": ranks}
        table.heading("Inside a rank")
        bare, timer, region = costs(program, pairs, ["timer", "region"], recording)
        if not any(Path(ranks).glob("*.rank")):
            sys.exit("nothing was recorded, so no cost was measured")
        table.compare("Timer pair, nested", timer, bare, "ns", BARE, 1.25)
        bare, event = traced(program, pairs, "buffered", "coupling", recording)
        table.compare(
            "Traced event with five texts, into the buffer", event, bare, "ns", BARE, 2
        )
        for what, scenario, level in [
            ("The same event", "event", "coupling"),
            ("Traced timer pair", "timer", "regions"),
        ]:
            bare, event = traced(program, pairs, scenario, level, recording)
            figures = [
                table.quantity(event, "ns"),
                f"{table.quantity(bare, 'ns')}, {BARE}",
                f"{event / bare:.3g}",
            ]
            table.row([f"{what}, with its share of writing the file", *figures, "", ""])
        table.measure("Region pair, by name", region, "ns")
        table.measure(
            "Timer pair, with nowhere to record",
            costs(program, pairs, ["timer"], {})[1],
            "ns",
        )


if __name__ == "__main__":
    main()
