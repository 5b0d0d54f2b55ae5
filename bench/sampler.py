#!/usr/bin/env python3
"""What a reading costs: gpuacct beside nvitop-exporter and a bare C loop, all at the same time.

The load is one job on 8 GPUs with a process on each, read once a second through the NVML stand-in.
The processes are real; the job's cgroup and the node's RAPL and InfiniBand counters are plain files.
Another sampler reads the same job from an imitation of eight MI300X.
gpuacct keeps its textfile up to date. Nobody scrapes the exporter while it is measured.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import table

ROOT = Path(__file__).resolve().parent.parent
STANDIN = ROOT / "tests/standin"
DELAYS = STANDIN / "driver-delays.script"
SCRATCH = ROOT / "target/bench/sampler"
EXPORTER = "nvitop-exporter==1.7.2"
GPUS = 8
JOB = "1"
JOB_CGROUP = f"cgroup/system.slice/slurmstepd.scope/job_{JOB}"
SLEEP: list[str | Path] = ["/bin/sleep", "86400"]

GPU_SCRIPT = """
name NVIDIA H100 80GB HBM3
memory_total 85520809984
memory_used 64000000000
util 98
mem_util 60
util_buffer 98
power 650000
power_limit 700000
power_limit_configured 700000
energy 1000000000 600000
temperature 70
sm_clock 1980
mem_clock 2619
graphics_clock 1980
video_clock 1755
reasons 4
encoder_util 0
decoder_util 0
pcie_tx 2000000
pcie_rx 9000000
field 82 75
field 74 0 200000000
field 138:4294967295 0 40000000
field 139:4294967295 0 40000000
"""
ERROR_AND_REASON_FIELDS = [
    3,
    4,
    29,
    30,
    38,
    45,
    52,
    59,
    76,
    94,
    142,
    143,
    251,
    252,
    253,
]
PCIE_COUNTERS = ["field 197 9000000000 2000000000", "field 198 9000000000 9000000000"]
GPM_METRICS = [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 20, 21, 60, 61]
NOISE = {
    "util": 20,
    "util_buffer": 20,
    "mem_util": 20,
    "power": 20,
    "temperature": 5,
    "sm_clock": 10,
    "gpm": 20,
}
PORT_COUNTERS = [
    "port_xmit_data",
    "port_rcv_data",
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
]


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def start(
    stack: ExitStack, command: list[str | Path], environment: dict[str, str]
) -> int:
    """Starts a process that ends with the stack."""
    process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process.pid


def build() -> None:
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir(parents=True)
    library = SCRATCH / "libnvidia-ml.so.1"
    sources = [*STANDIN.glob("nvml/*.c"), *STANDIN.glob("*.c")]
    shared = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run(
        ["cc", "-O2", *shared, "-o", library, *sources, "-ldl", "-lpthread"], check=True
    )
    subprocess.run(
        ["cc", "-O2", "-o", SCRATCH / "loop", ROOT / "bench/sampler.c", library],
        check=True,
    )


def install_exporter() -> Path:
    venv = SCRATCH.parent / "nvitop"
    program = venv / "bin/nvitop-exporter"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", EXPORTER], check=True)
    return program


@dataclass
class Driver:
    """One client's copy of the stand-in. A slow one has the real driver's delays, and logs its calls."""

    name: str
    ranks: list[int]
    is_slow: bool = False
    is_hopper: bool = True
    is_amd: bool = False

    def __post_init__(self) -> None:
        self.dir = SCRATCH / self.name
        lines = [
            "system driver 570.86.15",
            "system cuda 12.8",
            "system ghosts 1",
            "system final 1",
        ]
        lines += [f"system noise {key} {percent}" for key, percent in NOISE.items()]
        for index, pid in enumerate(self.ranks):
            own = [f"uuid GPU-{index:08}-0000-0000-0000-000000000000", f"minor {index}"]
            own += [*GPU_SCRIPT.strip().splitlines(), f"process {pid} 64000000000 97"]
            own += [f"field {field} 0" for field in ERROR_AND_REASON_FIELDS]
            if self.is_hopper:
                own += PCIE_COUNTERS + [f"gpm {metric} 60" for metric in GPM_METRICS]
            lines += [f"gpu{index} {line}" for line in own]
        if self.is_slow:
            lines += ["system calls 1", DELAYS.read_text()]
        write(self.dir / "nvml.script", "\n".join(lines) + "\n")
        write(self.dir / "nvml.calls", "")
        if not self.is_amd:
            shutil.copy(SCRATCH / "libnvidia-ml.so.1", self.dir)

    def calls(self) -> Counter[str]:
        return Counter((self.dir / "nvml.calls").read_text().split())


@dataclass
class Client:
    """A reader of the GPUs. The first of its processes does the reading."""

    driver: Driver
    pids: list[int]

    def cpu_ms(self) -> float:
        # The clock that clock_getcpuclockid(3) gives, which keeps the time of threads that have ended.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids) * 1e3

    def wake_ups(self) -> int:
        threads = (
            thread
            for pid in self.pids
            for thread in Path(f"/proc/{pid}/task").iterdir()
        )
        return sum(
            number(thread / "status", "voluntary_ctxt_switches") for thread in threads
        )

    def peak_megabytes(self) -> float:
        """A supervisor is the same program as its sampler, so the pages that they share count once."""
        first, *others = self.pids
        kibibytes = number(Path(f"/proc/{first}/status"), "VmHWM")
        for pid in others:
            rollup = Path(f"/proc/{pid}/smaps_rollup")
            kibibytes += number(rollup, "Private_Clean") + number(
                rollup, "Private_Dirty"
            )
        return kibibytes * 1024 / 1e6

    def anonymous_megabytes(self) -> float:
        """What the kernel cannot take back. The rest of RSS is programs' and libraries' files."""
        return (
            sum(number(Path(f"/proc/{pid}/status"), "RssAnon") for pid in self.pids)
            * 1024
            / 1e6
        )


def number(path: Path, key: str) -> int:
    lines = path.read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def imitate_node(home: Path, ranks: list[int]) -> None:
    job = home / JOB_CGROUP
    groups = [
        "",
        "step_batch",
        "step_batch/slurm",
        "step_batch/user",
        "step_batch/user/task_0",
    ]
    for group in [*groups, "step_0", "step_0/slurm", "step_0/user"]:
        write(job / group / "cgroup.procs", "")
    for rank, pid in enumerate(ranks):
        write(job / f"step_0/user/task_{rank}/cgroup.procs", f"{pid}\n")
    write(
        job / "cpu.stat", "usage_usec 5000000\nuser_usec 4000000\nsystem_usec 1000000\n"
    )
    write(
        job / "memory.stat",
        "anon 9000000000\nfile 2000000000\nkernel 1000000\nshmem 1000000\n",
    )
    write(job / "memory.events", "low 0\nhigh 0\nmax 0\noom 0\noom_kill 0\n")
    write(job / "memory.max", "500000000000\n")
    write(
        job / "io.stat",
        "259:0 rbytes=1000000 wbytes=2000000 rios=10 wios=20 dbytes=0 dios=0\n",
    )
    for zone, name in [
        ("0", "package-0"),
        ("0:0", "dram"),
        ("1", "package-1"),
        ("1:0", "dram"),
    ]:
        for file, text in [
            ("name", name),
            ("energy_uj", "1000"),
            ("max_energy_range_uj", "262143328850"),
        ]:
            write(home / f"sys/class/powercap/intel-rapl:{zone}" / file, f"{text}\n")
    for card in range(2):
        for counter in PORT_COUNTERS:
            write(
                home / f"sys/class/infiniband/mlx5_{card}/ports/1/counters" / counter,
                "0\n",
            )


def imitate_amd(stack: ExitStack, home: Path, ranks: list[int]) -> dict[str, str]:
    """Gives each rank a busy MI300X. Returns the environment in which a sampler has KFD's events."""
    amd, sysfs = STANDIN / "amd", home / "sys"
    firmware, kfd = home / "firmware", home / "kfd.so"
    busy = [
        "busy=98",
        "memory_busy=60",
        "watts=650",
        "drawn_watts=650",
        "throttled1=0.2",
    ]
    commands: list[list[str | Path]] = [
        ["cc", "-O2", "-o", firmware, amd / "firmware.c"],
        ["cc", "-O2", "-shared", "-fPIC", "-o", kfd, amd / "kfd.c"],
    ]
    for card, pid in enumerate(ranks):
        bus = f"{card + 1}0"
        commands.append(
            [amd / "add-card", sysfs, str(card), bus, "74a1", str(card + 1)]
        )
        commands.append([firmware, sysfs / f"class/pci/0000:{bus}:00.0", *busy])
        for other in range(GPUS):
            file = sysfs / f"class/kfd/kfd/proc/{pid}/vram_{1001 + other}"
            write(file, "64000000000\n" if other == card else "0\n")
    for command in commands:
        subprocess.run(command, check=True)
    start(stack, [firmware, "--live", sysfs, "250"], {})
    (home / "events").mkdir()
    return {"LD_PRELOAD": str(kfd), "KFD_EVENTS": str(home / "events")}


def hook_environment(driver: Driver) -> dict[str, str]:
    return {
        "GPUACCT_CONFIG": str(driver.dir / "gpuacct.toml"),
        "GPUACCT_SYSLOG": str(driver.dir / "syslog"),
        "SLURM_CONF": str(driver.dir / "slurm.conf"),
        "SLURM_JOB_ID": JOB,
        "SLURM_JOB_UID": str(os.getuid()),
        "SLURM_JOB_GPUS": ",".join(map(str, range(GPUS))),
    }


def gpuacct(binary: Path, driver: Driver, *args: str) -> str:
    environment = hook_environment(driver)
    return subprocess.run(
        [binary, *args], env=environment, check=True, text=True, stdout=subprocess.PIPE
    ).stdout


def start_sampler(
    stack: ExitStack, binary: Path, driver: Driver, has_cgroups: bool = True
) -> Client:
    """Starts the sampler as a prolog does where there is no systemd unit: under its supervisor."""
    settings = {
        "state_dir": "state",
        "runtime_dir": "run",
        "interval": "1s",
        "hook_deadline": "20s",
        "gpu.nvml_library": "./libnvidia-ml.so.1",
        "gpu.kernel_log": "/dev/null",
        "host.cgroup_root": "cgroup" if has_cgroups else "none",
        "host.sys_root": "sys",
        "prometheus.textfile_dir": "textfile",
        "prometheus.keep_finished": "0s",
    }
    write(
        driver.dir / "gpuacct.toml",
        "".join(f'{key} = "{value}"\n' for key, value in settings.items()),
    )
    imitate_node(driver.dir, driver.ranks)
    if driver.is_amd:
        # A supervisor would not pass this environment on, so it starts as under systemd.
        preload = imitate_amd(stack, driver.dir, driver.ranks)
        start(stack, [binary, "sampler"], hook_environment(driver) | preload)
        while not (driver.dir / "run/sampler.sock").exists():
            time.sleep(0.05)
    gpuacct(binary, driver, "prolog")
    stack.callback(gpuacct, binary, driver, "epilog")
    sampler = int((driver.dir / "run/sampler.pid").read_text())
    if driver.is_amd:
        return Client(driver, [sampler, int((driver.dir / "events/users").read_text())])
    return Client(driver, [sampler, number(Path(f"/proc/{sampler}/status"), "PPid")])


def check_sampler(binary: Path, client: Client) -> None:
    """A sampler that read less than it should would look cheap."""
    job = json.loads(gpuacct(binary, client.driver, "report", JOB, "--format", "json"))[
        0
    ]
    assert len(job["ranks"]) == GPUS, job["ranks"]
    for gpu in job["gpus"]:
        assert (
            gpu["metrics"]["gpu_power_watts"]["samples"] > 0.8 * job["elapsed_seconds"]
        ), gpu
    assert (
        f'job_id="{JOB}"' in (client.driver.dir / "textfile/gpuacct.prom").read_text()
    )
    wanted = ["gpu_energy_joules", "gpu_ecc_corrected_errors"]
    if client.driver.is_amd:
        wanted += ["gpu_power_cap_seconds", "gpu_xgmi_receive_bytes"]
    else:
        wanted += ["gpu_sm_active_ratio", "gpu_nvlink_receive_bytes"]
    assert all(len(rank["gpus"]) == 1 for rank in job["ranks"]), job["ranks"]
    for metric in [*wanted, "memory_used_bytes", "fabric_errors", "cpu_energy_joules"]:
        assert job["metrics"][metric]["coverage"] > 0.8, metric


def start_exporter(
    stack: ExitStack, program: Path, driver: Driver
) -> tuple[Client, int]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [
        "--bind-address",
        "127.0.0.1",
        "--port",
        str(port),
        "--interval",
        "1",
        "--hostname",
        "bench",
    ]
    pid = start(stack, [program, *options], {"LD_LIBRARY_PATH": str(driver.dir)})
    deadline = time.monotonic() + 120
    while not exports_all_processes(port):
        assert time.monotonic() < deadline, (
            "nvitop-exporter did not report the GPUs' processes"
        )
        time.sleep(0.5)
    return Client(driver, [pid]), port


def exports_all_processes(port: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/metrics") as page:
            return bool(page.read().decode().count("\nprocess_gpu_memory_MiB{") == GPUS)
    except OSError:
        return False


class Cost(NamedTuple):
    cpu_ms: float
    wake_ups: float
    calls: float
    driver_ms: float


def cost_so_far(client: Client) -> Cost:
    delays = [
        line.split()[2:]
        for line in DELAYS.read_text().splitlines()
        if line.startswith("system delay")
    ]
    calls = client.driver.calls()
    driver_ms = (
        sum(calls[symbol] * int(microseconds) for symbol, microseconds in delays) / 1e3
    )
    return Cost(client.cpu_ms(), client.wake_ups(), sum(calls.values()), driver_ms)


def measure(clients: dict[str, Client], seconds: int) -> dict[str, Cost]:
    """Each client's cost for one reading."""
    before = {name: cost_so_far(client) for name, client in clients.items()}
    time.sleep(seconds)
    return {
        name: Cost(
            *(
                (now - then) / seconds
                for now, then in zip(cost_so_far(client), before[name])
            )
        )
        for name, client in clients.items()
    }


def beside(what: str, ours: float, theirs: float, unit: str, other: str) -> None:
    """A comparison that has no target."""
    quantities = [
        table.quantity(ours, unit),
        f"{table.quantity(theirs, unit)}, {other}",
    ]
    table.row([what, *quantities, f"{ours / theirs:.3g}", "", ""])


def measure_crowd(binary: Path, count: int, seconds: int) -> None:
    """A job whose processes are each a rank of a launch of its own, the first hundredth with 1 MB of environment."""
    padding = {f"PADDING{part}": "x" * 100_000 for part in range(10)}
    with ExitStack() as stack:
        pids = []
        for rank in range(count):
            launch = {"OMPI_COMM_WORLD_RANK": str(rank), "PMIX_NAMESPACE": str(rank)}
            pids.append(
                start(
                    stack,
                    SLEEP,
                    {**padding, **launch} if rank < count / 100 else launch,
                )
            )
        driver = Driver("crowd", pids[:GPUS])
        client = start_sampler(stack, binary, driver)
        write(
            driver.dir / JOB_CGROUP / "step_1/cgroup.procs",
            "".join(f"{pid}\n" for pid in pids[GPUS:]),
        )
        filling, settled = (
            measure({"ours": client}, seconds)["ours"] for _ in range(2)
        )
        what = f"A job of {count:,} processes and launches"
        table.measure(
            f"{what}: CPU per reading, first {seconds} s", filling.cpu_ms, "ms"
        )
        table.measure(
            f"{what}: CPU per reading, next {seconds} s", settled.cpu_ms, "ms"
        )
        table.measure(f"{what}: peak RSS", client.peak_megabytes(), "MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument(
        "--quick", action="store_true", help="a few seconds, to see that it works"
    )
    parser.add_argument(
        "--seconds", type=int, default=120, help="the length of each steady measurement"
    )
    args = parser.parse_args()
    binary = args.binary.resolve()
    youth, steady, unrelated = (3, 3, 50) if args.quick else (60, args.seconds, 5000)
    build()
    exporter = install_exporter()
    with ExitStack() as stack:
        task = {"SLURM_JOB_ID": JOB, "SLURM_STEP_ID": "0"}
        ranks = [
            start(stack, SLEEP, {**task, "SLURM_PROCID": str(rank)})
            for rank in range(GPUS)
        ]
        loop = Driver("floor", ranks)
        clients = {
            "loop": Client(
                loop,
                [start(stack, [SCRATCH / "loop"], {"LD_LIBRARY_PATH": str(loop.dir)})],
            )
        }
        clients["peer"], port = start_exporter(stack, exporter, Driver("peer", ranks))
        clients["slow peer"], _ = start_exporter(
            stack, exporter, Driver("slow-peer", ranks, is_slow=True)
        )
        clients["slow"] = start_sampler(
            stack, binary, Driver("slow", ranks, is_slow=True)
        )
        clients["ampere"] = start_sampler(
            stack, binary, Driver("ampere", ranks, is_slow=True, is_hopper=False)
        )
        clients["no cgroups"] = start_sampler(
            stack, binary, Driver("no-cgroups", ranks), has_cgroups=False
        )
        clients["amd"] = start_sampler(stack, binary, Driver("amd", ranks, is_amd=True))
        clients["ours"] = start_sampler(stack, binary, Driver("ours", ranks))

        young = measure(clients, youth)
        quiet = measure(clients, steady)
        for _ in range(unrelated):
            start(stack, SLEEP, {})
        crowded = measure(clients, steady)
        peaks = {name: client.peak_megabytes() for name, client in clients.items()}
        anonymous = {
            name: client.anonymous_megabytes() for name, client in clients.items()
        }
        alone = Client(loop, clients["ours"].pids[:1]).peak_megabytes()
        for name in ["ours", "no cgroups", "slow", "amd"]:
            check_sampler(binary, clients[name])
        assert exports_all_processes(port)

    ours, peer, slow, slow_peer = (
        quiet[name] for name in ["ours", "peer", "slow", "slow peer"]
    )
    nvitop, floor = "nvitop-exporter", "a bare C loop"
    table.heading(
        f"The sampler: {GPUS} GPUs, {GPUS} processes, a reading each second, means over {steady} s"
    )
    table.compare("CPU per reading", ours.cpu_ms, peer.cpu_ms, "ms", nvitop, 1 / 20)
    beside("The same", ours.cpu_ms, quiet["loop"].cpu_ms, "ms", floor)
    what = "The same on AMD's cards"
    table.compare(what, quiet["amd"].cpu_ms, ours.cpu_ms, "ms", "on NVIDIA's", 1)
    beside(
        f"In the job's first {youth} s",
        young["ours"].cpu_ms,
        young["peer"].cpu_ms,
        "ms",
        nvitop,
    )
    for name, where in [("ours", ""), ("no cgroups", ", where jobs have no cgroups")]:
        what = f"Among {unrelated:,} unrelated processes{where}"
        table.compare(
            what, crowded[name].cpu_ms, quiet[name].cpu_ms, "ms", "without them", 1.1
        )
    beside(
        "Wake-ups per reading, of all threads",
        ours.wake_ups,
        peer.wake_ups,
        "times",
        nvitop,
    )
    table.compare(
        "Peak RSS, with the supervisor",
        peaks["ours"],
        peaks["peer"],
        "MB",
        nvitop,
        1 / 4,
    )
    what = "The same on AMD's cards, with the process that holds KFD"
    beside(what, peaks["amd"], peaks["ours"], "MB", "on NVIDIA's")
    beside("Peak RSS, of the sampler alone", alone, peaks["loop"], "MB", floor)
    beside(
        "Anonymous memory, with the supervisor",
        anonymous["ours"],
        anonymous["peer"],
        "MB",
        nvitop,
    )
    beside("NVML calls per reading", slow.calls, slow_peer.calls, "calls", nvitop)
    beside(
        "Time in a driver with real delays, per reading",
        slow.driver_ms,
        slow_peer.driver_ms,
        "ms",
        nvitop,
    )
    what = "The same, without GPM or PCIe counters"
    beside(what, quiet["ampere"].driver_ms, slow_peer.driver_ms, "ms", nvitop)
    measure_crowd(binary, *((100, 1) if args.quick else (10_000, 30)))


if __name__ == "__main__":
    main()
