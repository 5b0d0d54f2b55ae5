//! One stream of XIDs for each board, from NVML's events and the kernel's log. Most are in both.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use model::{EventKind, GpuIdentity, explain_xid, metrics};
use sys::clock;

use super::kernel_log::{KernelLog, PciAddress};
use crate::gpu::{BoardEvents, BoardReading, DeviceEvent};

/// How long an XID from one source waits for its duplicate from the other.
const DUPLICATE_WITHIN_MS: i64 = 30_000;
const MAX_UNMATCHED: usize = 1024;

/// One error, as the driver announced it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Xid {
    pub code: u64,
    /// The MIG instances that it struck, where the driver names them.
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    /// What its line in the kernel's log says, if anything.
    pub is_fatal: Option<bool>,
}

impl Xid {
    /// Looks up its meaning and cause. `boot_ms` is when it was read.
    pub fn classify(self, boot_ms: i64) -> DeviceEvent {
        let Self { code, gpu_instance, compute_instance, is_fatal } = self;
        let (meaning, cause) = explain_xid(code, is_fatal);
        let meaning = meaning.to_owned();
        DeviceEvent {
            kind: EventKind::Xid,
            code: Some(code),
            meaning,
            cause,
            gpu_instance,
            compute_instance,
            boot_ms,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Nvml,
    Log,
}

pub struct XidWatch {
    log_path: PathBuf,
    log: Option<KernelLog>,
    /// By the board's UUID.
    unmatched: BTreeMap<String, Unmatched>,
}

impl XidWatch {
    pub fn new(log_path: PathBuf) -> Self {
        Self { log_path, log: None, unmatched: BTreeMap::new() }
    }

    /// Returns the new XIDs of these GPUs' boards. A board that neither source covers has no entry.
    pub fn read(&mut self, gpus: &[&GpuIdentity], readings: &[BoardReading]) -> Vec<BoardEvents> {
        let boot_ms = clock::boot_ms();
        let address = |gpu: &GpuIdentity| PciAddress::parse(gpu.pci_address.as_ref()?);
        if self.log.is_none() && gpus.iter().any(|gpu| address(gpu).is_some()) {
            // Often only root may read the log, which `doctor` reports.
            self.log = KernelLog::open(&self.log_path).ok();
        }
        let lines = self.log.as_mut().map(KernelLog::read);
        let mut boards: Vec<BoardEvents> = Vec::new();
        for gpu in gpus {
            let Some(uuid) = gpu.board_uuid().filter(|uuid| boards.iter().all(|done| done.uuid != **uuid))
            else {
                continue;
            };
            let logged = lines.as_ref().zip(address(gpu)).map(|(lines, own)| {
                let own_lines = lines.iter().filter(|(address, _)| *address == own);
                own_lines.map(|(_, xid)| xid.classify(boot_ms)).collect()
            });
            let reading = readings.iter().find(|board| board.uuid == *uuid);
            let announced = reading.and_then(|board| board.reading.events.clone());
            if let Some(events) =
                self.unmatched.entry(uuid.clone()).or_default().merge(logged, announced, boot_ms)
            {
                boards.push(BoardEvents { uuid: uuid.clone(), counter: Some(metrics::XID_ERRORS), events });
            }
        }
        boards
    }

    /// Closes the log, so that the next reading starts at its end.
    pub fn close(&mut self) {
        self.log = None;
        self.unmatched.clear();
    }
}

/// One board's XIDs that only one source has reported so far, oldest first.
#[derive(Default)]
struct Unmatched(VecDeque<(Source, DeviceEvent)>);

impl Unmatched {
    /// Returns the XIDs that are not duplicates. A source that could not be read is `None`.
    fn merge(
        &mut self,
        logged: Option<Vec<DeviceEvent>>,
        announced: Option<Vec<DeviceEvent>>,
        boot_ms: i64,
    ) -> Option<Vec<DeviceEvent>> {
        let has_log = logged.is_some();
        let has_nvml = announced.is_some();
        // The log comes first, because only its lines say whether an error was fatal.
        let mut new: Vec<_> =
            logged.into_iter().flatten().filter(|xid| self.is_new(Source::Log, xid)).collect();
        new.extend(announced.into_iter().flatten().filter(|xid| self.is_new(Source::Nvml, xid)));
        // A board that hangs may still owe its duplicates, so nothing expires until it answers.
        if has_nvml {
            self.0.retain(|(_, xid)| boot_ms - xid.boot_ms < DUPLICATE_WITHIN_MS);
        }
        (has_log || has_nvml).then_some(new)
    }

    fn is_new(&mut self, source: Source, xid: &DeviceEvent) -> bool {
        let is_duplicate = |(other_source, other): &(Source, DeviceEvent)| {
            let instances = other.gpu_instance.zip(xid.gpu_instance);
            *other_source != source
                && other.code == xid.code
                && instances.is_none_or(|(first, second)| first == second)
        };
        if let Some(position) = self.0.iter().position(is_duplicate) {
            self.0.remove(position);
            return false;
        }
        if self.0.len() == MAX_UNMATCHED {
            self.0.pop_front();
        }
        self.0.push_back((source, xid.clone()));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The codes that are new in a round at this second. `events` is `None` while the board hangs.
    fn round(board: &mut Unmatched, second: i64, logged: &[u64], events: Option<&[u64]>) -> Vec<u64> {
        let boot_ms = 1000 * second;
        let report = |code: &u64| Xid { code: *code, ..Xid::default() }.classify(boot_ms);
        let reports = |codes: &[u64]| codes.iter().map(report).collect();
        let news = board.merge(Some(reports(logged)), events.map(reports), boot_ms);
        news.unwrap().iter().filter_map(|report| report.code).collect()
    }

    #[test]
    fn a_duplicate_is_dropped_whichever_source_is_first_and_a_repeat_is_kept() {
        let board = &mut Unmatched::default();
        assert_eq!(round(board, 0, &[31, 31, 79], Some(&[31, 48])), [31, 31, 79, 48]);
        assert_eq!(round(board, 5, &[48], Some(&[31])), [0; 0]);
        assert_eq!(round(board, 10, &[31], Some(&[31, 48])), [31, 48]);
    }

    #[test]
    fn a_line_waits_for_a_hung_board_s_event_but_not_for_that_of_a_later_error() {
        let board = &mut Unmatched::default();
        assert_eq!(round(board, 0, &[13, 13], None), [13, 13]);
        assert_eq!(round(board, 100, &[], None), [0; 0]);
        assert_eq!(round(board, 200, &[], Some(&[13])), [0; 0]);
        assert_eq!(round(board, 205, &[], Some(&[13])), [13]);
    }
}
