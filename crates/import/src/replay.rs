//! A driver that plays an nvidia-smi log in real time, from the moment it is opened.

use std::sync::Arc;
use std::time::Instant;

use model::metrics::{self, Values};
use model::{RunGpu, Subject};
use probes::gpu::{Board, Depth, Driver, GpuError, Inventory, Opener, Reading};
use sys::clock;

use crate::{LogError, SmiLog};

/// A replay holds its log in memory. This is nearly three days of eight GPUs, read every second.
const MAX_ROWS: usize = 2_000_000;

pub struct Recording {
    /// Each GPU with its rows and their times.
    gpus: Vec<(RunGpu, Vec<(i64, Values)>)>,
    /// How long a row stands before it counts as a gap, or as the end.
    max_gap_ms: i64,
}

impl Recording {
    pub fn load(log: &mut SmiLog) -> Result<Self, LogError> {
        let mut rows: Vec<Vec<(i64, Values)>> = Vec::new();
        let mut count = 0;
        while let Some(frame) = log.next_frame()? {
            count += frame.rows.len();
            if count > MAX_ROWS {
                let problem = format!(
                    "it has more than {MAX_ROWS} rows, too many to replay; `gpuacct import` takes any number"
                );
                return Err(log.error(problem));
            }
            rows.resize_with(log.gpus().len(), Vec::new);
            for (subject, mut values) in frame.rows {
                if let Subject::Gpu(position) = subject {
                    values.put(metrics::READING_AGE, None);
                    rows[position as usize].push((frame.at_ms, values));
                }
            }
        }
        let mut gpus: Vec<_> = log.gpus().iter().cloned().zip(rows).collect();
        gpus.sort_by_key(|(gpu, _)| gpu.identity.index);
        Ok(Self { gpus, max_gap_ms: log.max_gap_ms() })
    }

    pub fn into_opener(self) -> Opener {
        let recording = Arc::new(self);
        Arc::new(move || Ok(Arc::new(Replay { recording: recording.clone(), began: Instant::now() })))
    }
}

struct Replay {
    recording: Arc<Recording>,
    began: Instant,
}

impl Driver for Replay {
    fn board_count(&self) -> u32 {
        self.recording.gpus.len() as u32
    }

    fn board(&self, index: u32) -> Result<Box<dyn Board + '_>, GpuError> {
        Ok(Box::new(ReplayedBoard { replay: self, index: index as usize }))
    }
}

struct ReplayedBoard<'a> {
    replay: &'a Replay,
    index: usize,
}

impl Board for ReplayedBoard<'_> {
    fn inventory(&mut self) -> Result<Inventory, GpuError> {
        let mut board = self.replay.recording.gpus[self.index].0.identity.clone();
        board.uuid.get_or_insert(format!("replay-{}", self.index));
        Ok(Inventory { board, ..Inventory::default() })
    }

    fn read(&mut self, depth: Depth) -> Reading {
        let Replay { recording, began } = self.replay;
        let (gpu, rows) = &recording.gpus[self.index];
        let now_ms = clock::millis(began.elapsed());
        let played = rows.partition_point(|(at_ms, _)| *at_ms <= now_ms);
        let row = rows.get(played.saturating_sub(1));
        let row = row.filter(|(at_ms, _)| (now_ms - at_ms).abs() <= recording.max_gap_ms);
        Reading {
            values: row.map(|(_, values)| values.clone()).unwrap_or_default(),
            snapshot: gpu.start_snapshot.clone().filter(|_| depth == Depth::Snapshot),
            ..Reading::default()
        }
    }
}
