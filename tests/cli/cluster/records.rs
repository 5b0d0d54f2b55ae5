//! Made-up records with exact times, and their way into a spool.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::node::Node;

pub const HOUR: f64 = 3600.0;

/// So many hours after 2026-03-10 00:00 UTC.
pub fn at(hours: f64) -> Timestamp {
    "2026-03-10T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs_f64(hours * HOUR)
}

/// Changing a record or a GPU from its usual values.
pub trait With: Sized {
    /// Replaces these fields.
    fn with(self, fields: Value) -> Self;
    fn figure(self, metric: &str, figure: Value) -> Self;

    fn mean(self, metric: &str, mean: f64) -> Self {
        self.figure(
            metric,
            json!({"mean": mean, "min": mean, "max": mean, "source": "sampled", "coverage": 1.0}),
        )
    }

    fn total(self, metric: &str, total: f64) -> Self {
        self.figure(metric, json!({"total": total, "coverage": 1.0}))
    }

    fn busy(self, ratio: f64) -> Self {
        self.mean("gpu_utilization_ratio", ratio)
    }
}

impl With for Value {
    fn with(mut self, fields: Value) -> Self {
        self.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self
    }

    fn figure(mut self, metric: &str, figure: Value) -> Self {
        self["metrics"][metric] = figure;
        self
    }
}

/// A whole A100 with no figures.
pub fn gpu(node: &str, index: u32) -> Value {
    json!({"uuid": format!("GPU-{node}-{index}"), "index": index, "serial": format!("S-{node}-{index}"),
           "model": "NVIDIA A100", "share": 1.0, "metrics": {}})
}

/// The board's GPU as one of its MIG slices.
pub fn slice(board: Value, instance: u32, fraction: f64) -> Value {
    let mig = json!({"board_uuid": board["uuid"], "gpu_instance": instance, "fraction": fraction});
    board.with(json!({"uuid": format!("MIG-{instance}"), "mig": mig, "share": fraction}))
}

/// A finished run of ann's, between two hours.
pub fn record(job: u32, node: &str, (from, to): (f64, f64), gpus: impl IntoIterator<Item = Value>) -> Value {
    json!({"version": 1, "run_id": format!("{job}-{node}-{from}"), "revision": 1, "cluster": "lab",
           "job_id": job.to_string(), "user": "ann", "uid": 70001, "account": "physics", "partition": "gpu",
           "nodes_expected": 1, "node": node, "start": at(from), "end": at(to), "status": "complete",
           "readings": 100, "node_shared": false, "notes": [], "metrics": {}, "ranks": [],
           "gpus": Vec::from_iter(gpus)})
}

pub fn of_ben() -> Value {
    json!({"user": "ben", "uid": 70002, "account": "biology", "partition": "debug"})
}

/// Writes them as one file of the node's own spool, which it then reads.
pub fn spool(node: &Node, file: &str, records: &[Value]) {
    node.configure(&format!("cluster.deliver_to = {:?}", node.path("spool")));
    let packed = zstd::encode_all(json!(records).to_string().as_bytes(), 1).unwrap();
    node.write(&format!("spool/{file}.json.zst"), packed);
}
