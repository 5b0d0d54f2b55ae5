//! Asking slurmctld how things stand now, with squeue and sinfo, and cancelling a job with scancel.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use model::{InstalledGpus, JobState};

use super::sacct::{self, SlurmError};
use crate::client::{GpuSupply, LiveJob};

/// A collector must get on with its pass.
const TIMEOUT: Duration = Duration::from_secs(30);
const JOB_FIELDS: [&str; 10] = [
    "JobID",
    "JobArrayID",
    "State",
    "UserID",
    "RestartCnt",
    "StartTime",
    "NumNodes",
    "Partition",
    "Account",
    "QOS",
];
const NODE_FIELDS: [&str; 4] = ["NodeList", "StateCompact", "Gres", "GresUsed"];

/// Prepares a command for a cluster, or with `None` for the local one. Variables such as
/// `SQUEUE_USERS` and `SCANCEL_BATCH` would change what it does, so they are left out.
fn command(dir: Option<&Path>, name: &str, cluster: Option<&str>) -> Command {
    let mut command = sacct::command(dir, name);
    let prefix = format!("{}_", name.to_uppercase());
    for (variable, _) in std::env::vars_os() {
        if variable.to_string_lossy().starts_with(&prefix) || variable == "SLURM_CLUSTERS" {
            command.env_remove(variable);
        }
    }
    command.args(cluster.map(|name| format!("--clusters={name}"))).env("SLURM_TIME_FORMAT", "%s");
    command
}

/// Runs squeue or sinfo for fields that users cannot put a bar or a line break in.
fn rows<const N: usize>(
    command: &mut Command,
    fields: [&str; N],
    timeout: Duration,
) -> Result<Vec<[String; N]>, SlurmError> {
    let format = fields.map(|field| format!("{field}:|")).join(",");
    let text = sacct::output_within(command.args(["--noheader", &format!("--Format={format}")]), timeout)?;
    let row =
        |line: &str| Vec::from_iter(line.split_terminator('|').map(|cell| cell.trim().to_owned())).try_into();
    // With `--clusters` there is also a line that names the cluster.
    Ok(text.lines().flat_map(row).collect())
}

/// The job that has a raw ID now. `None` if the controller knows none.
pub fn job(dir: Option<&Path>, cluster: Option<&str>, id: &str) -> Result<Option<LiveJob>, SlurmError> {
    let mut squeue = command(dir, "squeue", cluster);
    squeue.args(["--all", "--states=all", &format!("--jobs={id}")]);
    let rows = match rows(&mut squeue, JOB_FIELDS, TIMEOUT) {
        Err(SlurmError::Failed(_, why)) if why.contains("Invalid job id") => return Ok(None),
        rows => rows?,
    };
    // An array's ID lists all its tasks.
    let row = rows.into_iter().find(|row| row[0] == id);
    Ok(row.map(|[_, own_id, state, uid, restarts, start, nodes, partition, account, qos]| {
        let known = |text: String| Some(text).filter(|text| !["", "(null)", "N/A"].contains(&text.as_str()));
        LiveJob {
            het_job_id: own_id.split_once('+').map(|(leader, _)| leader.to_owned()),
            own_id,
            state: JobState::from(state),
            uid: uid.parse().ok(),
            attempt: restarts.parse().ok(),
            start: start.parse().ok().and_then(|second| Timestamp::from_second(second).ok()),
            nodes: nodes.parse().ok(),
            partition: known(partition),
            account: known(account),
            qos: known(qos),
        }
    }))
}

/// Cancels a job, unless it has stopped running meanwhile.
pub fn cancel(dir: Option<&Path>, cluster: Option<&str>, job: &LiveJob) -> Result<(), SlurmError> {
    let mut scancel = command(dir, "scancel", cluster);
    sacct::output_within(scancel.args(["--state=RUNNING", &job.own_id]), TIMEOUT).map(drop)
}

/// Fails unless scancel can be started.
pub fn check_scancel(dir: Option<&Path>) -> Result<(), SlurmError> {
    sacct::output_within(command(dir, "scancel", None).arg("--version"), TIMEOUT).map(drop)
}

/// The names of all partitions, the hidden ones too.
pub fn partitions(dir: Option<&Path>, timeout: Duration) -> Result<Vec<String>, SlurmError> {
    Ok(rows(command(dir, "sinfo", None).arg("--all"), ["PartitionName"], timeout)?.concat())
}

/// Counts the GPUs of the nodes that `is_wanted` picks, in these partitions or else in all.
pub fn gpu_supply(
    dir: Option<&Path>,
    clusters: &[String],
    partitions: &[String],
    is_wanted: impl Fn(&str) -> bool,
    timeout: Duration,
) -> Result<GpuSupply, SlurmError> {
    let mut supply = GpuSupply::default();
    let clusters = clusters.iter().map(|name| Some(name.as_str())).chain(clusters.is_empty().then_some(None));
    for cluster in clusters {
        for [node, state, installed, used] in nodes(command(dir, "sinfo", cluster), partitions, timeout)? {
            if is_wanted(&node) {
                supply.installed += count(&installed, "gpu");
                supply.free += free_gpus(&state, &installed, &used);
            }
        }
    }
    Ok(supply)
}

/// Lists the GPUs of every node, in these partitions or else in all, the hidden ones too.
pub fn installed_gpus(
    dir: Option<&Path>,
    cluster: Option<&str>,
    partitions: &[String],
) -> Result<Vec<InstalledGpus>, SlurmError> {
    let mut sinfo = command(dir, "sinfo", cluster);
    sinfo.args(partitions.is_empty().then_some("--all"));
    let of_node = |[node, _, installed, _]: [String; 4]| {
        let of_kind = move |(kind, count): (Option<String>, u32)| InstalledGpus {
            node: node.clone(),
            compute_slices: kind.as_deref().and_then(compute_slices),
            kind,
            count,
        };
        entries(&installed, "gpu").into_iter().map(of_kind)
    };
    Ok(nodes(sinfo, partitions, TIMEOUT)?.into_iter().flat_map(of_node).collect())
}

/// Asks sinfo for each node's [`NODE_FIELDS`].
fn nodes(
    mut sinfo: Command,
    partitions: &[String],
    timeout: Duration,
) -> Result<Vec<[String; 4]>, SlurmError> {
    sinfo
        .arg("--Node")
        .args((!partitions.is_empty()).then(|| format!("--partition={}", partitions.join(","))));
    // A node has a row for each of its partitions.
    let (mut nodes, mut seen) = (rows(&mut sinfo, NODE_FIELDS, timeout)?, HashSet::new());
    nodes.retain(|[node, ..]| seen.insert(node.clone()));
    Ok(nodes)
}

/// The type and the count of each entry for one resource, in a list such as
/// `gpu:a100:2(S:0,1),gpu:t4:1(IDX:N/A),shard:8`.
fn entries(list: &str, resource: &str) -> Vec<(Option<String>, u32)> {
    let without_remarks: String = list.split(['(', ')']).step_by(2).collect();
    let entry = |entry: &str| match Vec::from_iter(entry.split(':'))[..] {
        [name, ref between @ .., count] if name == resource => {
            let kind = between.iter().find(|word| !["", "no_consume"].contains(word));
            Some((kind.map(|kind| (*kind).to_owned()), count.parse().ok()?))
        }
        _ => None,
    };
    without_remarks.split(',').filter_map(entry).collect()
}

fn count(list: &str, resource: &str) -> u32 {
    entries(list, resource).into_iter().map(|(_, count)| count).sum()
}

/// The compute slices of a type that names a MIG profile, as `3g.40gb` and `nvidia_a100_1c.3g.40gb` do.
fn compute_slices(kind: &str) -> Option<u32> {
    let (first, rest) = kind.split_once('.')?;
    let digit = first.strip_suffix(['g', 'c'])?.chars().next_back()?;
    digit.to_digit(10).filter(|_| rest.contains("gb"))
}

/// The GPUs of a node that a new job could get whole.
fn free_gpus(state: &str, installed: &str, used: &str) -> u32 {
    // `~` and `#` mark a node that saves power, and `-` one that backfill has plans for.
    let is_usable =
        ["idle", "mix", "alloc", "comp", "plnd"].contains(&state.trim_end_matches(['~', '#', '-']));
    // sinfo does not say how shards are spread, so each may be on a GPU of its own.
    let taken = count(used, "gpu") + count(used, "shard") + count(used, "mps").min(1);
    if is_usable { count(installed, "gpu").saturating_sub(taken) } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_tells_a_slice_from_a_card() {
        let list =
            "gpu:2,gpu:a100_80gb:3(S:0,1),gpu:3g.40gb:2,gpu:nvidia_a100_1c.3g.40gb:3,gpumem:80,shard:a100:8";
        let kinds = entries(list, "gpu")
            .into_iter()
            .map(|(kind, count)| (kind.as_deref().map(compute_slices), count));
        assert_eq!(
            Vec::from_iter(kinds),
            [(None, 2), (Some(None), 3), (Some(Some(3)), 2), (Some(Some(1)), 3)]
        );
    }

    #[test]
    fn only_gpus_that_a_job_could_get_are_free() {
        for (state, installed, used, free) in [
            ("idle", "gpu:4", "gpu:0", 4),
            ("idle~", "gpu:4(S:0-1)", "gpu:(null):0(IDX:N/A)", 4),
            ("mix", "gpu:a100:2(S:0,1),gpu:t4:3,gpumem:80", "gpu:a100:2(IDX:0,1),gpu:t4:1(IDX:2)", 2),
            ("mix", "gpu:4,shard:16", "gpu:(null):1(IDX:0),shard:(null):2(0/4,2/4,0/4,0/4)", 1),
            ("drain", "gpu:4", "gpu:0", 0),
            ("idle*", "gpu:4", "gpu:0", 0),
            ("idle", "(null)", "(null)", 0),
        ] {
            assert_eq!(free_gpus(state, installed, used), free, "{state} {installed} {used}");
        }
    }
}
