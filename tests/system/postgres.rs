//! PostgreSQL as the destination and the archive: the suite that SQLite passes, and its roles.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::server::Server;
use crate::site::Site;
use crate::site::records::{With, gpu, of_ben, record};
use crate::site::sums::Inspected;
use crate::support::{Run, assert_has, eventually, figure, frozen, text};

/// Nodes deliver with the insert-only role.
fn site() -> ((Server<'static>, TempDir), Site) {
    let scratch = tempfile::tempdir_in("/tmp").unwrap();
    std::fs::set_permissions(scratch.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let here = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command
    };
    let server = Server::start(&scratch.path().join("db"), Box::new(here), "");
    let deliver = format!("cluster.deliver_to = {:?}", server.url("gpuacct_node"));
    let site = Site::new(&deliver, &format!("{deliver}\ncluster.archive = {:?}", server.url("gpuacct")));
    server.apply("roles.sql");
    ((server, scratch), site)
}

crate::cluster_suite!(site());
crate::sums_suite!(inspect);

fn inspect(test: fn(&Inspected)) {
    let ((server, _scratch), site) = &site();
    let lock = || {
        let mut psql = server.psql("gpuacct").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(psql.stdin.as_ref().unwrap(), "SELECT pg_advisory_lock({SUMMING_LOCK});").unwrap();
        psql.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        Box::new(Lock(psql)) as _
    };
    test(&Inspected { site, sql: &|sql| server.sql(sql), lock: &lock });
}

const SUMMING_LOCK: i64 = 0x67_7075_6163_6375;

/// A psql that holds the lock.
struct Lock(Child);

impl Drop for Lock {
    fn drop(&mut self) {
        writeln!(self.0.stdin.take().unwrap(), "SELECT pg_advisory_unlock_all();").unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn nodes_can_only_add_and_readers_see_only_their_own() {
    let ((server, _scratch), site) = &site();
    site.run_job(1, &[]);
    site.run_job(2, &[("SLURM_JOB_USER", "bob"), ("SLURM_JOB_UID", "61002")]);
    let as_node = |sql| server.psql("gpuacct").args(["-U", "gpuacct_node", "-c", sql]).output().unwrap();
    for sql in [
        "SELECT * FROM records",
        "DELETE FROM records",
        "UPDATE records SET uid = 1",
        "SELECT * FROM deliveries",
    ] {
        assert_has(&text(&as_node(sql).stderr), "permission denied");
    }
    let run = server.sql("SELECT min(run_id) FROM records");
    let forged = format!(
        "INSERT INTO deliveries VALUES ('{}', 9000000000000, 'complete', 'hooks', 'lab', '1', NULL, NULL, NULL, 'n1', 0, 'x', 0, 0, 1, '')",
        run.trim()
    );
    assert!(server.psql("gpuacct").args(["-U", "gpuacct_node", "-c", &forged]).status().unwrap().success());
    assert_eq!(site.login.report(1)["status"], "complete");

    server.apply("own-jobs-only.sql");
    server.sql(
        "CREATE ROLE bob LOGIN IN ROLE gpuacct_reader; CREATE ROLE helpdesk LOGIN IN ROLE gpuacct_staff",
    );
    site.run_job(3, &[("SLURM_JOB_USER", "bob"), ("SLURM_JOB_UID", "61002")]);
    site.collect();
    for (role, visible) in [("bob", "2\n3\n"), ("helpdesk", "1\n2\n3\n")] {
        site.login.configure(&format!("cluster.archive = {:?}", server.url(role)));
        assert_eq!(site.login.gpuacct(&["list", "-anP", "-o", "jobid"]).out(), visible);
    }
}

#[test]
fn records_wait_for_a_server_that_is_down_or_hangs_and_arrive_once() {
    let ((server, _scratch), site) = &site();
    let node = &site.nodes[0];
    node.configure("hook_deadline = \"10s\"");
    let run_job = |job: u32| {
        node.prolog(job, "0");
        node.spend(0, 10 * u64::from(job));
        assert!(!text(&node.hook("epilog", job, "0").exits(0).stderr).contains("gave up"));
    };
    let postmaster = std::fs::read_to_string(server.dir.join("data/postmaster.pid")).unwrap();
    let postmaster = Pid::from_raw(postmaster.lines().next().unwrap().parse().unwrap());
    kill(postmaster, Signal::SIGSTOP).unwrap();
    let while_hung = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (1..=2).for_each(run_job)));
    kill(postmaster, Signal::SIGCONT).unwrap();
    while_hung.unwrap();
    server.stop();
    run_job(3);
    eventually("the complaint", || {
        node.read("state/gpuacct.log").contains("cannot deliver to postgres://").then_some(())
    });
    assert_has(&site.login.gpuacct(&["1"]).complaint(), "postgres://");

    server.resume();
    for job in 1..=3 {
        assert_eq!(figure(&site.collected(job, |_| true), "gpu_energy_joules", "total"), 10.0);
    }
    assert_eq!(server.sql("SELECT count(*) FROM records"), "3\n");
}

#[test]
fn tables_of_a_newer_release_are_refused() {
    let ((server, _scratch), site) = &site();
    server.sql("INSERT INTO schema_version VALUES (9)");
    for command in ["collect", "list"] {
        assert_has(&site.login.gpuacct(&[command]).complaint(), "format version 9 is from a newer gpuacct");
    }
}

/// The first release's nodes and readers refuse any version but 1.
#[test]
fn the_tables_of_acts_leave_the_version_alone_and_are_as_private_as_records() {
    let ((server, _scratch), site) = &site();
    server.apply("own-jobs-only.sql");
    server.sql("CREATE ROLE ann LOGIN IN ROLE gpuacct_reader; CREATE ROLE ben LOGIN IN ROLE gpuacct_reader");
    site.plant(&[record(1, "n1", (0.0, 1.0), [])]);
    server.sql("DROP TABLE acts, digests");
    assert_eq!(site.login.report(1)["job_id"], "1");

    site.collect();
    assert_eq!(server.sql("SELECT version FROM schema_version"), "1\n");
    server.sql("INSERT INTO acts SELECT cluster, job_id, start_time, 'warn', 0, 'done', 0, '' FROM records");
    let ask = |role, sql| {
        let output = server.psql("gpuacct").args(["-U", role, "-c", sql]).output().unwrap();
        text(&[output.stdout, output.stderr].concat())
    };
    assert_eq!(["ann", "ben"].map(|role| ask(role, "SELECT count(*) FROM acts")), ["1\n", "0\n"]);
    assert_has(&ask("gpuacct_node", "SELECT count(*) FROM acts"), "permission denied");
    assert_has(&ask("ann", "DELETE FROM acts"), "permission denied");
}

#[test]
fn sums_are_as_private_as_records_and_follow_what_nodes_deliver() {
    let ((server, _scratch), site) = &site();
    server.sql("CREATE ROLE ann LOGIN IN ROLE gpuacct_reader; CREATE ROLE stranger LOGIN");
    let job = |id| record(id, "n1", (0.0, 1.0), [gpu("n1", 0)]);
    site.plant(&[job(1), job(2).with(of_ben())]);
    site.run_job(3, &[]);
    let ask = |role, table| {
        let sql = format!("SELECT DISTINCT job_id FROM {table} ORDER BY 1");
        let output = server.psql("gpuacct").args(["-U", role, "-c", &sql]).output().unwrap();
        text(&[output.stdout, output.stderr].concat())
    };
    site.login.configure(&format!("cluster.archive = {:?}", server.url("ann")));
    let jobs =
        || site.login.gpuacct(&["usage", "-a", "--no-sacct", "--format=json"]).json()["total"]["jobs"].take();
    assert_eq!([ask("ann", "sums"), ask("ann", "unsummed")], ["1\n2\n", "3\n"]);
    assert_eq!(jobs(), 3);
    for (role, table) in [("stranger", "sums"), ("stranger", "unsummed"), ("gpuacct_node", "sums")] {
        assert_has(&ask(role, table), "permission denied");
    }
    server.apply("own-jobs-only.sql");
    assert_eq!([ask("ann", "sums"), ask("ann", "unsummed")], ["1\n", ""]);
    assert_eq!(jobs(), 1);
}

#[test]
fn a_user_who_has_been_granted_too_much_still_cannot_add_a_record() {
    let ((server, _scratch), _site) = &site();
    server.sql("CREATE ROLE mallory LOGIN; GRANT INSERT ON deliveries TO PUBLIC; CREATE ROLE n1 LOGIN IN ROLE gpuacct_node");
    let sql = "INSERT INTO deliveries VALUES ('r', 1, 'complete', 'hooks', 'lab', '1', NULL, NULL, NULL, 'n1', 0, 'alice', 0, 0, 1, '')";
    let insert_as = |role| server.psql("gpuacct").args(["-U", role, "-c", sql]).output().unwrap();
    assert_has(&text(&insert_as("mallory").stderr), "mallory may not deliver records");
    assert_eq!(server.sql("SELECT count(*) FROM records"), "0\n");
    assert!(insert_as("n1").status.success());
}

#[test]
fn a_record_that_is_newer_or_anothers_is_named_and_only_the_newer_outlasts_pruning() {
    let ((server, _scratch), site) = &site();
    site.plant(&[1, 2, 3].map(|job| record(job, "n1", (0.0, 1.0), [])));
    server.sql("UPDATE records SET version = 2 WHERE job_id = '1'; UPDATE records SET job_id = '4' WHERE job_id = '2'");
    assert_has(
        &site.login.gpuacct(&["1"]).complaint(),
        "job 1 on n1: format version 2 is from a newer gpuacct",
    );
    assert_has(&site.login.gpuacct(&["4"]).complaint(), "it is that of job 2");
    site.login.configure("retention.archive = \"0s\"");
    site.login.gpuacct(&["prune"]).out();
    assert_eq!(server.sql("SELECT job_id FROM records"), "1\n");
}

#[test]
fn every_released_format_opens_whole() {
    let load = |((server, _), site): &((Server, TempDir), Site), dump: &std::path::Path| {
        server.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION gpuacct");
        server.psql("gpuacct").args(["-U", "gpuacct"]).stdin(std::fs::File::open(dump).unwrap()).out();
        let usage = || site.login.gpuacct(&["usage", "-a", "--no-sacct", "--format=csv"]).out();
        let unmigrated = usage();
        site.collect();
        assert_eq!((server.sql("SELECT job_id FROM sums"), usage()), ("7\n".to_owned(), unmigrated));
    };
    if let Some(fixture) = std::env::var_os("GPUACCT_FREEZE").map(std::path::PathBuf::from) {
        let ((server, _scratch), site) = &site();
        site.login.configure(&format!("cluster.deliver_to = {:?}", site.login.path("spool")));
        Command::new("cp").arg("-r").args([fixture.join("spool"), site.login.path("spool")]).out();
        site.collect();
        std::fs::write(fixture.join("postgres.sql"), server.dump()).unwrap();
    }
    for fixture in frozen::versions() {
        let restored = site();
        load(&restored, &fixture.join("postgres.sql"));
        let report = restored.1.login.gpuacct(&["7", "--full", "--format", "json"]).json();
        frozen::assert_keeps(&frozen::report(&fixture, 7), &report, &fixture.display().to_string());
    }
}
