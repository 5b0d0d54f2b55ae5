"""Archives in SQLite and in a PostgreSQL server of our own, and filling them in bulk."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import struct
import subprocess
import tempfile
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .jobs import History

TABLES = ("records", "accounting")
BATCH = 10_000
# The signature, flags and header length of COPY's binary format.
COPY_START = b"PGCOPY\n\xff\r\n\0" + bytes(8)


class Server:
    """It has only a socket, and but for that PostgreSQL's default settings."""

    def __init__(self, sockets: str) -> None:
        self.sockets = sockets

    def psql(self, database: str, sql: str) -> list[str]:
        return [
            "psql",
            "-XAtq",
            "-h",
            self.sockets,
            "-U",
            "gpuacct",
            "-d",
            database,
            "-c",
            sql,
        ]

    def ask(self, database: str, sql: str) -> str:
        return subprocess.run(
            self.psql(database, sql), check=True, stdout=subprocess.PIPE, text=True
        ).stdout


@contextlib.contextmanager
def postgres(data: Path) -> Iterator[Server]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    # The server refuses to be root. A socket's path must be short.
    user = "postgres" if os.getuid() == 0 else None

    def run(program: str, *words: str) -> None:
        command = [str(programs / program), "-D", str(data), *words]
        subprocess.run(
            command, check=True, user=user, cwd="/", stdout=subprocess.DEVNULL
        )

    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:
        for directory in (data, Path(sockets)) if user else ():
            shutil.chown(directory, user or "")
        if not (data / "PG_VERSION").exists():
            run(
                "initdb",
                "--auth=trust",
                "--no-sync",
                "--encoding=UTF8",
                "--locale=C",
                "--username=gpuacct",
            )
        options = f"-c listen_addresses= -c unix_socket_directories={sockets}"
        run("pg_ctl", "start", "--wait", "-o", options, "-l", str(data / "log"))
        try:
            yield Server(sockets)
        finally:
            run("pg_ctl", "stop", "--wait", "--timeout=600", "--mode=fast")


class Sqlite:
    kind = "SQLite"

    def __init__(self, directory: Path, name: str) -> None:
        self.directory = directory / f"sqlite-{name}"
        self.place = str(self.directory / "archive.db")

    def clear(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def size(self) -> int:
        """Without the pages that wait to be used again."""
        with contextlib.closing(
            sqlite3.connect(f"file:{self.place}?mode=ro", uri=True)
        ) as database:
            pages, free, size = (
                database.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
        return int((pages - free) * size)

    def execute(self, sql: str) -> None:
        with contextlib.closing(sqlite3.connect(self.place)) as database:
            database.executescript(sql)

    def settle(self) -> None:
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def timed(self, sql: str) -> tuple[float, int]:
        """The seconds that connecting and a query take, and how many rows it gives."""
        began = time.perf_counter()
        with contextlib.closing(sqlite3.connect(self.place)) as database:
            rows = database.execute(sql).fetchall()
        return time.perf_counter() - began, len(rows)

    def rows(self, table: str) -> list[tuple[Any, ...]]:
        with contextlib.closing(
            sqlite3.connect(f"file:{self.place}?mode=ro", uri=True)
        ) as database:
            return database.execute(
                f"SELECT * FROM {table} ORDER BY start_time"
            ).fetchall()


class Postgres:
    kind = "PostgreSQL"

    def __init__(self, server: Server, name: str) -> None:
        self.server, self.name = server, name
        self.place = (
            f"postgres://gpuacct@{urllib.parse.quote(server.sockets, safe='')}/{name}"
        )

    def clear(self) -> None:
        if self.server.ask(
            "postgres", f"SELECT 1 FROM pg_database WHERE datname = '{self.name}'"
        ):
            self.server.ask("postgres", f"DROP DATABASE {self.name}")
        self.server.ask("postgres", f"CREATE DATABASE {self.name}")

    def execute(self, sql: str) -> None:
        self.server.ask(self.name, sql)

    def settle(self) -> None:
        """Does what autovacuum would have done over the years."""
        self.execute("VACUUM ANALYZE")
        self.execute("CHECKPOINT")

    def timed(self, sql: str) -> tuple[float, int]:
        """The seconds that connecting and a query take, and how many rows it gives."""
        began = time.perf_counter()
        rows = self.server.ask(self.name, sql).splitlines()
        return time.perf_counter() - began, len(rows)

    def size(self) -> int:
        """With the dead rows that collecting leaves, whose room later rows would take."""
        sql = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(self.server.ask(self.name, sql))


def copy_row(row: tuple[Any, ...]) -> bytes:
    parts = [struct.pack("!h", len(row))]
    for value in row:
        if value is None:
            parts.append(b"\xff\xff\xff\xff")
        elif isinstance(value, int):
            parts.append(struct.pack("!iq", 8, value))
        else:
            data = value if isinstance(value, bytes) else value.encode()
            parts += (struct.pack("!i", len(data)), data)
    return b"".join(parts)


def fill(file: Sqlite, remote: Postgres, history: History, jobs: int) -> None:
    """Adds jobs 1 to `jobs` to both, whose tables and indexes gpuacct has made."""
    commands = [
        remote.server.psql(remote.name, f"COPY {table} FROM STDIN (FORMAT binary)")
        for table in TABLES
    ]
    with contextlib.ExitStack() as stack:
        copies = [
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
            for command in commands
        ]
        database = stack.enter_context(contextlib.closing(sqlite3.connect(file.place)))
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000"
        )
        for first in range(1, jobs + 1, BATCH):
            both = [
                history.rows(job) for job in range(first, min(first + BATCH, jobs + 1))
            ]
            for table, copy, rows in zip(TABLES, copies, zip(*both)):
                assert copy.stdin
                copy.stdin.write(
                    (COPY_START if first == 1 else b"") + b"".join(map(copy_row, rows))
                )
                database.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})",
                    rows,
                )
        database.executescript("PRAGMA journal_mode = WAL")
    assert all(copy.returncode == 0 for copy in copies)
    remote.settle()
