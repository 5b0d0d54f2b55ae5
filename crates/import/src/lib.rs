//! Reading the logs that people keep with nvidia-smi: the CSV of `--query-gpu`, its plain tables
//! and the rows of `dmon`. amd-smi's CSV differs from the first only in its fields' names.
//!
//! A reader for the log's `kind` makes rows of its `text`. The `clock` times them, `rounds` finds
//! their GPUs where they name none, and this module gathers them into frames. Each of them adds
//! what it guessed or left out to the notes.
//!
//! The log is streamed. Only its first rows are looked at ahead of time, to learn the
//! spelling of its dates, its pace and its number of GPUs.

mod amd_smi;
mod calendar;
mod clock;
mod columns;
mod dmon;
mod gpu_count;
mod kind;
mod layout;
mod numbers;
mod omissions;
mod problem;
mod query;
pub mod replay;
mod rounds;
mod row;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use model::metrics::{self, human};
use model::{Frame, Note, NoteCode, RunGpu, Subject};
pub use problem::LogError;

use crate::clock::Clock;
use crate::gpu_count::GpuCount;
use crate::kind::{Kind, Reader};
use crate::problem::Problem;
use crate::rounds::Rounds;
use crate::row::Row;
use crate::text::Text;

const PREVIEW_ROWS: usize = 2000;
const MAX_GPUS: usize = 1024;

/// What a log cannot say for itself.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Reading the log")]
pub struct LogOptions {
    /// The fields, as --query-gpu or dmon names them, where the log has no header or other names
    #[arg(long, value_delimiter = ',', value_name = "FIELDS")]
    pub columns: Vec<String>,
    /// How timestamps are written, as in strftime: '%d/%m/%Y %H:%M:%S'
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<String>,
    /// The time between readings, for a log without timestamps
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub log_interval: Option<Duration>,
    /// When a log without dates began, in local time: 2026-03-14 or '2026-03-14 09:00'
    #[arg(long, value_name = "DATE")]
    pub log_start: Option<DateTime>,
    /// How many GPUs take turns in a log that has no index, UUID or bus ID
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_GPUS as i64))]
    pub gpu_count: Option<u32>,
    /// Only the GPUs with these indexes, where the others ran something else
    #[arg(long, value_delimiter = ',', value_name = "INDEXES")]
    pub only_gpus: Vec<u32>,
}

pub struct SmiLog {
    path: PathBuf,
    reader: Box<dyn Reader>,
    /// Says which other kinds of output were passed over.
    kind_note: Option<String>,
    preview: VecDeque<Row>,
    clock: Clock,
    /// `None` where rows name their GPUs.
    rounds: Option<Rounds>,
    /// Empty for all.
    only_gpus: Vec<u32>,
    /// Each GPU's position, by what names it in the log.
    keys: HashMap<String, usize>,
    gpus: Vec<RunGpu>,
    /// Unix milliseconds of the first row.
    start_ms: Option<i64>,
    frames: i64,
    /// The row that belongs to the next frame, after its GPU's position.
    carried: Option<(u32, Row)>,
}

impl SmiLog {
    pub fn open(path: &Path, options: &LogOptions) -> Result<Self, LogError> {
        Self::prepare(path, options).map_err(|problem| LogError { path: path.to_owned(), problem })
    }

    fn prepare(path: &Path, options: &LogOptions) -> Result<Self, Problem> {
        let file = File::open(path).map_err(Problem::new)?;
        let modified = file.metadata().and_then(|metadata| metadata.modified()).ok();
        let text = Text::new(file)?;
        let (kind, others) = Kind::of(&text, &options.columns)?;
        let mut reader = kind.reader(text, &options.columns)?;
        let preview: Vec<Row> = std::iter::from_fn(|| reader.next_row().transpose())
            .take(PREVIEW_ROWS)
            .collect::<Result<_, _>>()?;
        let first = preview.first().ok_or_else(|| {
            Problem::new([vec!["it holds no readings".to_owned()], reader.notes()].concat().join("; "))
        })?;

        let mut clock = Clock::new(&preview, kind, options, modified)?;
        let times = clock.times(&preview)?;
        let count = first.key.is_none().then(|| GpuCount::find(&preview, &times, options.gpu_count));
        let rounds = count.transpose()?.map(Rounds::new);
        let of_first_gpu = preview.iter().zip(times).filter(|(row, _)| row.key == first.key);
        let of_first_gpu = of_first_gpu.step_by(rounds.as_ref().map_or(1, Rounds::size));
        clock.learn_interval(first, &Vec::from_iter(of_first_gpu.map(|(_, time)| time)))?;

        let others = human::list(others.iter().map(|other| other.name().to_owned()).collect(), 2);
        Ok(Self {
            path: path.to_owned(),
            reader,
            kind_note: (!others.is_empty())
                .then(|| format!("the log is read for its {}, and not for its {others}", kind.name())),
            preview: preview.into(),
            clock,
            rounds,
            only_gpus: options.only_gpus.clone(),
            keys: HashMap::new(),
            gpus: Vec::new(),
            start_ms: None,
            frames: 0,
            carried: None,
        })
    }

    /// One row of each GPU, timed from the first row of the log.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, LogError> {
        self.gather().map_err(|problem| LogError { path: self.path.clone(), problem })
    }

    pub fn error(&self, cause: String) -> LogError {
        LogError { path: self.path.clone(), problem: Problem::new(cause) }
    }

    fn gather(&mut self) -> Result<Option<Frame>, Problem> {
        let mut round: Vec<(u32, Row)> = self.carried.take().into_iter().collect();
        let mut seen: HashSet<u32> = round.iter().map(|(gpu, _)| *gpu).collect();
        while let Some(row) = self.next_wanted()? {
            let gpu = self.position_of(&row)?;
            let is_next_round = !seen.insert(gpu)
                || round.first().is_some_and(|(_, first)| row.unix_ms - first.unix_ms > self.max_gap_ms());
            if is_next_round {
                self.carried = Some((gpu, row));
                break;
            }
            round.push((gpu, row));
        }
        let (Some((_, first)), Some((_, last))) = (round.first(), round.last()) else {
            return Ok(None);
        };
        let counted_ms = self.clock.counted_ms(self.frames);
        let start_ms = *self.start_ms.get_or_insert(counted_ms.unwrap_or(first.unix_ms));
        let last_ms = last.unix_ms;
        self.frames += 1;
        let rows = round.into_iter().map(|(gpu, mut row)| {
            row.values.put(metrics::READING_AGE, Some(last_ms - row.unix_ms).filter(|age| *age > 0));
            (Subject::Gpu(gpu), row.values)
        });
        Ok(Some(Frame { at_ms: counted_ms.unwrap_or(last_ms) - start_ms, rows: rows.collect() }))
    }

    fn next_timed(&mut self) -> Result<Option<Row>, Problem> {
        let mut row = self.preview.pop_front().map_or_else(|| self.reader.next_row(), |row| Ok(Some(row)))?;
        row.iter_mut().try_for_each(|row| self.clock.stamp(row))?;
        Ok(row)
    }

    /// The next row, with the index of its turn if the log names no GPUs.
    fn next_placed(&mut self) -> Result<Option<Row>, Problem> {
        loop {
            if let Some(row) = self.rounds.as_mut().and_then(Rounds::next_row) {
                return Ok(Some(row));
            }
            match (self.next_timed()?, &mut self.rounds) {
                (Some(row), None) if row.key.is_none() && self.gpus.len() > 1 => {
                    return Err(Problem::at(row.line, "unlike the rows before, it names no GPU"));
                }
                (row, None) => return Ok(row),
                (Some(row), Some(rounds)) => rounds.add(row)?,
                (None, Some(rounds)) => {
                    rounds.finish();
                    return Ok(rounds.next_row());
                }
            }
        }
    }

    /// The next row of a GPU that `--only-gpus` allows.
    fn next_wanted(&mut self) -> Result<Option<Row>, Problem> {
        while let Some(row) = self.next_placed()? {
            let index =
                || row.gpu.identity.index.ok_or(Problem::at(row.line, "--only-gpus needs the field index"));
            if self.only_gpus.is_empty() || self.only_gpus.contains(&index()?) {
                return Ok(Some(row));
            }
        }
        let is_in_log = |index: &&u32| self.gpus.iter().any(|gpu| gpu.identity.index == Some(**index));
        let absent = self.only_gpus.iter().find(|index| !is_in_log(index));
        absent.map_or(Ok(None), |index| Err(Problem::new(format!("it has no GPU {index}"))))
    }

    /// The position of a row's GPU, which is added if it is new.
    fn position_of(&mut self, row: &Row) -> Result<u32, Problem> {
        let key = row.key.clone().unwrap_or_else(|| row.gpu.identity.index.unwrap_or(0).to_string());
        let position = *self.keys.entry(key).or_insert(self.gpus.len());
        if position == MAX_GPUS {
            return Err(Problem::at(row.line, format!("more than {MAX_GPUS} GPUs")));
        }
        if position == self.gpus.len() {
            self.gpus.push(row.gpu.clone());
            self.gpus[position].identity.index.get_or_insert(position as u32);
        }
        update(&mut self.gpus[position], row)?;
        Ok(position as u32)
    }

    /// The GPUs met so far, by their position in frames.
    pub fn gpus(&self) -> &[RunGpu] {
        &self.gpus
    }

    /// The time of the first row, once a frame has been read.
    pub fn start(&self) -> Timestamp {
        self.start_ms.and_then(|start_ms| Timestamp::from_millisecond(start_ms).ok()).unwrap_or_default()
    }

    /// A longer pause means that the logger was not running.
    pub fn max_gap_ms(&self) -> i64 {
        self.clock.max_gap_ms()
    }

    /// What was guessed or left out, once the log has been read.
    pub fn notes(&self) -> Vec<Note> {
        let messages = (self.rounds.iter().flat_map(Rounds::notes))
            .chain(self.clock.notes())
            .chain(self.kind_note.clone())
            .chain(self.reader.notes());
        messages.map(|message| Note { code: NoteCode::Log, message }).collect()
    }
}

/// Adds to a GPU what its earlier rows lacked, and refuses a row that is of another board.
fn update(gpu: &mut RunGpu, row: &Row) -> Result<(), Problem> {
    let (known, new) = (&mut gpu.identity, &row.gpu.identity);
    for (was, is) in [(&known.uuid, &new.uuid), (&known.pci_address, &new.pci_address)] {
        if let Some((was, is)) = was.as_ref().zip(is.as_ref()).filter(|(was, is)| was != is) {
            let cause = format!("{is:?} has the index of {was:?}; give each node's log by itself");
            return Err(Problem::at(row.line, cause));
        }
    }
    match (&known.model, &new.model) {
        (Some(was), Some(is)) if was != is && row.key.is_none() => {
            let cause =
                format!("{is:?} has the turn of {was:?}; say how many GPUs the log holds with --gpu-count");
            return Err(Problem::at(row.line, cause));
        }
        (None, _) => known.model.clone_from(&new.model),
        _ => {}
    }
    known.memory_total_bytes = known.memory_total_bytes.or(new.memory_total_bytes);
    if gpu.start_snapshot.is_none() {
        gpu.start_snapshot.clone_from(&row.gpu.start_snapshot);
    }
    Ok(())
}
