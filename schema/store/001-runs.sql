-- The node's private store. Times that end in _ms count from the run's start,
-- on a clock that never steps.

CREATE TABLE runs (
    id       TEXT PRIMARY KEY,
    job_id   TEXT NOT NULL,
    -- 1 for a run between hooks, which a new sampler takes up; 0 for `gpuacct run`.
    hooked   INTEGER NOT NULL,
    -- Unix seconds of the latest write; retention counts from here.
    touched  INTEGER NOT NULL,
    -- Later frames are not the run's own. NULL while the run is open.
    end_ms   INTEGER
) STRICT;
CREATE INDEX runs_by_job ON runs (job_id);
CREATE INDEX runs_by_age ON runs (touched);
CREATE INDEX open_runs ON runs (hooked) WHERE end_ms IS NULL;

-- Apart from `runs`, so that finding and pruning runs reads short rows.
CREATE TABLE headers (
    run      TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    -- zstd-compressed JSON: the job, its GPUs with their snapshots and events, and its ranks.
    header   BLOB NOT NULL,
    -- JSON: what the sampler needs to carry on after a restart.
    plan     TEXT NOT NULL
) STRICT;

-- Raw readings. Short chunks are staged every few seconds, then sealed into one.
CREATE TABLE chunks (
    -- Ascends with time within a run.
    seq      INTEGER PRIMARY KEY,
    run      TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
    sealed   INTEGER NOT NULL,
    frames   BLOB NOT NULL
) STRICT;
CREATE INDEX chunks_by_run ON chunks (run, sealed);

-- The fold over exactly the run's sealed chunks, as zstd-compressed JSON.
CREATE TABLE checkpoints (
    run      TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    summary  BLOB NOT NULL
) STRICT;

-- Finished records that are not yet known to be in the archive.
CREATE TABLE outbox (
    run      TEXT PRIMARY KEY,
    record   BLOB NOT NULL
) STRICT;

-- Finished records that are not yet known to be in the cluster's spool or database.
CREATE TABLE outbound (
    seq      INTEGER PRIMARY KEY,
    run      TEXT NOT NULL UNIQUE,
    record   BLOB NOT NULL
) STRICT;
