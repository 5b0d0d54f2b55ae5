//! Reading the CSV that `nvidia-smi --query-gpu` writes, as people really have it.
//!
//! The log is streamed. Only its first rows are looked at ahead of time, to learn the
//! spelling of its dates, its pace and its number of GPUs.

mod columns;
mod layout;
mod numbers;
mod row;
mod rows;
#[cfg(test)]
mod tests;
mod times;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use crate::metrics;
use crate::summary::{Frame, Note, NoteCode, RunGpu, Subject};
use row::Row;
use rows::Rows;
use times::Calendar;

const PREVIEW_ROWS: usize = 2000;
const MAX_GPUS: usize = 1024;
/// A clock that is set back by less than this counts as standing still.
const CLOCK_JITTER_MS: i64 = 2000;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct LogError {
    path: PathBuf,
    problem: String,
}

/// What a log cannot say for itself.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Reading the log")]
pub struct LogOptions {
    /// The fields of a log without a header, as given to --query-gpu
    #[arg(long, value_delimiter = ',', value_name = "FIELDS")]
    pub columns: Vec<String>,
    /// How timestamps are written, as in strftime: '%d/%m/%Y %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<String>,
    /// The time between readings, for a log without timestamps
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub log_interval: Option<Duration>,
    /// How many GPUs take turns in a log that has no index, UUID or bus ID
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_GPUS as i64))]
    pub gpu_count: Option<u32>,
    /// Only the GPUs with these indexes, where the others ran something else
    #[arg(long, value_delimiter = ',', value_name = "INDEXES")]
    pub only_gpus: Vec<u32>,
}

pub struct SmiLog {
    path: PathBuf,
    rows: Rows,
    preview: VecDeque<Row>,
    /// `None` for a log without timestamps.
    calendar: Option<Calendar>,
    interval_ms: i64,
    /// How many GPUs take turns, where rows do not name theirs.
    turns: usize,
    rows_read: usize,
    /// Empty for all.
    only_gpus: Vec<u32>,
    /// Each GPU's position, by what names it in the log.
    keys: HashMap<String, usize>,
    gpus: Vec<RunGpu>,
    /// Unix milliseconds of the first and the latest row.
    span: Option<(i64, i64)>,
    /// The row that belongs to the next frame.
    carried: Option<(u32, i64, Row)>,
    notes: Vec<String>,
}

impl SmiLog {
    pub fn open(path: &Path, options: &LogOptions) -> Result<Self, LogError> {
        Self::prepare(path, options).map_err(|problem| LogError { path: path.to_owned(), problem })
    }

    fn prepare(path: &Path, options: &LogOptions) -> Result<Self, String> {
        let mut rows = Rows::open(path, &options.columns)?;
        let preview: Vec<Row> = std::iter::from_fn(|| rows.next_row().transpose())
            .take(PREVIEW_ROWS)
            .collect::<Result<_, _>>()?;
        let first = preview.first().ok_or("it holds no readings")?;
        let mut log = Self {
            path: path.to_owned(),
            rows,
            preview: VecDeque::new(),
            calendar: None,
            interval_ms: options.log_interval.map_or(0, crate::clock::millis).min(86_400_000),
            turns: options
                .gpu_count
                .or(first.gpu_count)
                .map_or(1, |count| (count as usize).clamp(1, MAX_GPUS)),
            rows_read: 0,
            only_gpus: options.only_gpus.clone(),
            keys: HashMap::new(),
            gpus: Vec::new(),
            span: None,
            carried: None,
            notes: Vec::new(),
        };
        if log.interval_ms == 0 {
            log.learn_pace(&preview, options)?;
        }
        log.preview = preview.into();
        Ok(log)
    }

    fn learn_pace(&mut self, preview: &[Row], options: &LogOptions) -> Result<(), String> {
        let stamps: Vec<_> =
            preview.iter().map_while(|row| Some((row.line, row.timestamp.as_deref()?))).collect();
        if stamps.is_empty() {
            return Err(
                "it has no timestamp column; give the time between readings with --log-interval".into()
            );
        }
        let calendar = Calendar::detect(&stamps, options.time_format.as_deref())?;
        let times: Vec<i64> = stamps
            .iter()
            .map(|(line, text)| calendar.unix_ms(*line, text, None))
            .collect::<Result<_, _>>()?;
        if preview[0].key.is_none() && options.gpu_count.is_none() {
            self.turns = times::turns(&times).ok_or_else(|| {
                "its rows share timestamps but name no GPU; say how many GPUs it holds with --gpu-count"
                    .to_owned()
            })?;
            if self.turns > 1 {
                self.notes
                    .push(format!("the log names no GPUs; its timestamps show {} taking turns", self.turns));
            }
        }
        let of_first_gpu =
            preview.iter().zip(times).enumerate().filter(|(position, (row, _))| match row.key {
                Some(_) => row.key == preview[0].key,
                None => position % self.turns == 0,
            });
        let times: Vec<i64> = of_first_gpu.map(|(_, (_, time))| time).collect();
        let mut steps: Vec<i64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        steps.sort_unstable();
        self.interval_ms = steps.get(steps.len().saturating_sub(1) / 2).copied().unwrap_or(1000);
        if self.interval_ms == 0 {
            return Err(format!(
                "line {}: timestamps such as {:?} are too coarse to tell readings apart, as when a spreadsheet \
                 drops the seconds; use the original log, or give the time between readings with --log-interval",
                stamps[0].0, stamps[0].1
            ));
        }
        self.calendar = Some(calendar);
        Ok(())
    }

    /// One row of each GPU, timed from the first row of the log.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, LogError> {
        self.gather().map_err(|problem| self.error(problem))
    }

    pub fn error(&self, problem: String) -> LogError {
        LogError { path: self.path.clone(), problem }
    }

    fn gather(&mut self) -> Result<Option<Frame>, String> {
        let mut round: Vec<(u32, i64, Row)> = self.carried.take().into_iter().collect();
        let mut seen: HashSet<u32> = round.iter().map(|(gpu, ..)| *gpu).collect();
        while let Some((gpu, at_ms, row)) = self.next_row()? {
            let is_next_round = !seen.insert(gpu)
                || round.first().is_some_and(|(_, then_ms, _)| at_ms - then_ms > self.max_gap_ms());
            if is_next_round {
                self.carried = Some((gpu, at_ms, row));
                break;
            }
            round.push((gpu, at_ms, row));
        }
        let Some(&(_, at_ms, _)) = round.last() else {
            return Ok(None);
        };
        let rows = round.into_iter().map(|(gpu, read_ms, mut row)| {
            row.values.put(metrics::READING_AGE, Some(at_ms - read_ms).filter(|age| *age > 0));
            (Subject::Gpu(gpu), row.values)
        });
        Ok(Some(Frame { at_ms, rows: rows.collect() }))
    }

    /// The next row of a wanted GPU, and what tells that from the others.
    fn next_wanted(&mut self) -> Result<Option<(String, Row)>, String> {
        while let Some(mut row) =
            self.preview.pop_front().map_or_else(|| self.rows.next_row(), |row| Ok(Some(row)))?
        {
            let turn = self.rows_read % self.turns;
            self.rows_read += 1;
            let index = &mut row.gpu.identity.index;
            if row.key.is_none() {
                *index = Some(turn as u32);
            }
            let unnumbered = || format!("line {}: --only-gpus needs the field index", row.line);
            if self.only_gpus.is_empty() || self.only_gpus.contains(&index.ok_or_else(unnumbered)?) {
                return Ok(Some((row.key.take().unwrap_or_else(|| turn.to_string()), row)));
            }
        }
        let is_in_log = |index: &&u32| self.gpus.iter().any(|gpu| gpu.identity.index == Some(**index));
        self.only_gpus
            .iter()
            .find(|index| !is_in_log(index))
            .map_or(Ok(None), |index| Err(format!("it has no GPU {index}")))
    }

    fn next_row(&mut self) -> Result<Option<(u32, i64, Row)>, String> {
        let Some((key, row)) = self.next_wanted()? else {
            return Ok(None);
        };
        let gpu = match self.keys.get(&key).copied() {
            Some(gpu) => gpu,
            None if self.keys.len() == MAX_GPUS => {
                return Err(format!("line {}: more than {MAX_GPUS} GPUs", row.line));
            }
            None => {
                let mut gpu = row.gpu.clone();
                gpu.identity.index.get_or_insert(self.gpus.len() as u32);
                self.keys.insert(key, self.gpus.len());
                self.gpus.push(gpu);
                self.gpus.len() - 1
            }
        };
        if let (Some(was), Some(is)) = (&self.gpus[gpu].identity.uuid, &row.gpu.identity.uuid)
            && was != is
        {
            return Err(format!(
                "line {}: {is:?} has the index of {was:?}; give each node's log by itself",
                row.line
            ));
        }
        let unix_ms = self.time_of(&row, gpu)?;
        let first_ms = self.span.map_or(unix_ms, |(first_ms, _)| first_ms);
        self.span = Some((first_ms, unix_ms));
        Ok(Some((gpu as u32, unix_ms - first_ms, row)))
    }

    fn time_of(&self, row: &Row, gpu: usize) -> Result<i64, String> {
        let latest_ms = self.span.map(|(_, latest_ms)| latest_ms);
        let Some(calendar) = &self.calendar else {
            let step_ms = if gpu == 0 { self.interval_ms } else { 0 };
            return Ok(latest_ms.map_or(Timestamp::now().as_millisecond(), |latest_ms| latest_ms + step_ms));
        };
        let text = row
            .timestamp
            .as_ref()
            .ok_or_else(|| format!("line {}: unlike the rows before, it has no timestamp", row.line))?;
        let unix_ms =
            calendar.unix_ms(row.line, text, latest_ms.map(|latest_ms| latest_ms - CLOCK_JITTER_MS))?;
        match latest_ms {
            Some(latest_ms) if unix_ms < latest_ms - CLOCK_JITTER_MS => Err(format!(
                "line {}: {text:?} is earlier than the row before; sort the log by time",
                row.line
            )),
            _ => Ok(unix_ms.max(latest_ms.unwrap_or(unix_ms))),
        }
    }

    /// The GPUs met so far, by their position in frames.
    pub fn gpus(&self) -> &[RunGpu] {
        &self.gpus
    }

    /// The time of the first row, once a frame has been read.
    pub fn start(&self) -> Timestamp {
        self.span.and_then(|(first_ms, _)| Timestamp::from_millisecond(first_ms).ok()).unwrap_or_default()
    }

    /// A longer pause means that the logger was not running.
    pub fn max_gap_ms(&self) -> i64 {
        (5 * self.interval_ms).max(2000)
    }

    /// What was assumed or passed over, once the log has been read.
    pub fn notes(&self) -> Vec<Note> {
        let messages = self.notes.iter().cloned().chain(self.rows.notes());
        messages.map(|message| Note { code: NoteCode::Log, message }).collect()
    }
}
