#!/usr/bin/env python3
"""How queries, reports, collecting and importing grow with their input. Usage: archive.py BINARY [--quick]

Needs PostgreSQL, GNU time, libzstd and a C compiler. Every answer that is timed is also checked.
The records and the filled archives, 7 GB, stay until a schema changes: in target/bench/archive,
and in the temporary directory to which its link `postgres` leads.
"""

from __future__ import annotations

import hashlib
import json
import math
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Union

import table
from archives import jobs, recording, zstd
from archives.databases import TABLES, Postgres, Server, Sqlite, fill, postgres
from archives.host import Cost, Host
from archives.jobs import USERS, WEEK_JOBS, History, start_of, time_option
from archives.recording import Record

ROOT = Path(__file__).resolve().parents[1]
FLAT = 1.25
Database = Union[Sqlite, Postgres]


class Sizes(NamedTuple):
    """Pairs are the smaller and the larger input."""

    archived: tuple[int, int]
    listed: tuple[int, int]
    collected: tuple[int, int]
    logged: tuple[int, int]
    nodes: tuple[int, int]
    running: int
    tasks: int
    recorded_seconds: int
    short_rounds: int
    long_rounds: int


FULL = Sizes(
    (10_000, 1_000_000),
    (5000, 50_000),
    (2000, 20_000),
    (36_000, 360_000),
    (102, 1024),
    10_000,
    10_000,
    96,
    25,
    3,
)
QUICK = Sizes((2100, 2500), (20, 200), (10, 100), (200, 2000), (2, 20), 20, 20, 1, 1, 1)


class Bench:
    def __init__(self, binary: Path, home: Path, server: Server, sizes: Sizes) -> None:
        self.binary, self.home, self.server, self.sizes = binary, home, server, sizes

    def databases(self, name: str) -> tuple[Sqlite, Postgres]:
        return Sqlite(self.home, name), Postgres(self.server, name)

    def host(self, database: Database, name: str = "login") -> Host:
        return Host(self.binary, self.home / name, {"cluster.archive": database.place})

    def collector(self, database: Database, name: str = "login") -> Host:
        """Its archive has tables and no rows."""
        database.clear()
        host = self.host(database, name)
        host.run("collect")
        return host

    def template(self, name: str, gpus: int, seconds: int, is_profiled: bool) -> Record:
        file = self.home / f"{name}.json"
        if not file.exists():
            file.write_text(
                json.dumps(
                    recording.record(
                        self.binary, self.home / name, gpus, seconds, is_profiled
                    )
                )
            )
        made: Record = json.loads(file.read_text())
        return made

    def fill_archives(self, history: History) -> None:
        file = Sqlite(self.home, "scratch")
        host = self.collector(file)
        jobs.install_sacct(host.home / "slurm")
        sample = range(1, 2 * USERS)
        jobs.deliver(host.spool, map(history.record, sample))
        host.run("collect")
        for name, rows in zip(TABLES, zip(*map(history.rows, sample))):
            ours, collected = (
                [
                    [
                        zstd.decompress(cell) if isinstance(cell, bytes) else cell
                        for cell in row
                    ]
                    for row in either
                ]
                for either in (rows, file.rows(name))
            )
            assert ours == collected, (
                f"the bulk rows of {name} are not what collect writes: {ours[0]}, {collected[0]}"
            )
        for count in self.sizes.archived:
            done, both = self.home / f"filled-{count}", self.databases(f"jobs{count}")
            if not done.exists():
                for database in both:
                    self.collector(database)
                fill(*both, history, count)
                for database in both:
                    seconds = self.host(database).run("collect")
                    database.settle()
                    what = f"Summing {count:,} archived jobs, {database.kind}"
                    table.measure(what, seconds, "s")
                done.touch()

    def lookups(self, history: History) -> None:
        """The same questions have answers of the same size in both archives."""

        def report(host: Host, job: int, *words: str) -> float:
            seconds = host.run("report", *words, "--format=json")
            [answer] = json.loads(host.output())
            assert (answer["job_id"], answer["state"]) == (str(job), "COMPLETED")
            assert math.isclose(
                answer["metrics"]["gpu_energy_joules"]["total"], history.joules
            )
            return seconds

        def week(host: Host, first: int, *words: str) -> float:
            since = time_option(start_of(first))
            seconds = host.run("list", "-u", str(jobs.uid_of(7)), "-S", since, *words)
            listed = [int(line.split()[0]) for line in host.output().splitlines()[2:]]
            assert listed == [
                job for job in range(first, first + WEEK_JOBS) if job % USERS == 7
            ]
            return seconds

        def of_node(host: Host, _: int) -> float:
            seconds = host.run("list", "-an", "-S", "2000-01-01", "-N", jobs.RARE_NODE)
            listed = [int(line.split()[0]) for line in host.output().splitlines()]
            assert listed == list(jobs.RARE_JOBS)
            return seconds

        questions: dict[str, Callable[[Host, int], float]] = {
            "`report` of one job": lambda host, count: report(
                host, count // 2, str(count // 2)
            ),
            "`report` of one's latest job": lambda host, count: report(
                host, count // USERS * USERS
            ),
            "`list` of one user's last week": lambda host, count: week(
                host, count - WEEK_JOBS + 1
            ),
            "`list` of one user's first week": lambda host, _: week(
                host, 1, "-E", time_option(start_of(1 + WEEK_JOBS))
            ),
            f"`list -N` of one node's {len(jobs.RARE_JOBS)} jobs": of_node,
        }
        few, many = self.sizes.archived
        small_ones, large_ones = (
            self.databases(f"jobs{few}"),
            self.databases(f"jobs{many}"),
        )
        for kind in (0, 1):
            pair = small_ones[kind], large_ones[kind]
            hosts = [
                self.host(database, f"login{count}")
                for database, count in zip(pair, (few, many))
            ]
            for what, ask in questions.items():
                rounds = [
                    (ask(hosts[0], few), ask(hosts[1], many))
                    for _ in range(self.sizes.short_rounds)
                ]
                small, large = (1000 * min(times) for times in zip(*rounds))
                table.compare(
                    f"{what} among {many:,} jobs, {pair[0].kind}",
                    large,
                    small,
                    "ms",
                    f"among {few:,}",
                    1.5,
                )

    def top(self) -> None:
        """The running jobs join the large archives for a while. sacct knows none of them."""
        count, archived = self.sizes.running, self.sizes.archived[1]
        template = recording.record(
            self.binary, self.home / "running", 1, 5, False, True
        )
        settings = {"cluster.provisional_every": "10h"}
        for kind in (0, 1):
            pair = (
                self.databases("scratch")[kind],
                self.databases(f"jobs{archived}")[kind],
            )
            pair[0].clear()
            hosts = [
                Host(
                    self.binary,
                    self.home / name,
                    {**settings, "cluster.archive": database.place},
                )
                for name, database in zip(("alone", "among"), pair)
            ]

            def look(host: Host) -> Cost:
                cost = host.cost("top", "-a", "--format=json")
                rows = json.loads(host.output())
                assert [row["state"] for row in rows] == ["working"] * count
                return cost

            try:
                for host in hosts:
                    jobs.deliver(
                        host.spool, jobs.running_jobs(template, archived + 1, count)
                    )
                    host.run("collect")
                rounds = [list(map(look, hosts)) for _ in range(self.sizes.long_rounds)]
            finally:
                pair[1].execute(
                    "DELETE FROM records WHERE status = 'running'; DELETE FROM collected;"
                    "DELETE FROM unsummed"
                )
            alone, among = map(min, zip(*rounds))
            what = f"`top` of {count:,} running jobs among {archived:,}, {pair[0].kind}"
            table.compare(what, among.seconds, alone.seconds, "s", "by themselves", 2)
            table.measure(f"{what}: peak RSS", among.peak_megabytes, "MB")

    def summary(self, template: Record) -> None:
        count = self.sizes.tasks
        for database in self.databases("scratch"):
            host, rounds = self.collector(database), []
            jobs.deliver(host.spool, jobs.array_tasks(template, count))
            host.run("collect")
            for _ in range(self.sizes.long_rounds):
                listed = host.cost("list", "-j", "1")
                assert host.output().count("\n1_") == count
                summed = host.cost("summary", "-j", "1")
                assert f" {count} tasks, " in host.output()
                assert f"1_{count}  FAILED after" in host.output()
                rounds.append((listed, summed))
            listed, summed = map(min, zip(*rounds))
            what = f"`summary` of an array of {count:,} tasks, {database.kind}"
            table.compare(what, summed.seconds, listed.seconds, "s", "`list`", 2)
            table.measure(f"{what}: peak RSS", summed.peak_megabytes, "MB")

    def wide_reports(self, template: Record) -> None:
        hosts, gpus = [], len(template["gpus"])
        for nodes in self.sizes.nodes:
            hosts.append(
                self.collector(Sqlite(self.home, f"wide{nodes}"), f"login{nodes}")
            )
            jobs.deliver(hosts[-1].spool, jobs.wide_job(template, nodes))
            hosts[-1].run("collect")

        def has_energy(text: str, nodes: int) -> bool:
            total = json.loads(text)[0]["metrics"]["gpu_energy_joules"]["total"]
            return math.isclose(total, nodes * jobs.joules(template))

        def names_all(text: str, nodes: int) -> bool:
            return f"{nodes} of {nodes} nodes, {nodes * gpus} ranks" in text

        forms: dict[str, Callable[[str, int], bool]] = {
            "text": names_all,
            "html": names_all,
            "csv": lambda text, nodes: f",{nodes},{nodes},{nodes * gpus}," in text,
            "csv --per gpu": lambda text, nodes: text.count("\n") == 1 + nodes * gpus,
            "csv --per rank": lambda text, nodes: text.count("\n") == 1 + nodes * gpus,
            "json": has_energy,
            "prometheus": lambda text, nodes: (
                text.count("\ngpuacct_gpu_energy_joules{") == nodes * gpus
            ),
        }
        few, many = self.sizes.nodes
        for form, is_right in forms.items():
            costs = []
            for host, nodes in zip(hosts, self.sizes.nodes):
                costs.append(
                    min(
                        host.cost("1", "--format", *form.split())
                        for _ in range(self.sizes.long_rounds)
                    )
                )
                assert is_right(host.output(), nodes), form
            what = f"`report` of {many:,} nodes and {many * gpus:,} ranks, {form}"
            table.compare(
                what, costs[1].seconds, costs[0].seconds, "s", f"{few} nodes", 12
            )
            if form == "text":
                table.measure(f"{what}: peak RSS", costs[1].peak_megabytes, "MB")

    def scans(self, history: History) -> None:
        total = self.sizes.archived[1]
        for database in self.databases(f"jobs{total}"):
            host, lists = self.host(database), []
            for count in self.sizes.listed:
                since = time_option(start_of(total - count + 1))
                lists.append(host.cost("list", "-an", "-S", since))
                listed = [int(line.split()[0]) for line in host.output().splitlines()]
                assert listed == list(range(total - count + 1, total + 1))
            growth("`list`", "jobs", database.kind, self.sizes.listed, lists)

    def totals(self, history: History) -> None:
        """The bare query adds up one column of the table that `usage` reads."""
        few, many = self.sizes.archived
        bare = "SELECT user_name, count(*), sum(allocated_gpu_seconds) FROM sums GROUP BY user_name"

        def usage(host: Host, count: int, *words: str) -> Cost:
            cost = host.cost("usage", "-a", "--no-sacct", "--format=json", *words)
            totals = json.loads(host.output())["total"]
            assert totals["jobs"] == count
            assert math.isclose(
                totals["gpu_energy_joules"], count * history.joules, rel_tol=1e-6
            )
            return cost

        for kind in (0, 1):
            small = self.databases(f"jobs{few}")[kind]
            large = self.databases(f"jobs{many}")[kind]
            host, rounds = self.host(large), []
            for _ in range(self.sizes.long_rounds):
                seconds, rows = large.timed(bare)
                assert rows == USERS
                by_day = usage(host, many, "--by=day")
                rounds.append((seconds, usage(host, many), by_day))
            seconds, by_user, by_day = map(min, zip(*rounds))
            what = f"`usage` of {many:,} jobs, {large.kind}"
            table.compare(what, by_user.seconds, seconds, "s", "a bare GROUP BY", 6)
            table.measure(f"{what}, --by day", by_day.seconds, "s")
            table.compare(
                f"{what}: peak RSS",
                by_user.peak_megabytes,
                usage(self.host(small), few).peak_megabytes,
                "MB",
                f"{few:,} jobs",
                FLAT,
            )

    def imports(self) -> None:
        host, costs, noise = (
            Host(self.binary, self.home / "login", {}),
            [],
            random.Random(1),
        )
        for rows in self.sizes.logged:
            with open(host.home / "gpus.csv", "w") as log:
                log.write(
                    "timestamp, index, name, utilization.gpu [%], memory.used [MiB], power.draw [W]\n"
                )
                for row in range(rows):
                    stamp = (
                        time_option(start_of(0) + row // 8)
                        .replace("-", "/")
                        .replace("T", " ")
                    )
                    busy, mebibytes = (
                        noise.randrange(85, 101),
                        noise.randrange(60_000, 61_000),
                    )
                    log.write(
                        f"{stamp}.000, {row % 8}, NVIDIA H100, {busy} %, {mebibytes} MiB, 600.00 W\n"
                    )
            costs.append(
                min(
                    host.cost("import", "gpus.csv", "--format=json")
                    for _ in range(self.sizes.long_rounds)
                )
            )
            energy = json.loads(host.output())[0]["metrics"]["gpu_energy_joules"][
                "total"
            ]
            assert math.isclose(energy, 600 * (rows - 8))
        growth("`import`", "rows", "8 GPUs", self.sizes.logged, costs)

    def collecting(self, history: History, wide: Record) -> None:
        """Each backlog lies in one folder, and sacct is asked about every job."""
        small, large = "a short job on 1 GPU", "a long job on 8 GPUs, profiled"
        nodes, most = self.sizes.nodes[1], self.sizes.collected[1]
        for database in self.databases("scratch"):
            backlogs = [
                (small, count, map(history.record, range(1, count + 1)))
                for count in self.sizes.collected
            ]
            costs = []
            for kind, count, records in [
                *backlogs,
                (large, nodes, jobs.wide_job(wide, nodes)),
            ]:
                host = self.collector(database)
                jobs.install_sacct(host.home / "slurm")
                empty, spooled = database.size(), jobs.deliver(host.spool, records)
                costs.append(host.cost("collect"))
                known = count if kind == small else 0
                assert (
                    host.output()
                    == f"Collected {count} finished records and 0 running; sacct knew {known} jobs.\n"
                )
                if kind == small and count != most:
                    continue
                if isinstance(database, Sqlite):
                    table.measure(f"Record of {kind}: size in the spool", spooled, "B")
                table.measure(
                    f"Record of {kind}: size in {database.kind}",
                    (database.size() - empty) / count,
                    "B",
                )
                table.measure(
                    f"Record of {kind}: collected into {database.kind}",
                    count / costs[-1].seconds,
                    "a second",
                )
                if kind == small:
                    what = f"`collect` with nothing new among {count:,} files, {database.kind}"
                    table.measure(what, host.run("collect"), "s")
                    assert host.output().startswith("Collected 0 finished")
            growth("`collect`", "records", database.kind, self.sizes.collected, costs)


def growth(
    command: str, noun: str, where: str, counts: tuple[int, int], costs: Sequence[Cost]
) -> None:
    what, other = f"{command} of {counts[1]:,} {noun}, {where}", f"{counts[0]:,} {noun}"
    table.compare(what, costs[1].seconds, costs[0].seconds, "s", other, 12)
    table.compare(
        f"{what}: peak RSS",
        costs[1].peak_megabytes,
        costs[0].peak_megabytes,
        "MB",
        other,
        FLAT,
    )


def cache(name: str) -> Path:
    """A directory that is emptied whenever what shapes its contents has changed."""
    shaping = [
        *ROOT.glob("schema/*/0*.sql"),
        ROOT / "schema/record.schema.json",
        *ROOT.glob("bench/archives/*.py"),
    ]
    fingerprint = hashlib.sha256(
        b"".join(file.read_bytes() for file in sorted(shaping))
    ).hexdigest()
    home = ROOT / "target/bench" / name
    if not ((home / fingerprint).exists() and (home / "postgres").exists()):
        discard(home)
        home.mkdir(parents=True)
        # The server's own user may not be able to reach the checkout.
        (home / "postgres").symlink_to(tempfile.mkdtemp(prefix="gpuacct-bench-"))
        (home / fingerprint).touch()
    return home


def discard(home: Path) -> None:
    for directory in ((home / "postgres").resolve(), home):
        shutil.rmtree(directory, ignore_errors=True)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--quick"]):
        sys.exit(__doc__)
    sizes, home = (
        (QUICK, cache("archive-quick")) if sys.argv[2:] else (FULL, cache("archive"))
    )
    with postgres((home / "postgres").resolve()) as server:
        bench = Bench(Path(sys.argv[1]).resolve(), home, server, sizes)
        with ThreadPoolExecutor() as meanwhile:
            long_run = meanwhile.submit(
                bench.template, "long", 8, sizes.recorded_seconds, True
            )
            history = History(bench.template("short", 1, 1, False))
            table.heading("Archives, reports and logs")
            bench.fill_archives(history)
        bench.lookups(history)
        bench.wide_reports(long_run.result())
        bench.scans(history)
        bench.totals(history)
        bench.top()
        bench.summary(history.template)
        bench.imports()
        bench.collecting(history, long_run.result())
    if sizes is QUICK:
        discard(home)


if __name__ == "__main__":
    main()
