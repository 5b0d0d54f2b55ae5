"""Any number of jobs, as copies of real records under other names and times."""

from __future__ import annotations

import calendar
import functools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from . import zstd
from .recording import NODE, Record

FIRST_START = 1_420_070_400
SPACING_SECONDS = 300
USERS = 20
WEEK_JOBS = 7 * 86_400 // SPACING_SECONDS
# These few jobs ran on a node of their own.
RARE_NODE, RARE_JOBS = "node9999", range(50, 2001, 50)
# What sacct says of every job, in the order of its names.
FACTS = {
    "Account": "physics",
    "AllocCPUS": "8",
    "AllocTRES": "billing=8,cpu=8,gres/gpu=1,mem=64G,node=1",
    "Cluster": "lab",
    "Constraints": "",
    "DerivedExitCode": "0:0",
    "Elapsed": "00:00:01",
    "ElapsedRaw": "1",
    "Eligible": "@START@",
    "End": "@END@",
    "ExitCode": "0:0",
    "GID": "100",
    "Group": "users",
    "JobID": "@ID@",
    "JobIDRaw": "@ID@",
    "JobName": "train",
    "NNodes": "1",
    "NodeList": NODE,
    "Partition": "gpu",
    "Priority": "4294",
    "QOS": "normal",
    "ReqCPUS": "8",
    "ReqMem": "64G",
    "ReqNodes": "1",
    "ReqTRES": "billing=8,cpu=8,gres/gpu=1,mem=64G,node=1",
    "Reservation": "",
    "Start": "@START@",
    "State": "COMPLETED",
    "Submit": "@START@",
    "Timelimit": "00:10:00",
    "TimelimitRaw": "10",
    "UID": "@UID@",
    "User": "user@USER@",
    "WCKey": "",
}

compact = functools.partial(json.dumps, separators=(",", ":"))


def start_of(job: int) -> int:
    return FIRST_START + job * SPACING_SECONDS


def uid_of(job: int) -> int:
    """The caller is one of the users, and so has a latest job."""
    return 70_000 + job % USERS if job % USERS else os.getuid()


def time_option(unix_seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix_seconds))


def unix_ms(text: str) -> int:
    """Of a record's time, whose fraction may have any number of digits."""
    seconds = calendar.timegm(time.strptime(text[:19], "%Y-%m-%dT%H:%M:%S"))
    return 1000 * seconds + int(text[20:-1].ljust(3, "0")[:3])


def joules(record: Record) -> float:
    return float(
        sum(gpu["metrics"]["gpu_energy_joules"]["total"] for gpu in record["gpus"])
    )


def as_format(text: str) -> str:
    """Turns each `@NAME@` into a field for the % operator; `"@@NAME@"` loses its quotes too."""
    return re.sub(
        r'"@@(\w+)@"|@(\w+)@',
        lambda found: f"%({found[1] or found[2]})s",
        text.replace("%", "%%"),
    )


def install_sacct(directory: Path) -> None:
    """It knows every job, and answers at once."""
    facts = "\n".join(
        f'    fact["{field}"] = "{text}"' for field, text in FACTS.items()
    )
    directory.mkdir()
    (directory / "sacct").write_text(f"""#!/bin/sh
for word; do
    case $word in --delimiter=*) end=${{word#*=}};; --format=*) fields=${{word#*=}};; --jobs=*) jobs=${{word#*=}};; esac
done
exec awk -v end="$end" -v fields="$fields" -v jobs="$jobs" 'BEGIN {{
{facts}
    count = split(fields, names, ",")
    for (at = 1; at <= count; at++) form = form fact[names[at]] end
    count = split(jobs, ids, ",")
    for (at = 1; at <= count; at++) {{
        row = form; id = ids[at]; start = {FIRST_START} + id * {SPACING_SECONDS}; user = id % {USERS}
        gsub(/@ID@/, id, row); gsub(/@START@/, start, row); gsub(/@END@/, start + 1, row)
        gsub(/@USER@/, user, row); gsub(/@UID@/, user ? 70000 + user : {os.getuid()}, row)
        print row
    }}
}}'
""")
    (directory / "sacct").chmod(0o755)


class History:
    """Short one-node jobs, one every five minutes, of twenty users in turn."""

    def __init__(self, template: Record) -> None:
        origin = unix_ms(template["start"]) // 1000
        self.template, self.joules = template, joules(template)
        self.start_ms, self.end_ms = (
            unix_ms(template[edge]) - 1000 * origin for edge in ("start", "end")
        )
        assert self.end_ms < 60_000, "the template must fit within a minute"
        self.timeline_starts: dict[str, int] = {}

        def moved(key: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(key, part) for key, part in value.items()}
            if isinstance(value, list):
                return [moved(key, part) for part in value]
            if key in ("start", "end", "time") and isinstance(value, str):
                return f"@MINUTE@:{unix_ms(value) // 1000 - origin:02}{value[19:]}"
            # A timeline starts at a whole Unix second. A rest's start counts from the run's.
            if key == "start" and isinstance(value, int):
                self.timeline_starts[f"T{value}"] = value - origin
                return f"@@T{value}@"
            return value

        own = {
            "run_id": "@RUN@",
            "job_id": "@ID@",
            "node": "@NODE@",
            "user": "user@USER@",
            "uid": "@@UID@",
        }
        self.record_format = as_format(compact({**moved("", template), **own}))
        self.facts_format = as_format(compact(FACTS))

    def names(self, job: int) -> dict[str, object]:
        start = start_of(job)
        return {
            "RUN": f"{self.template['run_id']}-{job}",
            "ID": job,
            "NODE": RARE_NODE if job in RARE_JOBS else NODE,
            "USER": job % USERS,
            "UID": uid_of(job),
            "START": start,
            "END": start + 1,
            "MINUTE": time_option(start)[:-3],
            **{name: start + offset for name, offset in self.timeline_starts.items()},
        }

    def record(self, job: int) -> str:
        return self.record_format % self.names(job)

    def rows(self, job: int) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The job's rows of `records` and `accounting`, as a collector leaves them."""
        names, start, user, made = (
            self.names(job),
            1000 * start_of(job),
            f"user{job % USERS}",
            self.template,
        )
        identity = (
            names["RUN"],
            made["revision"],
            made["status"],
            "hooks",
            "lab",
            str(job),
            None,
            None,
            None,
        )
        times = (start + self.start_ms, start + self.end_ms, start)
        packed = zstd.compress(self.record_format % names)
        return (
            (
                *identity,
                names["NODE"],
                names["UID"],
                user,
                *times,
                1,
                0,
                made["version"],
                packed,
            ),
            ("lab", str(job), start, user, start, self.facts_format % names),
        )


def wide_job(template: Record, nodes: int) -> Iterator[str]:
    """The records of one job, whose ranks count on from node to node."""
    own = {
        "run_id": f"{NODE}/1",
        "nodes_expected": nodes,
        "node_list": f"node[0001-{nodes:04}]",
        "ranks": "@@RANKS@",
    }
    text, ranks = compact({**template, **own}), template["ranks"]
    for node in range(nodes):
        numbered = [
            {**rank, "rank": rank["rank"] + node * len(ranks)} for rank in ranks
        ]
        yield text.replace('"@@RANKS@"', compact(numbered)).replace(
            NODE, f"node{node + 1:04}"
        )


def running_jobs(template: Record, first: int, count: int) -> Iterator[str]:
    """Copies of a provisional record, each as another job."""
    for job in range(first, first + count):
        yield compact({**template, "run_id": f"running-{job}", "job_id": str(job)})


def array_tasks(template: Record, count: int) -> Iterator[str]:
    """Copies of a finished record as the tasks of array 1, of which the last has failed."""
    for task in range(1, count + 1):
        own = {
            "run_id": f"task-{task}",
            "job_id": str(task),
            "array_job_id": "1",
            "array_task_id": task,
            "state": "FAILED" if task == count else "COMPLETED",
        }
        yield compact({**template, **own})


def deliver(spool: Path, records: Iterable[str]) -> float:
    """Puts a file for each in the current folder. Returns their mean size."""
    folder = spool / time.strftime(
        "finished/%Y-%m-%d/%H%M", time.gmtime(time.time() // 600 * 600)
    )
    folder.mkdir(parents=True, exist_ok=True)
    sizes = [
        (folder / f"{number},lab,{NODE},{1000 * FIRST_START}.json.zst").write_bytes(
            zstd.compress(f"[{record}]")
        )
        for number, record in enumerate(records)
    ]
    return sum(sizes) / len(sizes)
