//! Which GPUs Slurm has given a job, and whether it may give them to another job too.

use std::collections::BTreeSet;
use std::path::Path;

use model::GpuSelector;

use super::SlurmConf;
use super::gres::GresConf;
use super::hook_env::HookEnv;
use crate::hook::AllocatedGpus;

/// The GRES with which several jobs can hold one GPU. `no_consume` is a flag of any GRES.
const SHARING: [&str; 3] = ["shard", "mps", "no_consume"];

/// Reads a hook's GPUs from its environment and Slurm's files. If gres.conf cannot be read, they are
/// taken in AutoDetect's order, and the result says so.
pub fn find(env: &HookEnv, cluster: &str, own_gres_conf: Option<&Path>, proc_root: &Path) -> AllocatedGpus {
    let names = env.gpus();
    if names.is_empty() {
        return AllocatedGpus::default();
    }
    let node = env.node();
    let slurm_conf = env.slurm_conf();
    let path = own_gres_conf.map_or(slurm_conf.with_file_name("gres.conf"), Path::to_owned);
    let has_file = own_gres_conf.is_some() || path.exists();
    let read = has_file.then(|| GresConf::read(&path, &slurm_conf, &node, cluster)).transpose();
    let has_numbers = names.iter().any(|name| name.parse::<u32>().is_ok());
    let problem = read.as_ref().err().filter(|_| has_numbers);
    let mapping_problem = problem.map(|error| format!("{error}; the GPUs were taken in the driver's order"));
    let gres = read.ok().flatten();

    let slurm = SlurmConf::read(&slurm_conf, &node).ok();
    let kinds = [gres.as_ref().map(GresConf::names), slurm.as_ref().and_then(SlurmConf::gres_words)];
    let kinds: Option<BTreeSet<&str>> = kinds.into_iter().flatten().reduce(|a, b| &a | &b);
    // A hook cannot tell a shard from a whole GPU, but a job's shards on a node are of one GPU.
    let may_be_shards = names.len() == 1 && kinds.as_ref().is_some_and(|kinds| kinds.contains("shard"));
    let is_exclusive = kinds.map(|kinds| !SHARING.iter().any(|name| kinds.contains(name)));

    let gres = gres.unwrap_or_default();
    let mig_minors = || std::fs::read_to_string(proc_root.join("driver/nvidia-caps/mig-minors"));
    let mig_minors = if gres.has_slices() { mig_minors().unwrap_or_default() } else { String::new() };
    let select = |name: &String| GpuSelector::parse(name, |index| gres.selector(index, &mig_minors));
    AllocatedGpus {
        selectors: names.iter().map(select).collect(),
        mapping_problem,
        is_partial: may_be_shards || env.uses_mps(),
        is_exclusive: if env.uses_mps() { Some(false) } else { is_exclusive },
    }
}
