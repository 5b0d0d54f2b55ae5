//! What Slurm tells a batch script or a task, for `run` inside an allocation.

use model::{JobInfo, NO_TIME_LIMIT_SECONDS, check_job_id, parse_sluid};

fn text(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    text(name)?.parse().ok()
}

/// Returns the count of the node at `position` in a list such as `4(x2),1`.
pub fn entry_at(list: &str, mut position: usize) -> Option<u32> {
    for entry in list.split(',') {
        let (count, repeats) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        match position.checked_sub(repeats.parse().ok()?) {
            Some(later) => position = later,
            None => return count.parse().ok(),
        }
    }
    None
}

/// Returns the number and the list of the whole job's nodes. `None` outside an allocation.
pub fn job_nodes() -> Option<(u32, Option<String>)> {
    Some((number("SLURM_JOB_NUM_NODES")?, text("SLURM_JOB_NODELIST")))
}

/// Returns the job's memory on this node. Slurm states it in MiB per node, GPU or CPU, as the job asked
/// for it. Zero means all of the node's memory, and so no limit.
fn memory_limit_bytes(cpus: Option<u32>) -> Option<u64> {
    let times = |name, count: Option<u32>| number::<u64>(name)?.checked_mul(count?.into());
    let mib = number("SLURM_MEM_PER_NODE")
        .or_else(|| times("SLURM_MEM_PER_GPU", number("SLURM_GPUS_ON_NODE")))
        .or_else(|| times("SLURM_MEM_PER_CPU", cpus));
    mib.filter(|mib| *mib > 0)?.checked_mul(1 << 20)
}

/// Returns the job's time limit. Slurm sets these variables from 23.02 on.
fn time_limit_seconds() -> Option<u64> {
    let seconds = number::<u64>("SLURM_JOB_END_TIME")?.checked_sub(number("SLURM_JOB_START_TIME")?)?;
    (1..NO_TIME_LIMIT_SECONDS).contains(&seconds).then_some(seconds)
}

pub struct StepEnv {
    pub job: JobInfo,
    /// The step's cores and memory on this node.
    pub cpus: Option<u32>,
    pub memory_limit_bytes: Option<u64>,
    /// The whole job's limit.
    pub time_limit_seconds: Option<u64>,
    /// The tasks or ranks on this node that were started with this one; 1 in a batch script.
    pub local_tasks: u32,
}

impl StepEnv {
    /// Reads this process's environment. `None` outside an allocation. Fields that Slurm does not set
    /// are taken from `job`.
    pub fn current(job: &JobInfo) -> Option<Self> {
        // The interactive step's number is far above any real one.
        let step = number::<u32>("SLURM_STEP_ID").filter(|step| *step < 0xffff_fff0);
        let of_step = |name| step.and(text(name));
        let local_tasks = || entry_at(&of_step("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID")?);
        // Under another launcher, Slurm's own variables describe that launcher and not its ranks.
        let open_mpi = number::<u32>("OMPI_COMM_WORLD_LOCAL_SIZE");
        let local_ranks = number("LOCAL_WORLD_SIZE").or(open_mpi).or(number("MPI_LOCALNRANKS"));
        let mut job = JobInfo {
            job_id: check_job_id(&text("SLURM_JOB_ID")?).ok()?,
            sluid: text("SLURM_JOB_SLUID").and_then(|id| parse_sluid(&id)),
            step: Some(step.map_or("batch".to_owned(), |step| step.to_string())),
            // Without -J, srun names a job after its program, which here is gpuacct.
            name: text("SLURM_JOB_NAME").filter(|name| name != "gpuacct").or(job.name.clone()),
            cluster: text("SLURM_CLUSTER_NAME").unwrap_or_default(),
            attempt: number("SLURM_RESTART_COUNT").unwrap_or(0),
            account: text("SLURM_JOB_ACCOUNT"),
            partition: text("SLURM_JOB_PARTITION"),
            array_job_id: text("SLURM_ARRAY_JOB_ID"),
            array_task_id: number("SLURM_ARRAY_TASK_ID"),
            node_list: of_step("SLURM_STEP_NODELIST"),
            nodes_expected: of_step("SLURM_STEP_NUM_NODES").and_then(|count| count.parse().ok()).unwrap_or(1),
            ..job.clone()
        };
        // One mpirun spans the batch script and a step on the other nodes.
        if let (Some(local), Some(launch)) =
            (open_mpi, text("PMIX_NAMESPACE").or(text("OMPI_MCA_ess_base_jobid")))
        {
            let all = number::<u32>("OMPI_COMM_WORLD_SIZE").unwrap_or(local);
            let nodes = if all > local { number("SLURM_JOB_NUM_NODES").unwrap_or(1) } else { 1 };
            job.step = Some(format!("mpirun.{launch}"));
            job.node_list = None;
            job.nodes_expected = nodes;
        }
        // Of the tasks of `srun --pty`, only the one with the terminal runs our command.
        let tasks = local_tasks().filter(|_| text("SLURM_PTY_PORT").is_none());
        let cpus = number("SLURM_CPUS_ON_NODE");
        Some(Self {
            job,
            cpus,
            memory_limit_bytes: memory_limit_bytes(cpus),
            time_limit_seconds: time_limit_seconds(),
            local_tasks: local_ranks.or(tasks).unwrap_or(1),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn each_node_gets_its_own_count(runs in proptest::collection::vec((1..200u32, 1..4usize), 1..5)) {
            let entry = |(count, nodes): &(u32, usize)| if *nodes > 1 { format!("{count}(x{nodes})") } else { count.to_string() };
            let list = runs.iter().map(entry).collect::<Vec<_>>().join(",");
            let counts = runs.iter().flat_map(|(count, nodes)| vec![Some(*count); *nodes]).chain([None]);
            for (position, count) in counts.enumerate() {
                prop_assert_eq!(super::entry_at(&list, position), count);
            }
        }
    }
}
