//! Writes the archive of the simulated cluster in this directory: four nodes over four weeks.

mod plan;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use jiff::Timestamp;
use model::metrics::{self, Values};
use model::{Frame, GpuIdentity, JobInfo, Record, Run, RunGpu, Snapshot, Subject, Summary};
use plan::{Course, HOT_GPU, PlannedJob};
use serde_json::json;
use storage::archive::{Archive, Unaccounted};

const CLUSTER: &str = "simulated";
const INTERVAL_SECONDS: i64 = 60;
const GIB: f64 = (1u64 << 30) as f64;
/// NVML's bit for a clock that the driver lowered because of heat.
const THERMAL: i64 = 0x20;

/// A node's GPUs: their name, power limit in watts and clock in MHz.
fn card(node: &str) -> (&'static str, f64, f64) {
    if node <= "gpu02" {
        ("NVIDIA H100 80GB HBM3", 700.0, 1980.0)
    } else {
        ("NVIDIA A100-SXM4-80GB", 400.0, 1410.0)
    }
}

/// What a GPU shows so many seconds into a job.
fn reading(job: &PlannedJob, node: &str, index: u32, second: i64) -> Values {
    let (_, limit, megahertz) = card(node);
    let is_working = match job.course {
        _ if second < 240 => false,
        Course::Steady | Course::Hot => true,
        Course::Pausing => second % 1800 < 1200,
        Course::Forgotten => second < 5400,
        Course::OneGpu => index == job.gpus.start,
    };
    let is_hot = job.course == Course::Hot && (node, index) == HOT_GPU && is_working;
    let level = if job.course == Course::Hot && !is_hot { 0.7 * job.busy } else { job.busy };
    let busy = if is_working { level } else { 0.0 };
    let mut values = Values::default();
    values.set(metrics::UTILIZATION, (100.0 * busy) as i64 * 10);
    values.set(metrics::POWER, (1e3 * limit * (0.16 + if is_hot { 0.5 } else { 0.7 } * busy)) as i64);
    values.set(metrics::GPU_MEMORY, if second < 240 { 0 } else { (job.gpu_gib * GIB) as i64 });
    values.set(metrics::SM_CLOCK, (megahertz * if is_hot { 0.7 } else { 1.0 }) as i64);
    values.set(metrics::CLOCK_REASONS, if is_hot { THERMAL } else { 0 });
    values.set(metrics::TEMPERATURE, if is_hot { 89 } else { (35.0 + 30.0 * busy) as i64 });
    values
}

fn record(job: &PlannedJob, node: &str) -> Result<Record> {
    let (model, limit, megahertz) = card(node);
    let gpu = |index| RunGpu {
        identity: GpuIdentity {
            uuid: Some(format!("GPU-simulated-{node}-{index}")),
            index: Some(index),
            model: Some(model.to_owned()),
            serial: Some(format!("SIM-{node}-{index}")),
            driver_version: Some("570.86.15".to_owned()),
            memory_total_bytes: Some((80.0 * GIB) as u64),
            max_sm_clock_hertz: Some(megahertz * 1e6),
            ..GpuIdentity::default()
        },
        start_snapshot: Some(Snapshot { power_limit_watts: Some(limit), ..Snapshot::default() }),
        ..RunGpu::default()
    };
    let info = JobInfo {
        cluster: CLUSTER.to_owned(),
        job_id: job.id.to_string(),
        user: Some(job.owner.name.to_owned()),
        uid: Some(job.owner.uid),
        account: Some(job.owner.account.to_owned()),
        partition: Some("gpu".to_owned()),
        node_list: Some(job.nodes.join(",")),
        nodes_expected: job.nodes.len() as u32,
        ..JobInfo::default()
    };
    let run = Run {
        id: info.run_id(node),
        job: info,
        node: node.to_owned(),
        start: Timestamp::from_second(job.start)?,
        gpus: job.gpus.clone().map(gpu).collect(),
        ..Run::default()
    };
    let mut summary = Summary::new(1000 * job.start, 3000 * INTERVAL_SECONDS);
    for second in (0..=job.seconds).step_by(INTERVAL_SECONDS as usize) {
        let row = |(position, index)| (Subject::Gpu(position), reading(job, node, index, second));
        summary.add(&Frame { at_ms: 1000 * second, rows: (0..).zip(job.gpus.clone()).map(row).collect() });
    }
    Ok(Record::finished(&run, &summary, 1000 * job.seconds))
}

/// What sacct would say of a job.
fn accounting(job: &PlannedJob) -> serde_json::Value {
    let shown = job.task.map_or(job.id.to_string(), |(array, task)| format!("{array}_{task}"));
    let texts = [
        ("JobIDRaw", job.id.to_string()),
        ("JobID", shown),
        ("JobName", job.name.to_owned()),
        ("User", job.owner.name.to_owned()),
        ("State", if job.has_failed { "FAILED" } else { "COMPLETED" }.to_owned()),
        ("ExitCode", format!("{}:0", u8::from(job.has_failed))),
        ("Submit", job.submit.to_string()),
        ("Eligible", job.submit.to_string()),
        ("Start", job.start.to_string()),
        ("End", (job.start + job.seconds).to_string()),
        ("ElapsedRaw", job.seconds.to_string()),
        ("TimelimitRaw", (job.limit_hours * 60).to_string()),
        ("AllocTRES", format!("gres/gpu={}", job.gpus.len() * job.nodes.len())),
    ];
    texts.into_iter().map(|(name, text)| (name, json!(text))).collect()
}

fn main() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let archive = Archive::create(scratch.path(), &config::ArchiveConfig::default(), Duration::ZERO)?;
    for job in plan::jobs(&mut Rng::with_seed(1)) {
        let records: Result<Vec<_>> = job.nodes.iter().map(|node| record(&job, node)).collect();
        archive.put(&records?)?;
        let last_end = Timestamp::from_second(job.start + job.seconds)?;
        let asked = Unaccounted { cluster: CLUSTER.to_owned(), job_id: job.id.to_string(), last_end };
        archive.put_accounting(&[(&asked, vec![&serde_json::from_value(accounting(&job))?], true)])?;
    }
    // This copy is one file without a WAL, which a reader can open without writing beside it.
    let copy = scratch.path().join("copy.db");
    rusqlite::Connection::open(storage::archive::path(scratch.path()))?
        .execute("VACUUM INTO ?1", [copy.to_str()])?;
    std::fs::copy(copy, Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/cluster/archive.db"))?;
    Ok(())
}
