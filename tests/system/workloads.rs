//! Jobs as sites run them: foreign processes on a GPU, forked workers, process titles, sudden kills, and
//! `run` on either side of srun.

use std::process::Command;

use serde_json::{Value, json};

use crate::lab::{Lab, NODES, Setup, slowly, source};
use crate::python;
use crate::support::*;

const TWO_BY_TWO: [&str; 4] = ["--nodes=2", "--ntasks-per-node=2", "--gres=gpu:2", "--job-name=pair"];
const JUDGE_ANY_JOB: &str = "advice.min_runtime = \"0s\"\nadvice.min_coverage = 0.1";
const DRIVER_SCRIPT: &str = "/var/lib/gpu/nvml.d/jobs";
const MIB: f64 = (1 << 20) as f64;

/// Shell lines that put the shell's own process on a GPU, by NVML's index.
fn use_gpu(index: &str, bytes: u64, busy: u32) -> String {
    format!("echo gpu{index} process $$ {bytes} {busy} >>{DRIVER_SCRIPT}")
}

fn until(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.2; done")
}

fn output_of(lab: &Lab, job: u32) -> String {
    lab.read(&format!("home/alice/slurm-{job}.out"))
}

fn written_by_run(lab: &Lab, name: &str) -> Value {
    serde_json::from_str::<Value>(&lab.read(&format!("home/alice/{name}"))).unwrap()[0].take()
}

/// The stand-in driver lets any process on any GPU, as a node without ConstrainDevices does.
#[test]
fn foreign_processes_on_a_job_s_gpu() {
    let lab = Lab::start(JUDGE_ANY_JOB);
    lab.gpu("n1", 2, &format!("memory_total {}\nbusy_with_processes 94 300000", 80 * GIB));
    let own_bytes = 19 * GIB / 10;
    let options = ["--nodelist=n1", "--gres=gpu:1"];
    for is_job in [true, false] {
        let go = lab.path(&format!("go-{is_job}")).display().to_string();
        let job = lab.submit(
            "alice",
            &options,
            &format!("srun sh -c '{}; {}'", use_gpu("2", own_bytes, 5), until(&go)),
        );
        lab.report_when("n1", "alice", job, |report| report["ranks"][0]["gpus"][0].is_string());
        let intrusion = format!("{}; {}", use_gpu("2", 65 * GIB, 89), until(&go));
        let other_job = is_job.then(|| lab.submit("bob", &options, &intrusion));
        let login = (!is_job).then(|| lab.command("n1", "bob", &["sh", "-c", &intrusion]).spawn().unwrap());
        let running = slowly("the foreign process", || {
            let report = lab.attempts("n1", "root", job).pop()?;
            (report["metrics"]["gpu_foreign_seconds"]["total"].as_f64()? >= 3.0).then_some(report)
        });
        for subject in [&running["gpus"][0], &running["ranks"][0]] {
            let now = ["gpu_utilization_ratio", "gpu_memory_used_bytes"]
                .map(|metric| figure(subject, metric, "current"));
            assert_eq!(now, [0.05, own_bytes as f64]);
        }
        std::fs::write(&go, "").unwrap();
        other_job.into_iter().chain([job]).for_each(|job| lab.wait(job));
        login.into_iter().for_each(|mut login| assert!(login.wait().unwrap().success()));
        let report = lab.report("n1", job);
        assert_eq!(codes(&report), ["foreign-process"], "{report:#}");
        assert_eq!(figure(&report, "gpu_memory_used_bytes", "max"), own_bytes as f64);
    }

    // Processes that come and go faster than the readings are the job's all the same.
    let brief = format!("for _ in $(seq 150); do sh -c '{}; sleep 0.02'; done", use_gpu("2", GIB, 50));
    lab.script("n1", "system ghosts 1");
    let report = lab.report("n1", lab.run_job(&options, &brief));
    assert!(!report.to_string().contains("foreign"), "{report:#}");
    lab.assert_no_node_drained();
}

#[test]
fn forked_workers_count_their_memory_once() {
    let lab = Lab::start("");
    let forks = source("tests/cli/host/forks.c");
    Command::new("cc").arg("-DMIB=200").arg(forks).arg("-o").arg(lab.path("bin/forks")).out();
    let script = "srun gpuacct run --format json --output report.json -- forks inherit";
    let job = lab.submit("alice", &["--nodelist=n1", "--mem=500"], script);
    slowly("the workers", || (lab.read("home/alice/pids").lines().count() == 9).then_some(()));
    std::thread::sleep(std::time::Duration::from_secs(3));
    lab.write("home/alice/go", "");
    lab.wait(job);
    let by_run = written_by_run(&lab, "report.json");
    // The hooks see gpuacct's own processes too.
    for (report, most_mib) in [(by_run, 215.0), (lab.report("n1", job), 250.0)] {
        for subject in [&report, &report["ranks"][0]] {
            let peak = figure(subject, "memory_used_bytes", "max") / MIB;
            assert!((200.0..most_mib).contains(&peak), "{peak} MiB in {report:#}");
        }
    }
}

/// Sets its title at once, and then uses its local rank's GPU for three seconds.
const TITLED: &str = "
import os, sys, time
sys.path.insert(0, 'python')
import setproctitle
setproctitle.setproctitle('worker')
assert b'SLURM' not in open('/proc/self/environ', 'rb').read()
local = int(os.environ.get('OMPI_COMM_WORLD_LOCAL_RANK') or os.environ['SLURM_LOCALID'])
with open('/var/lib/gpu/nvml.d/jobs', 'a') as script:
    print(f'gpu{2 + local} process {os.getpid()} 1024 90', file=script)
time.sleep(3)
";

#[test]
fn tasks_that_set_their_title_keep_their_ranks() {
    let lab = Lab::start("");
    python::install(&["setproctitle==1.3.7"], &lab.path("home/alice/python"));
    lab.write("home/alice/titled.py", TITLED);
    let ranks = |job: u32| -> Vec<Value> {
        let ranks = NODES.iter().flat_map(|node| items(&lab.report(node, job)["ranks"]).to_vec());
        ranks.map(|rank| json!([rank["launcher"], rank["rank"], rank["gpus"][0]])).collect()
    };
    let gpus = ["GPU-n1-2", "GPU-n1-3", "GPU-n2-2", "GPU-n2-3"];
    let numbered = |launcher: &str| Vec::from_iter((0..4).map(|rank| json!([launcher, rank, gpus[rank]])));

    let job = lab.run_job(&TWO_BY_TWO, "srun python3 titled.py");
    assert_eq!((ranks(job), &lab.report("n1", job)["name"]), (numbered("srun"), &json!("pair")));

    // mpirun's ranks share one task. A reading may still catch one before it sets its title.
    let found = ranks(lab.run_job(&TWO_BY_TWO, "mpirun.openmpi python3 titled.py"));
    assert_eq!(found.len(), 4, "{found:?}");
    for rank in found {
        assert!(numbered("mpirun").contains(&rank) || (rank[0].is_null() && rank[1].is_null()), "{rank}");
    }
    lab.assert_no_node_drained();
}

#[test]
fn a_sudden_out_of_memory_kill_has_no_figure_against_it() {
    let lab = Lab::start("");
    let hog = "python3 -c 'import time; time.sleep(3); b\"x\" * (1 << 30)'";
    for launcher in ["exec", "srun"] {
        let job = lab.submit("alice", &["--nodelist=n1", "--mem=100"], &format!("{launcher} {hog}"));
        lab.wait(job);
        let report = lab.report("n1", job);
        assert_eq!(codes(&report), ["out-of-memory"]);
        // A reading may happen to fall on the peak or the kill.
        let metrics = &report["metrics"];
        assert!(
            metrics["memory_used_bytes"]["max"].as_f64().is_none_or(|peak| peak >= 90.0 * MIB),
            "{metrics:#}"
        );
        assert!(metrics["oom_kills"]["total"].as_f64().is_none_or(|kills| kills >= 1.0), "{metrics:#}");
        assert!(figure(&report, "memory_used_bytes", "samples") >= 2.0);
    }

    // `run` outlives its command, and finds the kill in the job's cgroup. The next step had none.
    let run = "srun gpuacct run --format json --output";
    let script = format!("{run} killed.json -- {hog} || true\n{run} next.json -- true");
    lab.wait(lab.submit("alice", &["--nodelist=n1", "--mem=100"], &script));
    let [killed, next] = ["killed.json", "next.json"].map(|name| written_by_run(&lab, name));
    assert_eq!((codes(&killed), figure(&killed, "oom_kills", "total")), (vec!["out-of-memory"], 1.0));
    assert_eq!((codes(&next), figure(&next, "oom_kills", "total")), (vec![], 0.0));
}

#[test]
fn run_on_either_side_of_srun() {
    let lab = Lab::with(&Setup { config: JUDGE_ANY_JOB, has_no_hooks: true, ..Setup::default() });
    // Only n1's GPUs work, so each node alone would get another verdict.
    let task = format!(
        "[ $SLURM_NODEID = 1 ] || {}; sleep $((4 - SLURM_NODEID))",
        use_gpu("$SLURM_LOCALID", GIB, 90)
    );
    lab.write("home/alice/task", &task);
    let options = [&TWO_BY_TWO[..], &["--mem=300"]].concat();

    let in_batch = output_of(&lab, lab.run_job(&options, "srun gpuacct run -- sh task"));
    let bare =
        lab.command("ctl", "alice", &["srun"]).args(&options).args(["gpuacct", "run", "sh", "task"]).exits(0);
    for output in [in_batch, text(&bare.stderr)] {
        assert_eq!(
            (output.matches("  pair  alice").count(), output.matches("JOB ISSUE").count()),
            (1, 1),
            "{output}"
        );
        assert_has(&output, "2 nodes, 4 x A100, 4 cores, 600 MiB");
        assert_has(&output, "JOB ISSUE: 2 of 4 GPUs were idle");
    }

    for launcher in ["srun", "mpirun.openmpi"] {
        let script = format!("gpuacct run -- {launcher} sh -c '{}; sleep 3'", use_gpu("0", GIB, 90));
        let job = lab.run_job(&options, &script);
        let output = output_of(&lab, job);
        println!("{output}");
        assert_has(output.lines().next().unwrap(), "Put the launcher first: `srun gpuacct run -- PROGRAM`");
        assert_has(&output, "1 of 2 nodes, 2 x A100");
        assert_has(&output, "50% of the run");
        let report = lab.report("ctl", job);
        assert_eq!((codes(&report), &report["status"]), (vec!["incomplete-data"], &json!("partial")));
        assert!(!report.to_string().contains("foreign"), "{report:#}");
    }
}
