//! One job in every format, and the record behind them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::node::{Node, Task, job_cgroup};
use crate::support::{GIB, Run, assert_has, csv_rows, eventually, figure, items};

const HOSTILE_NAME: &str = "=cmd|\"x\",\u{1b}[31m\nnext";

/// Job 1 has a rank on GPU 0, and leaves GPU 1 alone.
fn start(node: &Node) -> Task {
    node.gpu(0, &format!("util 90\npower 300000\nmemory_used {}\nfield 3 0", 2 * GIB));
    node.hook("prolog", 1, "0,1")
        .env("SLURM_JOB_ACCOUNT", "physics")
        .env("SLURM_JOB_CPUS_PER_NODE", "4")
        .out();
    let cgroup = format!("{}/step_0/user/task_0", job_cgroup(1));
    let task =
        node.task(&cgroup, &[("SLURM_PROCID", "3"), ("SLURM_JOB_NAME", HOSTILE_NAME)], "exec sleep 600");
    node.gpu(0, &format!("process {} {GIB} 80\nxid 1 31", task.pid()));
    node.spend(0, 1250);
    node.spend(1, 250);
    node.run_for(1, 0.2);
    task
}

#[test]
fn csv_has_a_row_for_each_job_node_gpu_or_rank() {
    let node = Node::with_gpus(2);
    let _task = start(&node);
    node.epilog(1);
    let cells = |per, columns: &[&str]| -> Vec<String> {
        let rows = csv_rows(&node.gpuacct(&["report", "1", "--format", "csv", "--per", per]).out());
        rows.iter().map(|row| columns.iter().map(|name| &*row[*name]).collect::<Vec<_>>().join("|")).collect()
    };
    assert_eq!(
        cells(
            "job",
            &[
                "job_id",
                "account",
                "gpus",
                "gpu_energy_joules",
                "gpu_utilization_ratio",
                "gpu_sm_active_ratio"
            ]
        ),
        ["1|physics|2|1500|0.45|"]
    );
    assert_eq!(
        cells("node", &["node", "cpus", "gpu_power_watts_max", "gpu_energy_joules_source"]),
        ["n1|4|350|counter"]
    );
    assert_eq!(
        cells("gpu", &["uuid", "ranks", "gpu_energy_joules", "gpu_ecc_corrected_errors"]),
        ["GPU-0|3|1250|0", "GPU-1||250|"]
    );
    assert_eq!(
        cells("rank", &["launch", "rank", "gpus", "gpu_utilization_ratio", "gpu_memory_used_bytes_max"]),
        ["0|3|GPU-0|0.8|1073741824"]
    );
}

#[test]
fn a_jobs_name_stays_text() {
    let node = Node::with_gpus(2);
    node.configure("prometheus.labels = [\"job_name\"]");
    let _task = start(&node);
    assert_eq!(node.epilog(1)["name"], HOSTILE_NAME);
    let csv = node.gpuacct(&["1", "--format", "csv"]).out();
    assert_eq!(csv_rows(&csv)[0]["name"], "'=cmd|\"x\",\\u{1b}[31m\nnext");
    assert_has(
        &node.gpuacct(&["1", "--format", "prometheus"]).out(),
        r#"job_name="=cmd|\"x\",\\u{1b}[31m\nnext""#,
    );
    let parsable = node.gpuacct(&["list", "-anP", "-o", "jobname,jobid"]).out();
    assert_eq!(parsable, "=cmd\\x7c\"x\",\\u{1b}[31m\\nnext|1\n");
    assert!(!node.text_report(1).contains('\u{1b}'));
}

#[test]
fn unmeasured_idle_and_no_gpu_are_three_different_things() {
    let node = Node::with_gpus(2);
    node.configure("advice.min_runtime = \"0s\"");
    node.gpu(0, "util unset\npower unset\nenergy unset\nmemory_total unset\nprocesses error 3");
    let jobs = [(1, "0"), (2, "1"), (3, "")].map(|(job, gpus)| {
        node.prolog(job, gpus);
        node.run_for(job, 0.1);
        node.epilog(job)
    });
    let busy =
        |job: &Value| (items(&job["gpus"]).len(), job["metrics"]["gpu_utilization_ratio"]["mean"].as_f64());
    assert_eq!(jobs.each_ref().map(busy), [(1, None), (1, Some(0.0)), (0, None)]);
    assert_eq!(
        jobs.each_ref().map(crate::support::codes),
        [vec!["incomplete-data"], vec!["idle-gpu"], vec![]]
    );
    assert_eq!(node.gpuacct(&["list", "-anP", "-o", "gpus,busy"]).out(), "1|\n1|0%\n0|\n");
    let rows = csv_rows(&node.gpuacct(&["list", "-a", "--format", "csv"]).out());
    let cells: Vec<_> = rows.iter().map(|row| (&*row["gpus"], &*row["gpu_utilization_ratio"])).collect();
    assert_eq!(cells, [("1", ""), ("1", "0"), ("0", "")]);
    for (job, words) in [(1, "GPU busy    -  not measured"), (2, "  0%  time with a kernel"), (3, "no GPU")] {
        assert_has(&node.text_report(job), words);
    }
    let series = node.gpuacct(&["list", "-a", "--format", "prometheus"]).out();
    let values = |name: &str| {
        series
            .lines()
            .filter(|line| line.starts_with(name))
            .filter_map(|line| line.rsplit(' ').next())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (values("gpuacct_job_gpus{"), values("gpuacct_gpu_utilization_ratio{")),
        (vec!["1", "1", "0"], vec!["0"])
    );
}

#[test]
fn samples_are_the_raw_readings() {
    let node = Node::with_gpus(2);
    let _task = start(&node);
    let readings = node.epilog(1)["nodes"][0]["readings"].as_u64().unwrap();
    let rows = csv_rows(&node.gpuacct(&["samples", "1"]).out());
    let of_gpu: Vec<_> = rows.iter().filter(|row| row["uuid"] == "GPU-0").collect();
    assert_eq!(of_gpu.len() as u64, readings);
    assert!(of_gpu.is_sorted_by_key(|row| &row["time"]));
    let ends = [of_gpu[0], of_gpu[of_gpu.len() - 1]]
        .map(|row| (&*row["gpu_energy_joules"], &*row["gpu_power_watts"]));
    assert_eq!(ends, [("1000000", "300"), ("1001250", "300")]);
    assert!(rows.iter().any(|row| row["rank"] == "3" && row["gpu_utilization_ratio"] == "0.8"));
}

#[test]
fn the_epilog_leaves_reports_that_users_can_read() {
    let node = Node::with_gpus(2);
    node.configure("reports.dir = \"reports\"\nreports.formats = [\"text\", \"csv\", \"json\"]");
    let _task = start(&node);
    let job = node.epilog(1);
    let mut files: Vec<_> =
        fs::read_dir(node.path("reports")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let [csv, json, text] = [0, 1, 2].map(|at| fs::read_to_string(&files[at]).unwrap());
    assert!(
        files.len() == 3 && files[0].file_name().unwrap().to_str().unwrap().starts_with("1.0-n1-20"),
        "{files:?}"
    );
    assert_eq!(csv, node.gpuacct(&["1", "--format", "csv", "--per", "gpu"]).out());
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), json!([job]));
    assert_has(&text, "0.42 Wh");

    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(files.remove(0)), 0o644);
    node.wait_for_sampler_to_exit();
    let modes = ["archive.db", "archive.db-wal", "archive.db-shm", "store.db", "store.db-wal"]
        .map(|name| mode(node.path("state").join(name)));
    assert_eq!(modes, [0o644, 0o644, 0o644, 0o600, 0o600]);
}

#[test]
fn a_report_directory_that_cannot_be_written_is_logged() {
    let node = Node::with_gpus(1);
    node.configure("reports.dir = \"gpuacct.toml/reports\"");
    node.prolog(1, "0");
    assert_eq!(node.epilog(1)["status"], "complete");
    assert_has(&node.read("state/gpuacct.log"), "cannot write");
}

fn archived_record(node: &Node) -> Value {
    let archive = rusqlite::Connection::open(node.path("state/archive.db")).unwrap();
    let packed: Vec<u8> = archive.query_row("SELECT record FROM records", [], |row| row.get(0)).unwrap();
    serde_json::from_slice(&zstd::decode_all(&packed[..]).unwrap()).unwrap()
}

/// The published schema allows further fields. This copy does not, so that none goes undescribed.
fn closed(schema: &mut Value) {
    if schema.get("properties").is_some() {
        schema["additionalProperties"] = false.into();
    }
    schema.as_object_mut().into_iter().flat_map(|object| object.values_mut()).for_each(closed);
}

#[test]
fn records_follow_their_schema() {
    let mut schema: Value = serde_json::from_str(include_str!("../../../schema/record.schema.json")).unwrap();
    closed(&mut schema);
    let validator = jsonschema::validator_for(&schema).unwrap();
    let node = Node::with_gpus(2);
    node.gpu(
        0,
        "serial 1\nvbios 9\ncapability 8 0\npci 00000000:3B:00.0\nmax_clock sm 1410\necc_mode 1 1\nreasons 4",
    );
    node.gpu(
        0,
        "persistence_mode 1\nremapped_rows 0 0 0 0\nretired_pages_pending 0\npower_limit_default 400000",
    );
    node.gpu(1, "mig_mode 1 1\nmig_max 7");
    node.gpu("1.mig0", "uuid MIG-a\ngi 3\nci 0\nslices 2\nmemory_total 1000");
    node.write(&format!("cgroup/{}/memory.max", job_cgroup(1)), "1000000");
    node.write("etc/gres.conf", "broken");
    let _task = start(&node);
    let running = archived_record(&node);
    node.gpu(0, "power_limit 300000");
    node.hook("epilog", 1, "").env("SLURM_JOB_EXIT_CODE", "768").out();
    let mut finished = archived_record(&node);
    for record in [&running, &finished] {
        assert_eq!(validator.iter_errors(record).map(|error| error.to_string()).collect::<Vec<_>>(), [""; 0]);
    }
    assert!(running["revision"].as_u64() < finished["revision"].as_u64());
    assert_eq!([&finished["exit_code"], &finished["state"]], ["3:0", "FAILED"]);
    assert_eq!(figure(&finished["gpus"][0], "gpu_energy_joules", "total"), 1250.0);
    assert_eq!(finished["gpus"][0]["start_snapshot"]["counters"]["gpu_energy_joules"], 1e6);
    assert_eq!(finished["gpus"][1]["mig"]["gpu_instance"], 3);
    finished["gpus"][0]["metrics"]["gpu_power_watts"]["coverage"] = 2.into();
    assert!(!validator.is_valid(&finished));
}

#[test]
fn report_without_a_job_is_the_callers_latest() {
    let node = Node::with_gpus(1);
    node.prolog(2, "0");
    node.prolog(1, "0");
    node.hook("prolog", 3, "0").env("SLURM_JOB_UID", "61002").env("SLURM_JOB_USER", "somebody-else").out();
    eventually("job 3", || node.gpuacct(&["3"]).output().ok().filter(|output| output.status.success()));
    assert_eq!(node.gpuacct(&["report", "--format", "json"]).json()[0]["job_id"], "1");
}
