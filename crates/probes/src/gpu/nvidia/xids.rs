//! One stream of XIDs for each board, from NVML's events and the kernel's log. Most are in both.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

use model::{GpuIdentity, Xid};

use super::kernel_log::{KernelLog, PciAddress};
use crate::gpu::Reading;

/// How long a report from one source waits for its double from the other.
const DOUBLE_WITHIN_MS: i64 = 30_000;
const MAX_UNMATCHED: usize = 1024;

/// An XID, with the time since boot at which it was read.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub xid: Xid,
    pub boot_ms: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Event,
    Log,
}

pub struct XidWatch {
    log_path: PathBuf,
    log: Option<KernelLog>,
    /// By the board's UUID.
    unmatched: HashMap<String, Unmatched>,
}

impl XidWatch {
    pub fn new(log_path: PathBuf) -> Self {
        Self { log_path, log: None, unmatched: HashMap::new() }
    }

    /// The new XIDs of these GPUs' boards, by the board's UUID. A board that neither source
    /// covers has no entry. `reading_of` gives a board's reading of this round, and its time.
    pub fn read<'a>(
        &mut self,
        gpus: impl Iterator<Item = &'a GpuIdentity>,
        reading_of: impl Fn(&GpuIdentity) -> Option<&'a (Reading, i64)>,
        boot_ms: i64,
    ) -> HashMap<String, Vec<Report>> {
        let boards: HashMap<_, _> = gpus.filter_map(|gpu| Some((gpu.board_uuid()?, gpu))).collect();
        let address = |gpu: &GpuIdentity| PciAddress::parse(gpu.pci_address.as_ref()?);
        if self.log.is_none() && boards.values().any(|gpu| address(gpu).is_some()) {
            // Often only root may read it. `doctor` tells of that.
            self.log = KernelLog::open(&self.log_path).ok();
        }
        let lines = self.log.as_mut().map(KernelLog::read);
        let mut news = HashMap::new();
        for (uuid, gpu) in boards {
            let logged = lines.as_ref().zip(address(gpu)).map(|(lines, own)| {
                let own_lines = lines.iter().filter(|(address, _)| *address == own);
                own_lines.map(|(_, xid)| Report { xid: *xid, boot_ms }).collect()
            });
            let events = reading_of(gpu).and_then(|(reading, boot_ms)| {
                Some(
                    reading
                        .xids
                        .as_ref()?
                        .iter()
                        .map(|xid| Report { xid: *xid, boot_ms: *boot_ms })
                        .collect(),
                )
            });
            let merged = self.unmatched.entry(uuid.clone()).or_default().merge(logged, events, boot_ms);
            news.extend(merged.map(|reports| (uuid.clone(), reports)));
        }
        news
    }

    /// Closes the log, so that the next reading starts at its end.
    pub fn close(&mut self) {
        self.log = None;
        self.unmatched.clear();
    }
}

/// One board's reports that only one source has made so far, oldest first.
#[derive(Default)]
struct Unmatched(VecDeque<(Source, Report)>);

impl Unmatched {
    /// Returns the reports that are no doubles. A source that could not be read is `None`.
    fn merge(
        &mut self,
        logged: Option<Vec<Report>>,
        events: Option<Vec<Report>>,
        boot_ms: i64,
    ) -> Option<Vec<Report>> {
        let (has_log, has_events) = (logged.is_some(), events.is_some());
        // The log comes first, because only its lines say whether an error was fatal.
        let mut news: Vec<_> =
            logged.into_iter().flatten().filter(|report| self.is_new(Source::Log, *report)).collect();
        news.extend(events.into_iter().flatten().filter(|report| self.is_new(Source::Event, *report)));
        // A board that hangs may still owe events, however long ago they were logged.
        if has_events {
            self.0.retain(|(_, report)| boot_ms - report.boot_ms < DOUBLE_WITHIN_MS);
        }
        (has_log || has_events).then_some(news)
    }

    fn is_new(&mut self, source: Source, report: Report) -> bool {
        let is_double = |(other_source, other): &(Source, Report)| {
            let instances = other.xid.gpu_instance.zip(report.xid.gpu_instance);
            *other_source != source
                && other.xid.code == report.xid.code
                && instances.is_none_or(|(first, second)| first == second)
        };
        if let Some(position) = self.0.iter().position(is_double) {
            self.0.remove(position);
            return false;
        }
        if self.0.len() == MAX_UNMATCHED {
            self.0.pop_front();
        }
        self.0.push_back((source, report));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The codes that are new in a round at this second. `events` is `None` while the board hangs.
    fn round(board: &mut Unmatched, second: i64, logged: &[u64], events: Option<&[u64]>) -> Vec<u64> {
        let boot_ms = 1000 * second;
        let report = |code: &u64| Report { xid: Xid { code: *code, ..Xid::default() }, boot_ms };
        let reports = |codes: &[u64]| codes.iter().map(report).collect();
        let news = board.merge(Some(reports(logged)), events.map(reports), boot_ms);
        news.unwrap().iter().map(|report| report.xid.code).collect()
    }

    #[test]
    fn a_double_is_dropped_whichever_source_is_first_and_a_repeat_is_kept() {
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
