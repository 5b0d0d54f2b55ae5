"""A host in a scratch directory, and what its commands cost."""

from __future__ import annotations

import json
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float


class Host:
    def __init__(self, binary: Path, home: Path, settings: dict[str, str]) -> None:
        shutil.rmtree(home, ignore_errors=True)
        self.binary, self.home, self.spool = binary, home, home / "spool"
        self.spool.mkdir(parents=True)
        usual = {
            "state_dir": "state",
            "runtime_dir": "run",
            "advice.min_runtime": "0s",
            "cluster.deliver_to": "spool",
            "cluster.slurm_bin_dir": "slurm",
        }
        lines = (
            f"{key} = {json.dumps(value)}\n"
            for key, value in {**usual, **settings}.items()
        )
        (home / "gpuacct.toml").write_text("".join(lines))
        self.environment = {
            "GPUACCT_CONFIG": str(home / "gpuacct.toml"),
            "GPUACCT_SYSLOG": str(home / "syslog"),
            "SLURM_CONF": str(home / "slurm.conf"),
            "XDG_DATA_HOME": str(home / "data"),
            "PATH": "/usr/bin:/bin",
            "TZ": "UTC",
        }

    def run(self, *words: str, wrapper: tuple[str, ...] = ()) -> float:
        """Returns the seconds that the command took. `output` then has what it printed."""
        with open(self.home / "output", "w") as output:
            began = time.perf_counter()
            done = subprocess.run(
                [*wrapper, str(self.binary), *words],
                env=self.environment,
                cwd=self.home,
                stdout=output,
                stderr=subprocess.PIPE,
                check=False,
            )
            seconds = time.perf_counter() - began
        assert done.returncode == 0, (words, done.stderr)
        return seconds

    def output(self) -> str:
        return (self.home / "output").read_text()

    def cost(self, *words: str) -> Cost:
        # A child of ours would start with our own peak as its own.
        seconds = self.run(*words, wrapper=("time", "--format=%M", "--output=peak"))
        return Cost(seconds, int((self.home / "peak").read_text()) * 1024 / 1e6)
