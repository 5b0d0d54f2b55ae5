-- The archive in SQLite. ../postgres has the same tables.

-- One row for each run: one attempt of one job on one node. The columns repeat
-- what queries select on; `record` is the whole of it. Times are Unix milliseconds.
CREATE TABLE records (
    run_id         TEXT PRIMARY KEY,
    revision       INTEGER NOT NULL,
    status         TEXT NOT NULL,
    origin         TEXT NOT NULL,
    cluster        TEXT NOT NULL,
    job_id         TEXT NOT NULL,
    array_job_id   TEXT,
    array_task_id  INTEGER,
    het_job_id     TEXT,
    node           TEXT NOT NULL,
    uid            INTEGER,
    user_name      TEXT,
    start_time     INTEGER NOT NULL,
    end_time       INTEGER NOT NULL,
    -- When the job became eligible to run, once sacct has said so; until then, start_time.
    queued_time    INTEGER NOT NULL,
    -- 1 once sacct has had its last word on the job.
    is_accounted   INTEGER NOT NULL,
    -- 1 once the job's owner has been told all that the site tells.
    is_announced   INTEGER NOT NULL,
    version        INTEGER NOT NULL,
    -- zstd-compressed JSON, as in record.schema.json.
    record         BLOB NOT NULL
) STRICT;

CREATE INDEX records_by_job ON records (job_id);
CREATE INDEX records_by_array ON records (array_job_id, array_task_id) WHERE array_job_id IS NOT NULL;
CREATE INDEX records_by_het_job ON records (het_job_id) WHERE het_job_id IS NOT NULL;
CREATE INDEX records_by_uid ON records (uid, end_time);
CREATE INDEX records_by_user ON records (user_name, end_time);
CREATE INDEX records_by_end ON records (end_time);
-- The longest of these bounds how far past a period its jobs can have ended.
CREATE INDEX records_by_length ON records ((end_time - queued_time));
CREATE INDEX running_records ON records (queued_time, uid, user_name) WHERE status = 'running';
CREATE INDEX unaccounted_records ON records (cluster, job_id) WHERE is_accounted = 0 AND origin = 'hooks';
CREATE INDEX unannounced_records ON records (cluster, job_id) WHERE is_announced = 0 AND origin = 'hooks';

-- What sacct said of each attempt.
CREATE TABLE accounting (
    cluster        TEXT NOT NULL,
    job_id         TEXT NOT NULL,
    start_time     INTEGER NOT NULL,
    user_name      TEXT,
    submit_time    INTEGER,
    -- A JSON object of sacct's own field names and texts.
    facts          TEXT NOT NULL,
    PRIMARY KEY (job_id, cluster, start_time)
) STRICT;

-- Each way in which an attempt's report has been brought to its owner, so that none is used twice.
CREATE TABLE announcements (
    cluster        TEXT NOT NULL,
    job_id         TEXT NOT NULL,
    start_time     INTEGER NOT NULL,
    channel        TEXT NOT NULL,
    PRIMARY KEY (job_id, cluster, start_time, channel)
) STRICT;

-- The spool's files that have been read, in the folders that are still being rescanned.
-- Those of running jobs have a folder_time of -1.
CREATE TABLE collected (
    spool          TEXT NOT NULL,
    folder_time    INTEGER NOT NULL,
    file           TEXT NOT NULL,
    -- Of a finished record's file, its folder's time; of running jobs', when it was written.
    stamp          INTEGER NOT NULL,
    PRIMARY KEY (spool, folder_time, file)
) STRICT, WITHOUT ROWID;

-- How far collecting and pruning have come.
CREATE TABLE marks (
    name           TEXT PRIMARY KEY,
    value          INTEGER NOT NULL
) STRICT;

-- Records are added by inserting into this view, which shows nothing. A higher revision
-- replaces a provisional record or an imported log of the same job and owner; any other
-- record is final.
CREATE VIEW deliveries AS
SELECT run_id, revision, status, origin, cluster, job_id, array_job_id, array_task_id, het_job_id,
       node, uid, user_name, start_time, end_time, version, record
FROM records WHERE FALSE;

CREATE TRIGGER deliver INSTEAD OF INSERT ON deliveries BEGIN
    INSERT INTO records VALUES (
        NEW.run_id, NEW.revision, NEW.status, NEW.origin, NEW.cluster, NEW.job_id, NEW.array_job_id,
        NEW.array_task_id, NEW.het_job_id, NEW.node, NEW.uid, NEW.user_name, NEW.start_time,
        NEW.end_time, NEW.start_time, 0, 0, NEW.version, NEW.record)
    ON CONFLICT (run_id) DO UPDATE SET
        revision = excluded.revision, status = excluded.status, end_time = excluded.end_time,
        array_job_id = coalesce(records.array_job_id, excluded.array_job_id),
        array_task_id = coalesce(records.array_task_id, excluded.array_task_id),
        version = excluded.version, record = excluded.record, is_accounted = 0, is_announced = 0
    WHERE excluded.revision > records.revision
        AND (records.status = 'running' OR records.origin = 'import')
        AND excluded.cluster = records.cluster AND excluded.job_id = records.job_id
        AND excluded.uid IS NOT DISTINCT FROM records.uid;
END;
