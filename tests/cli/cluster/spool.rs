//! The spool with SQLite: the common suite, and what only files can suffer.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use serde_json::json;
use tempfile::TempDir;

use super::site::Site;
use super::site::records::{HOUR, With, record, spool};
use super::site::sums::Inspected;
use crate::node::Node;
use crate::support::{Run, assert_has, eventually, figure, items, on_terminal, text};

fn site() -> (TempDir, Site) {
    let shared = tempfile::tempdir().unwrap();
    fs::create_dir(shared.path().join("spool")).unwrap();
    let setting = format!("cluster.deliver_to = {:?}", shared.path().join("spool"));
    let site = Site::new(&setting, &setting);
    (shared, site)
}

crate::cluster_suite!(site());
crate::sums_suite!(inspect);

fn inspect(test: fn(&Inspected)) {
    let (_shared, site) = &site();
    let sql = |statements: &str| {
        let archive = rusqlite::Connection::open(site.login.path("state/archive.db")).unwrap();
        let (earlier, last) = statements.rsplit_once(';').unwrap_or(("", statements));
        archive.execute_batch(earlier).unwrap();
        let line =
            |row: &rusqlite::Row| Ok(row.get(0).or(row.get::<_, i64>(0).map(|it| it.to_string()))? + "\n");
        archive.prepare(last).unwrap().query_map([], line).unwrap().map(Result::unwrap).collect()
    };
    let lock = || {
        let file = fs::File::open(site.login.path("state/archive.sums.lock")).unwrap();
        file.lock().unwrap();
        Box::new(Lock(file)) as _
    };
    test(&Inspected { site, sql: &sql, lock: &lock });
}

/// Closing the file would not do: a child that another test is starting may have it open too.
struct Lock(fs::File);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.unlock().unwrap();
    }
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn move_to(file: &Path, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    fs::rename(file, folder.join(file.file_name().unwrap())).unwrap();
}

#[test]
fn records_wait_for_a_spool_that_is_away_and_arrive_once() {
    let (shared, site) = site();
    let [spool, away] = ["spool", "away"].map(|name| shared.path().join(name));
    fs::rename(&spool, &away).unwrap();
    let node = &site.nodes[0];
    node.configure("retention.samples = \"0s\"\nretention.node_records = \"0s\"");
    for job in 1..=3 {
        node.prolog(job, "0");
        node.spend(0, 10 * u64::from(job));
        node.hook("epilog", job, "0").out();
    }
    eventually("the complaint", || {
        node.read("state/gpuacct.log").contains("cannot deliver to").then_some(())
    });
    assert!(!spool.exists());
    assert_has(&site.login.gpuacct(&["collect"]).complaint(), "cannot read the spool");
    kill(node.sampler_pid().unwrap(), Signal::SIGKILL).unwrap();

    fs::rename(&away, &spool).unwrap();
    for job in 1..=3 {
        assert_eq!(figure(&site.collected(job, |_| true), "gpu_energy_joules", "total"), 10.0);
    }
    node.wait_for_sampler_to_exit();
    assert_eq!(files(&spool.join("finished")).len(), 3);
    assert_eq!(node.gpuacct(&["list", "-an"]).out(), "");
}

#[test]
fn a_node_keeps_one_file_of_running_jobs() {
    let (shared, site) = site();
    let (node, running) = (&site.nodes[0], shared.path().join("spool/running"));
    node.configure("cluster.provisional_every = \"100ms\"");
    (1..=3).for_each(|job| node.prolog(job, "0"));
    site.collected(3, |_| true);
    assert!(
        files(&running)
            .iter()
            .all(|file| file.ends_with("lab,n1.json.zst") || file.extension().unwrap() == "tmp")
    );
    (1..=3).for_each(|job| drop(node.epilog(job)));
    node.wait_for_sampler_to_exit();
    assert_eq!(files(&running), [""; 0].map(PathBuf::from));
}

#[test]
fn a_delivered_job_is_said_to_be_uncollected() {
    let (_shared, site) = site();
    site.run_job(8, &[]);
    assert_has(&site.login.gpuacct(&["8"]).complaint(), "delivered but not yet collected");
}

#[test]
fn a_damaged_record_is_set_aside_and_named() {
    let (shared, site) = site();
    site.run_job(8, &[]);
    let damaged = files(&shared.path().join("spool/finished")).remove(0);
    let half = fs::read(&damaged).unwrap()[..40].to_vec();
    fs::write(&damaged, &half).unwrap();
    let output = site.login.gpuacct(&["collect"]).exits(0);
    assert_has(&text(&output.stderr), damaged.to_str().unwrap());
    assert_has(
        &text(&output.stdout),
        "Collected 1 finished record and 0 running; sacct knew 0 jobs; 1 damaged file set aside",
    );
    assert_eq!(fs::read(&files(&shared.path().join("spool/damaged"))[0]).unwrap(), half);
    assert_eq!(items(&site.login.report(8)["nodes"]).len(), 1);
}

#[test]
fn a_file_of_running_jobs_is_read_again_only_once_it_has_changed() {
    let node = Node::with_gpus(0);
    node.configure("cluster.slurm_bin_dir = \"slurm\"");
    for hours in [1, 2] {
        let so_far =
            record(1, "n1", (0.0, hours.into()), []).with(json!({"status": "running", "revision": hours}));
        spool(&node, "running/lab,n1", &[so_far]);
        assert_has(&node.gpuacct(&["collect"]).out(), "and 1 running");
        assert_has(&node.gpuacct(&["collect"]).out(), "and 0 running");
        assert_eq!(node.report(1)["elapsed_seconds"], HOUR * f64::from(hours));
    }
}

#[test]
fn links_and_pipes_in_the_spool_are_neither_read_nor_pruned_through() {
    let node = Node::with_gpus(0);
    node.configure("cluster.slurm_bin_dir = \"slurm\"\nretention.spool = \"0s\"");
    spool(&node, "elsewhere/0000/1", &[record(1, "n1", (0.0, 1.0), [])]);
    spool(&node, "finished/2026-03-10/0000/2", &[record(2, "n1", (0.0, 1.0), [])]);
    let path = |relative| node.path("spool").join(relative);
    symlink(path("elsewhere"), path("finished/2026-03-09")).unwrap();
    symlink(path("elsewhere/0000/1.json.zst"), path("finished/2026-03-10/0000/1.json.zst")).unwrap();
    nix::unistd::mkfifo(&path("finished/2026-03-10/0000/3.json.zst"), Mode::S_IRWXU).unwrap();
    assert_has(&node.gpuacct(&["collect"]).out(), "Collected 1 finished record ");
    node.gpuacct(&["prune"]).out();
    assert!(path("elsewhere/0000/1.json.zst").exists() && !path("finished/2026-03-10").exists());
}

#[test]
fn prune_stays_behind_the_slowest_collector_and_a_new_one_rebuilds() {
    let (shared, site) = site();
    let spool = shared.path().join("spool");
    (1..=2).for_each(|job| site.run_job(job, &[]));
    for file in files(&spool.join("finished"))
        .iter()
        .filter(|file| file.file_name().unwrap().as_encoded_bytes()[0] == b'1')
    {
        move_to(file, &spool.join("finished/2020-01-01/0000"));
    }
    // A folder that old is behind the first collector's watermark.
    assert_has(&site.collect(), "Collected 2 finished records");
    let second = Node::with_gpus(0);
    second.configure(&format!("cluster.deliver_to = {spool:?}\ncluster.collector_name = \"second\""));
    fs::write(spool.join("collectors/second"), "2019-06-01T00:00:00Z\n").unwrap();
    let pruned = site.login.gpuacct(&["prune"]).out();
    assert_has(&pruned, "Spool: removed 0 records");
    assert_has(
        &pruned,
        "kept 2 records old enough to go, because a collector has only come as far as 2019-06-01",
    );

    assert_has(&second.gpuacct(&["collect"]).out(), "Collected 4 finished records");
    assert_eq!(second.report(2), site.login.report(2));
    assert_has(&site.login.gpuacct(&["prune"]).out(), "Spool: removed 2 records");
    assert_eq!(files(&spool.join("finished")).len(), 2);

    move_to(&files(&spool.join("finished"))[0], &spool.join("finished/2020-01-01/0000"));
    fs::remove_dir_all(spool.join("collectors")).unwrap();
    assert_has(&site.login.gpuacct(&["prune"]).out(), "kept 1 record old enough to go, because no collector");
}

#[test]
fn a_watching_collector_outlasts_its_spools_absence() {
    let (shared, site) = site();
    let [spool, away] = ["spool", "away"].map(|name| shared.path().join(name));
    fs::rename(&spool, &away).unwrap();
    let log = fs::File::create(site.login.path("watch.log")).unwrap();
    let mut watch = site.login.gpuacct(&["collect", "--watch", "--interval", "50ms"]);
    let mut watch = watch.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    eventually("the complaint", || {
        site.login.read("watch.log").contains("cannot read the spool").then_some(())
    });
    fs::rename(&away, &spool).unwrap();
    site.run_job(8, &[]);
    eventually("the job", || {
        text(&site.login.gpuacct(&["8"]).output().ok()?.stdout).contains("2 of 2 nodes").then_some(())
    });
    watch.kill().unwrap();
    watch.wait().unwrap();
}

#[test]
fn a_password_in_the_configuration_is_refused() {
    let node = Node::with_gpus(0);
    node.configure("cluster.archive = \"postgres://me:secret@%2Fnowhere/gpuacct\"");
    assert_has(&node.gpuacct(&["list"]).complaint(), "cluster.password_file");
}

#[test]
fn a_backlog_has_a_progress_bar_on_a_terminal() {
    let (shared, site) = site();
    site.run_job(1, &[]);
    let finished = shared.path().join("spool/finished");
    let file = files(&finished).remove(0);
    for copy in 0..198 {
        fs::copy(&file, file.with_file_name(format!("{copy}{}", file.file_name().unwrap().display())))
            .unwrap();
    }
    let mut collect = site.login.gpuacct(&["collect"]);
    collect.env("TERM", "xterm");
    assert_has(&on_terminal(collect), " of 200 records, ");
}
