#!/usr/bin/env python3
"""What the hooks cost, and what keeping runs costs the sampler, however long and many they are.

The load is that of sampler.py. Days pass under a clock that jumps: the real sampler, with the fault
tests' shim preloaded, is moved on by one interval and woken, and so takes every reading that it would.
"""

from __future__ import annotations

import argparse
import json
import mmap
import os
import shutil
import signal
import socket
import sqlite3
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import sampler
import table
from sampler import GPUS, ROOT, Client, Driver, beside, number, write

SCRATCH = ROOT / "target/bench/hooks"
GPUSTAT = "gpustat==1.1.1"
DAY = 86_400
ALL_GPUS = ",".join(map(str, range(GPUS)))


def wall_ms(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1e3


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the sampler did not get there"
        time.sleep(0.005)


class Node:
    def __init__(
        self,
        stack: ExitStack,
        binary: Path,
        ranks: list[int],
        name: str,
        **settings: str,
    ) -> None:
        """In `settings`, two underscores stand for the dot in a key."""
        self.stack, self.binary, self.dir = stack, binary, SCRATCH / name
        self.driver = Driver(str(self.dir), ranks)
        sampler.imitate_node(self.dir, ranks)
        (self.dir / "spool").mkdir()
        places = {
            "state_dir": "state",
            "runtime_dir": "run",
            "gpu__nvml_library": "./libnvidia-ml.so.1",
            "gpu__kernel_log": "/dev/null",
        }
        settings = {
            **places,
            "host__cgroup_root": "cgroup",
            "host__sys_root": "sys",
            **settings,
        }
        lines = [
            f'{key.replace("__", ".")} = "{value}"\n' for key, value in settings.items()
        ]
        write(self.dir / "gpuacct.toml", "".join(lines))
        (self.dir / "control").write_bytes(bytes(2048))
        with (self.dir / "control").open("r+b") as file:
            self.control = mmap.mmap(file.fileno(), 0)
        self.environment = {
            "GPUACCT_CONFIG": str(self.dir / "gpuacct.toml"),
            "GPUACCT_SYSLOG": str(self.dir / "syslog"),
            "SLURM_CONF": str(self.dir / "slurm.conf"),
            "SLURM_JOB_UID": str(os.getuid()),
        }
        self.seconds = 0
        # Retiring notes the jobs that it ends, which is no fault here.
        stack.callback(self.run, "sampler", "--retire")

    def run(self, *args: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.binary, *args],
            env={**self.environment, **variables},
            check=True,
            text=True,
            capture_output=True,
        )

    def command(self, *args: str, **variables: str) -> str:
        """The output of a command that must not complain."""
        done = self.run(*args, **variables)
        assert not done.stderr, done.stderr
        return done.stdout

    def hook(self, which: str, job: int = 1, gpus: str = ALL_GPUS) -> float:
        return wall_ms(
            lambda: self.command(which, SLURM_JOB_ID=str(job), SLURM_JOB_GPUS=gpus)
        )

    def check(self, job: int, seconds: float) -> None:
        """A hook that did less than it should would look fast."""
        report = json.loads(self.command("report", str(job), "--format", "json"))[0]
        assert report["status"] != "running" and report["elapsed_seconds"] >= seconds, (
            report["elapsed_seconds"]
        )
        assert report["metrics"]["gpu_energy_joules"]["coverage"] > 0.99, report[
            "metrics"
        ]
        assert not seconds or report["metrics"]["gpu_power_watts"]["coverage"] > 0.9, (
            report["metrics"]
        )

    def has_sampler(self) -> bool:
        """Going by the supervisor's lock, which is the last thing to go."""
        return (
            str((self.dir / "run/supervisor.lock").stat().st_ino)
            in Path("/proc/locks").read_text()
        )

    def kill_sampler(self) -> None:
        pid = int((self.dir / "run/sampler.pid").read_text())
        os.kill(pid, signal.SIGSTOP)
        os.kill(number(Path(f"/proc/{pid}/status"), "PPid"), signal.SIGKILL)
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not self.has_sampler() and not self.wake_sampler())

    def start_unit(self) -> Client:
        self.environment.update(
            LD_PRELOAD=str(SCRATCH / "shim.so"), FAULT_CONTROL=str(self.dir / "control")
        )
        self.unit = subprocess.Popen([self.binary, "sampler"], env=self.environment)
        self.stack.callback(self.stop_unit)
        wait_for(self.wake_sampler)
        return Client(self.driver, [self.unit.pid])

    def stop_unit(self) -> None:
        self.unit.terminate()
        self.unit.wait()

    def wake_sampler(self) -> bool:
        """Returns once the sampler has done what is due; false if there is none."""
        with socket.socket(socket.AF_UNIX) as control:
            try:
                # The whole path may be too long for a socket.
                control.connect(os.path.relpath(self.dir / "run/sampler.sock"))
                control.send(b"n")
                return bool(control.recv(4096))
            except OSError:
                return False

    def set_clock(self, seconds_ahead: int) -> None:
        self.seconds = seconds_ahead
        struct.pack_into("q", self.control, 8, seconds_ahead * 10**9)

    def advance(self, readings: int, interval: int) -> None:
        for _ in range(readings):
            self.set_clock(self.seconds + interval)
            assert self.wake_sampler()

    def store_bytes(self) -> int:
        return sum(
            file.stat().st_size for file in (self.dir / "state").glob("store.db*")
        )

    def megabytes(self) -> float:
        """The executable's pages are left out: the kernel takes those back, which would hide a leak."""
        return number(Path(f"/proc/{self.unit.pid}/status"), "RssAnon") * 1024 / 1e6


MakeNode = Callable[..., Node]


def install_gpustat() -> Path:
    venv = SCRATCH.parent / "gpustat"
    program = venv / "bin/gpustat"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", GPUSTAT], check=True)
    return program


def cold_hooks(make: MakeNode, repeats: int) -> None:
    node, program = make("cold"), install_gpustat()

    def gpustat() -> None:
        output = subprocess.check_output(
            [program, "--json"], env={"LD_LIBRARY_PATH": str(node.dir)}
        )
        assert [len(gpu["processes"]) for gpu in json.loads(output)["gpus"]] == [
            1
        ] * GPUS

    first = node.hook("prolog", 999)
    node.hook("epilog", 999)
    rounds = []
    for job in range(1, repeats + 1):
        peer = wall_ms(gpustat)
        wait_for(lambda: not node.has_sampler())
        prolog = node.hook("prolog", job)
        node.kill_sampler()
        rounds.append((peer, prolog, node.hook("epilog", job)))
        node.check(job, 0)
    peer, prolog, epilog = map(statistics.median, zip(*rounds))
    table.compare(
        "Prolog, starting the sampler", prolog, peer, "ms", "gpustat --json", 1 / 20
    )
    table.compare(
        "Epilog, starting the sampler", epilog, peer, "ms", "gpustat --json", 1 / 20
    )
    beside(
        "A node's first prolog, which makes the databases",
        first,
        peer,
        "ms",
        "gpustat --json",
    )


def crowd(make: MakeNode, jobs: int) -> None:
    node = make("crowd")
    for which in ["prolog", "epilog"]:
        hooks = []
        # Job 1 has a cgroup, with processes on every GPU.
        for job in range(2, jobs + 2):
            variables = {"SLURM_JOB_ID": str(job), "SLURM_JOB_GPUS": str(job % GPUS)}
            hooks.append(
                subprocess.Popen(
                    [node.binary, which], env={**node.environment, **variables}
                )
            )
        began = time.perf_counter()
        assert {hook.wait() for hook in hooks} == {0}
        table.measure(
            f"{jobs} {which}s at once, from the last start to the last return",
            time.perf_counter() - began,
            "s",
            5,
        )
    wait_for(lambda: not node.has_sampler())
    assert len(node.command("list", "-an").splitlines()) == jobs


def epilog_ms(node: Node, repeats: int) -> float:
    """The median for the running job, which is ended again and again from a copy of its state."""
    state, copy = node.dir / "state", node.dir / "copy"
    node.stop_unit()
    state.rename(copy)
    times, stopped_at = [], node.seconds
    for _ in range(repeats):
        shutil.rmtree(state, ignore_errors=True)
        shutil.copytree(copy, state)
        for file in state.iterdir():
            with file.open("rb") as copied:
                os.fsync(copied.fileno())
        node.set_clock(stopped_at)
        node.start_unit()
        node.advance(1, 1)
        times.append(node.hook("epilog"))
        node.stop_unit()
    return statistics.median(times)


def long_job(make: MakeNode, seconds: int, repeats: int) -> None:
    node = make("long", prometheus__textfile_dir="prom")
    node.start_unit()
    node.hook("prolog")
    node.advance(seconds // 7 // 5, 5)
    early = node.megabytes()
    node.advance((seconds - node.seconds) // 5, 5)
    what = f"a job of {seconds / DAY:.3g} days"
    table.compare(
        f"Anonymous RSS at the end of {what}",
        node.megabytes(),
        early,
        "MB",
        "a seventh of the way in",
        1.1,
    )
    ours = epilog_ms(node, repeats)
    node.check(1, seconds)

    short = make("short", prometheus__textfile_dir="prom")
    short.start_unit()
    short.hook("prolog")
    short.advance(60, 1)
    table.compare(
        f"Epilog of {what}",
        ours,
        epilog_ms(short, repeats),
        "ms",
        "a job of one minute",
        1.5,
    )
    short.check(1, 60)
    with closing(sqlite3.connect(node.dir / "state/store.db")) as store:
        chunks = store.execute("SELECT sum(length(frames)) FROM chunks").fetchone()[0]
    readings = (
        json.loads(node.command("report", "1", "--format", "json"))[0]["nodes"][0][
            "readings"
        ]
        * GPUS
    )
    table.measure(
        "Disk per GPU reading: all of the store's files",
        node.store_bytes() / readings,
        "B",
        64,
    )
    table.measure("The same: its chunks alone", chunks / readings, "B")


def many_jobs(make: MakeNode, jobs: int) -> None:
    """A job a minute, so that 10,000 take a week. Raw readings are kept for a seventh of that."""
    keep = f"{jobs // 7}m"
    node = make(
        "many",
        prometheus__textfile_dir="prom",
        cluster__deliver_to="spool",
        retention__samples=keep,
    )
    node.start_unit()
    sizes = {}
    for job in range(1, jobs + 1):
        node.hook("prolog", job)
        node.advance(6, 10)
        node.hook("epilog", job)
        if job in [2 * jobs // 7, jobs]:
            node.advance(1, 1)
            node.wake_sampler()
            sizes[job] = (node.megabytes(), node.store_bytes() / 1e6)
    node.check(jobs, 0)
    (few, before), (_, after) = sizes.items()
    table.compare(
        f"Anonymous RSS after {jobs:,} jobs",
        after[0],
        before[0],
        "MB",
        f"after {few:,}",
        1.1,
    )
    table.compare(
        f"The store by then, with `retention.samples` {keep}",
        after[1],
        before[1],
        "MB",
        f"after {few:,}",
        1.1,
    )


def upkeep(make: MakeNode, readings: int) -> None:
    """Most readings are neither saved nor published, so the mean exceeds the median by what those cost."""
    for name, what in [
        ("plain", "Saving, sealing and archiving"),
        ("exporting", "The same and the textfile"),
    ]:
        node = make(
            name,
            interval="1s",
            **({"prometheus__textfile_dir": "prom"} if name == "exporting" else {}),
        )
        client = node.start_unit()
        node.hook("prolog")
        node.advance(60, 1)
        costs = []
        for _ in range(readings):
            before = client.cpu_ms()
            node.advance(1, 1)
            costs.append(client.cpu_ms() - before)
        node.stop_unit()
        table.measure(
            f"{what}: CPU per reading, at most",
            statistics.mean(costs) - statistics.median(costs),
            "ms",
        )


def wake_ups(make: MakeNode, seconds: int) -> None:
    """On the real clock, all at the same time."""
    textfile = {"prometheus__textfile_dir": "prom"}
    cases = {
        "Idle": {},
        "Idle, with a textfile": textfile,
        "With a job": {},
        "With a job and a textfile": textfile,
    }
    clients = {}
    for position, (what, settings) in enumerate(cases.items()):
        node = make(f"waking-{position}", **settings)
        clients[what] = node.start_unit()
        if "job" in what:
            node.hook("prolog")
            node.advance(60, 5)
    before = {what: client.wake_ups() for what, client in clients.items()}
    time.sleep(seconds)
    for what, client in clients.items():
        table.measure(
            f"{what}: wake-ups of all threads",
            (client.wake_ups() - before[what]) * 60 / seconds,
            "a minute",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument(
        "--quick", action="store_true", help="a few seconds, to see that it works"
    )
    parser.add_argument(
        "--days", type=float, default=7, help="the length of the long job"
    )
    parser.add_argument("--jobs", type=int, default=10_000, help="how many short ones")
    args = parser.parse_args()
    binary, quick = args.binary.resolve(), args.quick
    sampler.build()
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    subprocess.run(
        [
            "cc",
            "-O2",
            "-shared",
            "-fPIC",
            "-o",
            "shim.so",
            ROOT / "tests/cli/faults/shim.c",
            "-ldl",
        ],
        check=True,
    )
    parts: list[Callable[[MakeNode], None]] = [
        lambda make: cold_hooks(make, 1 if quick else 21),
        lambda make: crowd(make, 8 if quick else 256),
        lambda make: long_job(
            make, 700 if quick else round(args.days * DAY / 5) * 5, 1 if quick else 11
        ),
        lambda make: many_jobs(make, 14 if quick else args.jobs),
        lambda make: upkeep(make, 30 if quick else 1200),
        lambda make: wake_ups(make, 1 if quick else 120),
    ]
    table.heading(
        f"Hooks and the store: {GPUS} GPUs with noisy signals, {GPUS} processes"
    )
    for part in parts:
        with ExitStack() as stack:
            task = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0"}
            sleep: list[str | Path] = ["/bin/sleep", "86400"]
            ranks = [
                sampler.start(stack, sleep, {**task, "SLURM_PROCID": str(rank)})
                for rank in range(GPUS)
            ]
            part(partial(Node, stack, binary, ranks))


if __name__ == "__main__":
    main()
