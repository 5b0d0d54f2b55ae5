//! Lists the processes on a GPU, with their memory and utilisation.

use model::metrics::SortedMap;
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::raw::{self, ProcessList};
use super::{MAX_BYTES, at_most, permille};
use crate::gpu::GpuProcess;

pub struct ProcessWatch {
    /// Drivers 535.43 to 535.86 write longer process records than their header says.
    wide_records: bool,
    /// Unix microseconds of the newest utilisation sample counted.
    cursor: u64,
    sample_room: u32,
    /// Whether the MPS or the graphics list has ever held a process. On most boards neither does.
    has_other_kinds: bool,
}

/// The processes of one board or slice.
pub struct Listed {
    pub processes: Vec<GpuProcess>,
    mps_clients: Vec<u32>,
}

impl ProcessWatch {
    pub fn new(driver_version: Option<&str>) -> Self {
        let minor =
            driver_version.and_then(|version| version.strip_prefix("535.")?.split('.').next()?.parse().ok());
        Self {
            wide_records: minor.is_some_and(|minor| (43..98).contains(&minor)),
            cursor: 0,
            sample_room: 0,
            has_other_kinds: false,
        }
    }

    /// Without `all_kinds`, only the compute list is asked for, unless the others have been in use.
    pub fn list(&mut self, device: &Device, uuid: &str, all_kinds: bool) -> Option<Listed> {
        let list = |kind| raw::processes(device, kind, self.wide_records);
        let compute = list(ProcessList::Compute).ok()?;
        let [mps, graphics] = [ProcessList::Mps, ProcessList::Graphics].map(|kind| {
            (all_kinds || self.has_other_kinds).then(|| list(kind).ok()).flatten().unwrap_or_default()
        });
        self.has_other_kinds |= !(mps.is_empty() && graphics.is_empty());
        let mps_clients = mps.iter().map(|(pid, _)| *pid).collect();
        // A process that both computes and draws is in two lists, with the same memory.
        let mut memory = compute;
        memory.extend(mps.into_iter().chain(graphics));
        memory.sort_by_key(|(pid, _)| *pid);
        memory.dedup_by_key(|(pid, _)| *pid);
        let processes = memory.into_iter().filter(|(pid, _)| *pid != 0).map(|(pid, bytes)| GpuProcess {
            pid,
            gpu_uuid: uuid.to_owned(),
            memory_bytes: at_most(MAX_BYTES, bytes),
            utilization: None,
        });
        Some(Listed { processes: processes.collect(), mps_clients })
    }

    /// Fills in each process's utilisation since the last call, as far as it can be known.
    pub fn add_utilization(&mut self, device: &Device, listed: &mut Listed, board_utilization: Option<i64>) {
        if listed.processes.is_empty() {
            // Skip the older samples, so that a new process with a reused pid does not get them.
            self.cursor = jiff::Timestamp::now().as_microsecond().max(0) as u64;
            return;
        }
        let samples = match raw::process_samples(device, self.cursor, &mut self.sample_room) {
            Ok(samples) => Some(samples),
            Err(NvmlError::NotFound) => Some(Vec::new()),
            Err(_) => None,
        };
        let since = self.cursor;
        // Each process's sum and count.
        let mut by_pid = SortedMap::<u32, (i64, i64)>::default();
        for sample in samples.iter().flatten().filter(|sample| sample.timeStamp > since) {
            self.cursor = self.cursor.max(sample.timeStamp);
            let (sum, count) = by_pid.or_default(sample.pid);
            if let Some(value) = permille(sample.smUtil) {
                *sum += value;
                *count += 1;
            }
        }
        // In a PID namespace, some drivers list processes by our PIDs but sample them by the host's.
        // A sample of an unlisted PID may then be that of any listed process.
        let is_listed = |pid: u32| listed.processes.iter().any(|process| process.pid == pid);
        let has_unmatched = by_pid.entries().iter().any(|(pid, _)| !is_listed(*pid));
        // The driver gives no sample for an idle process, but also none at all when it has no new ones.
        let others_are_idle = !by_pid.entries().is_empty() || board_utilization == Some(0);
        // Under MPS, the clients' work is counted as the server's.
        let server_is_busy = by_pid.entries().iter().any(|(pid, _)| !listed.mps_clients.contains(pid));
        let is_alone = listed.processes.len() == 1;
        for process in &mut listed.processes {
            process.utilization = match by_pid.get(process.pid) {
                Some((sum, count)) => sum.checked_div(*count),
                None if has_unmatched => None,
                None if server_is_busy && listed.mps_clients.contains(&process.pid) => None,
                None if others_are_idle => Some(0),
                None => board_utilization.filter(|_| is_alone),
            };
        }
    }
}
