//! dcgm-exporter's job map: a file for each GPU, which lists the jobs on it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use sys::dirs::{entries, name_of};

use super::output_dir::put;
use crate::runs::live::LiveRun;

/// The job IDs on each GPU, by dcgm-exporter's name for it: `0`, or `0.3` for a MIG instance.
#[derive(Clone, PartialEq)]
pub struct JobMap(BTreeMap<String, BTreeSet<String>>);

impl JobMap {
    pub fn of(runs: &[LiveRun]) -> Self {
        let mut map: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for live in runs.iter().filter(|live| live.is_open()) {
            for identity in live
                .run
                .gpus
                .iter()
                .map(|gpu| &gpu.identity)
                .filter(|gpu| gpu.vendor == model::Vendor::Nvidia)
            {
                let name = match (identity.index, identity.mig.as_ref().and_then(|slice| slice.gpu_instance))
                {
                    (Some(index), Some(instance)) => format!("{index}.{instance}"),
                    (Some(index), None) => index.to_string(),
                    (None, _) => continue,
                };
                map.entry(name).or_default().insert(live.run.job.job_id.clone());
            }
        }
        Self(map)
    }

    /// Writes the files of the GPUs that have jobs, and removes those of the others.
    pub fn write(&self, dir: &Path) -> io::Result<()> {
        let is_gpu = |name: &String| name.splitn(2, '.').all(|number| number.parse::<u32>().is_ok());
        let present = entries(dir).map(|path| name_of(&path).into_owned()).filter(is_gpu);
        let names: BTreeSet<String> = present.chain(self.0.keys().cloned()).collect();
        let lines = |jobs: &BTreeSet<String>| jobs.iter().map(|job| format!("{job}\n")).collect::<String>();
        // One file that fails does not hold back the rest.
        let results = names.iter().map(|name| put(&dir.join(name), self.0.get(name).map(lines).as_deref()));
        results.fold(Ok(()), Result::and)
    }
}
