//! Forged variables, names and cgroups. They must not change which job is charged, hide a process, or
//! make the sampler open other files.

use std::fs::{self, OpenOptions, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use nix::sys::stat::Mode;

use super::fake_proc::*;
use super::processes::*;
use crate::node::{Node, job_cgroup};
use crate::support::*;

fn step_0(job: u32) -> String {
    format!("{}/step_0/user/task_0", job_cgroup(job))
}

#[test]
fn forged_variables_change_neither_job_nor_step() {
    let node = node_with_fake_proc(0);
    node.configure("reports.dir = \"reports\"\nreports.formats = [\"text\"]");
    let environment =
        "SLURM_JOB_ID=2 SLURM_STEP_ID=7 SLURM_PROCID=3 SLURM_ARRAY_JOB_ID=2 SLURM_ARRAY_TASK_ID=4";
    FakeProcess { environment, ..PROCESS }.write(&node);
    list_in(&node, &step_0(50), [100]);
    node.hook("prolog", 2, "").env("SLURM_JOB_UID", "61002").env("SLURM_JOB_USER", "bob").out();
    node.prolog(50, "");
    node.run_for(50, 0.0);
    assert_eq!(ranks(&node.epilog(50)), ["0 3"]);
    let file = fs::read_dir(node.path("reports")).unwrap().next().unwrap().unwrap();
    let report = fs::read_to_string(file.path()).unwrap();
    assert!(report.contains("Job 50") && !report.contains("2_4"), "{report}");
    let victim = node.epilog(2);
    assert_eq!((victim["job_id"].as_str(), ranks(&victim).len(), node.attempts(2).len()), (Some("2"), 0, 1));
    assert_has(&node.gpuacct(&["report", "2_4"]).complaint(), "2_4");
}

#[test]
fn no_name_puts_a_shared_gpu_s_energy_on_the_neighbour() {
    for name in ["slurmstepd", "srun"] {
        let node = node_with_fake_proc(1);
        FakeProcess { name, ..PROCESS }.write(&node);
        node.write("proc/100/status", "Uid:\t0\t0\t0\t0\n");
        FakeProcess { pid: 200, ..PROCESS }.write(&node);
        [(1, 100), (2, 200)].into_iter().for_each(|(job, pid)| list_in(&node, &step_0(job), [pid]));
        node.gpu(0, &format!("util 100\nprocess 100 {GIB} 75\nprocess 200 {GIB} 25"));
        node.prolog(1, "0");
        node.prolog(2, "0");
        node.run_for(1, 0.0);
        node.spend(0, 1000);
        node.report(1);
        let jobs = [1, 2].map(|job| node.epilog(job));
        assert_eq!(
            jobs.each_ref().map(|job| figure(job, "gpu_energy_joules", "total")),
            [750.0, 250.0],
            "{name}"
        );
        assert_eq!(ranks(&jobs[0]), ["0 null GPU-0"]);
    }
}

#[test]
fn only_slurm_s_own_daemon_is_left_out_of_a_job_s_cpu_time() {
    let node = node_with_fake_proc(0);
    // The daemon; a user's orphan that runs a set-uid program; the script; and a child of that.
    for (pid, parent, name, uids, cpu_ticks) in [
        (100, 1, "slurmstepd", "0\t0", 100),
        (101, 1, "slurmstepd", "61002\t0", 200),
        (102, 100, "bash", "0\t0", 400),
        (103, 102, "slurmstepd", "0\t0", 800),
    ] {
        FakeProcess { pid, parent, name, cpu_ticks, ..PROCESS }.write(&node);
        node.write(&format!("proc/{pid}/status"), format!("Name:\t{name}\nUid:\t{uids}\t0\t0\n"));
    }
    list_in(&node, &step_0(1), 100..104);
    node.prolog(1, "");
    assert_eq!(figure(&node.epilog(1), "cpu_seconds", "total"), 14.0);
}

#[test]
fn a_cgroup_that_a_user_could_have_made_is_no_job_s() {
    let open_to_all = ["open.slice", "kube", "freezer/slurm/uid_61002"];
    for forged in [
        format!("{}/slurmstepd.scope/job_2", step_0(1)),
        "user.slice/user-1.slice/slurmstepd.scope/job_2".to_owned(),
        "open.slice/slurmstepd.scope/job_2".to_owned(),
        "kube/system.slice/slurmstepd.scope/job_2".to_owned(),
        "freezer/slurm/uid_61002/job_2".to_owned(),
        "../outside/slurmstepd.scope/job_2".to_owned(),
    ] {
        let node = node_with_fake_proc(1);
        for dir in open_to_all.map(|dir| node.path(&format!("cgroup/{dir}"))) {
            fs::create_dir_all(&dir).unwrap();
            fs::set_permissions(dir, Permissions::from_mode(0o777)).unwrap();
        }
        FakeProcess { environment: "SLURM_JOB_ID=2 SLURM_PROCID=0", ..PROCESS }.write(&node);
        let line = forged
            .strip_prefix("freezer/")
            .map_or(format!("0::/{forged}"), |path| format!("6:freezer:/{path}"));
        node.write("proc/100/cgroup", format!("{line}/step_0\n"));
        list_in(&node, &format!("{forged}/step_0"), [100]);
        node.write(&format!("cgroup/{forged}/cpu.stat"), "usage_usec 5000000\n");
        node.gpu(0, &format!("process 100 {GIB}"));
        node.hook("prolog", 2, "0").env("SLURM_JOB_UID", "61002").out();
        node.run_for(2, 0.0);
        let victim = node.epilog(2);
        assert_eq!((ranks(&victim).len(), victim["metrics"].get("cpu_seconds")), (0, None), "{forged}");
    }
}

#[test]
fn a_gpu_process_cannot_hide_in_deep_cgroups() {
    let node = node_with_fake_proc(1);
    let deep = format!("{}{}", step_0(1), "/below".repeat(20));
    PROCESS.write(&node);
    node.write("proc/100/cgroup", format!("0::/{deep}\n"));
    list_in(&node, &deep, [100]);
    node.gpu(0, &format!("process 100 {GIB}"));
    node.prolog(1, "0");
    node.run_for(1, 0.0);
    assert_eq!(ranks(&node.epilog(1)), ["command null GPU-0"]);
}

#[test]
fn no_link_or_variable_makes_the_sampler_open_a_path() {
    let node = node_with_fake_proc(0);
    let trap = node.path("trap/cgroup.procs");
    fs::create_dir(node.path("trap")).unwrap();
    nix::unistd::mkfifo(&trap, Mode::S_IRWXU).unwrap();
    let names =
        ["SLURM_JOB_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "SLURM_CONF", "GPUACCT_CONFIG"];
    let environment =
        names.map(|name| format!("{name}={} ", trap.display())).concat() + "OMPI_COMM_WORLD_RANK=0";
    FakeProcess { environment: &environment, name: "../../trap", ..PROCESS }.write(&node);
    list_in(&node, &step_0(1), [100]);
    for link in [format!("{}/link", step_0(1)), format!("{}/step_1", job_cgroup(1))] {
        symlink(node.path("trap"), node.path(&format!("cgroup/{link}"))).unwrap();
    }
    node.prolog(1, "");
    node.run_for(1, 0.0);
    // Whoever had opened the FIFO would still be waiting, and this would succeed.
    let writer = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(&trap);
    assert_eq!(writer.unwrap_err().raw_os_error(), Some(libc::ENXIO));
    let job = node.epilog(1);
    assert!(ranks(&job).len() == 1 && !ranks(&job)[0].contains('/'), "{job:#}");
}

/// Returns the bytes of all files below a directory, and of any zstd frames in them, decompressed.
fn contents_below(dir: &Path) -> Vec<u8> {
    const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    let mut all = Vec::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let bytes = if path.is_dir() { contents_below(&path) } else { fs::read(path).unwrap_or_default() };
        for start in (0..bytes.len()).filter(|start| bytes[*start..].starts_with(&ZSTD_MAGIC)) {
            let _ = zstd::stream::copy_decode(&bytes[start..], &mut all);
        }
        all.extend(bytes);
    }
    all
}

/// Returns every text and blob in a database, unpacked, however SQLite has spread it over pages.
fn cells_of(database: &Path) -> Vec<u8> {
    let database = rusqlite::Connection::open(database).unwrap();
    let mut tables = database.prepare("SELECT name FROM sqlite_schema WHERE type = 'table'").unwrap();
    let mut all = Vec::new();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        let mut select = database.prepare(&format!("SELECT * FROM {}", table.unwrap())).unwrap();
        let (columns, mut rows) = (select.column_count(), select.query([]).unwrap());
        while let Some(row) = rows.next().unwrap() {
            for bytes in (0..columns).filter_map(|column| row.get_ref_unwrap(column).as_bytes().ok()) {
                all.extend(zstd::decode_all(bytes).unwrap_or(bytes.to_vec()));
            }
        }
    }
    all
}

#[test]
fn command_lines_and_environments_are_kept_nowhere() {
    const SECRET: &str = "hunter2SECRET";
    const NAME: &str = "a-name-that-is-kept";
    let node = Node::with_gpus(1);
    node.configure(
        "prometheus.textfile_dir = \"out/prom\"\nprometheus.ranks = true\nreports.dir = \"out/reports\"\ncluster.deliver_to = \"out/spool\"",
    );
    fs::create_dir_all(node.path("out/spool")).unwrap();
    node.hook("prolog", 1, "0").env("SLURM_JOB_COMMENT", SECRET).env("TOKEN", SECRET).out();
    let secrets = [
        "TOKEN",
        "SLURM_JWT",
        "OMPI_MCA_key",
        "PMIX_SECRET",
        "TORCHELASTIC_RUN_ID",
        "GPUACCT_KEY",
        "RANK_KEY",
    ];
    let mut environment = secrets.map(|name| (name, SECRET)).to_vec();
    environment.extend([("SLURM_PROCID", "0"), ("SLURM_JOB_NAME", NAME)]);
    let task = node.task(&step_0(1), &environment, &format!("sleep 600; : --password={SECRET}"));
    node.gpu(0, &format!("process {} {GIB} 50", task.pid()));
    eventually("the rank", || (ranks(&node.report(1)) == ["0 0 GPU-0"]).then_some(()));
    node.epilog(1);

    let mut places = vec![
        ("store", cells_of(&node.path("state/store.db"))),
        ("archive", cells_of(&node.path("state/archive.db"))),
    ];
    for format in ["text", "json", "csv", "html"] {
        places.push((format, node.gpuacct(&["report", "1", "--full", "--format", format]).out().into()));
    }
    places.push(("files", contents_below(&node.path("out"))));
    // The job's name shows that the search can see into each place.
    places.iter().for_each(|(place, bytes)| assert!(text(bytes).contains(NAME), "no name in the {place}"));
    places.extend([
        ("samples", node.gpuacct(&["samples", "1"]).out().into()),
        ("syslog", node.syslog().into()),
        ("state directory", contents_below(&node.path("state"))),
        ("runtime directory", contents_below(&node.path("run"))),
    ]);
    places
        .iter()
        .for_each(|(place, bytes)| assert!(!text(bytes).contains(SECRET), "the secret is in the {place}"));
}
