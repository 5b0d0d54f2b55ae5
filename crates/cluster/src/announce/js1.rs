//! A job in the `JS1:` format, which jobstats defines and reportseff reads.
//!
//! Readers divide by the totals, and show a missing figure of a listed GPU as 0. So what was not
//! measured is left out whole.

use std::collections::BTreeMap;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use model::{Job, JobGpu, metrics};
use serde_json::{Value, json};

/// None if nothing that the format holds was measured.
pub fn encode(job: &Job) -> io::Result<Option<String>> {
    let nodes = nodes(job);
    if nodes.is_empty() {
        return Ok(None);
    }
    let seconds = (job.elapsed_seconds.round() as u64).max(1);
    let document = json!({ "gpus": job.gpus.len(), "nodes": nodes, "total_time": seconds });
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(document.to_string().as_bytes())?;
    Ok(Some(format!("JS1:{}", BASE64_STANDARD.encode(gzip.finish()?))))
}

fn nodes(job: &Job) -> BTreeMap<&str, Value> {
    let mut nodes: BTreeMap<&str, Value> = BTreeMap::new();
    for node in &job.nodes {
        let cpus = node.cpus.filter(|cpus| *cpus > 0);
        if let Some((cpus, seconds)) = cpus.zip(node.metrics.total(metrics::CPU_TIME)) {
            let entry = nodes.entry(&node.name).or_default();
            entry["cpus"] = cpus.into();
            entry["total_time"] = tenths(seconds).into();
        }
        let limit = node.memory_limit_bytes.filter(|bytes| *bytes > 0);
        if let Some((limit, peak)) = limit.zip(node.metrics.max(metrics::MEMORY)) {
            let entry = nodes.entry(&node.name).or_default();
            entry["total_memory"] = limit.into();
            entry["used_memory"] = (peak as u64).into();
        }
    }
    for gpu in &job.gpus {
        // An AMD card's render minor, from 128 on, would not read as a GPU's number.
        let identity = gpu.identity();
        let minor = if identity.vendor == model::Vendor::Amd { identity.index } else { identity.minor };
        let Some((minor, figures)) = minor.zip(gpu_figures(gpu)) else {
            continue;
        };
        let entry = nodes.entry(&gpu.node).or_default();
        // A board's slices share its minor number: they are 2, 2.1, 2.2 and so on.
        let mut key = minor.to_string();
        for further in 1.. {
            if entry["gpu_total_memory"].get(&key).is_none() {
                break;
            }
            key = format!("{minor}.{further}");
        }
        for (name, value) in figures {
            entry[name][&key] = value;
        }
    }
    nodes
}

fn gpu_figures(gpu: &JobGpu) -> Option<[(&'static str, Value); 3]> {
    Some([
        ("gpu_total_memory", gpu.identity().memory_total_bytes.filter(|bytes| *bytes > 0)?.into()),
        ("gpu_used_memory", (gpu.figures().max(metrics::GPU_MEMORY)? as u64).into()),
        ("gpu_utilization", tenths(100.0 * gpu.busy()?.mean?).into()),
    ])
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}
