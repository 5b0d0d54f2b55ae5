//! The settings, read once from the environment. An invalid value is reported, and the default is used.

use std::path::{self, PathBuf};

use gpuacct_format::EventKind;
use gpuacct_format::layout::trace::DEFAULT_DIR;

/// How much is traced. The numbers are those of the C API.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Off = 0,
    Coupling = 1,
    Regions = 2,
}

pub struct Settings {
    /// The directory for the rank file, or `None` if it does not exist.
    pub rank_dir: Option<PathBuf>,
    pub trace: TraceSettings,
    pub stats_selection: String,
    pub refreshes_stats: bool,
    pub problems: Vec<String>,
}

pub struct TraceSettings {
    pub level: Level,
    pub traces_setup: bool,
    /// The job's own subdirectory of the trace directory.
    pub dir: PathBuf,
    pub stride: u32,
    /// The number of events that each thread's buffer holds.
    pub capacity: usize,
    pub flushes_when_full: bool,
    pub max_bytes: usize,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).and_then(|path| path::absolute(path).ok())
}

#[derive(Default)]
struct EnvReader {
    problems: Vec<String>,
}

impl EnvReader {
    fn read<T>(&mut self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let text = variable(name)?;
        let value = parse(&text.to_ascii_lowercase());
        if value.is_none() {
            self.problems.push(format!("{name}={text} was ignored: it must be {expected}"));
        }
        value
    }

    fn switch(&mut self, name: &str) -> Option<bool> {
        self.read(name, "on or off", switch)
    }

    fn count(&mut self, name: &str, max: usize) -> Option<usize> {
        let parse = |text: &str| text.parse().ok().filter(|count| (1..=max).contains(count));
        self.read(name, &format!("a number from 1 to {max}"), parse)
    }
}

fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" | "none" => Some(false),
        _ => None,
    }
}

fn level(text: &str) -> Option<Level> {
    match text {
        "2" | "regions" => Some(Level::Regions),
        "coupling" => Some(Level::Coupling),
        _ => switch(text).map(|is_on| if is_on { Level::Coupling } else { Level::Off }),
    }
}

fn rank_dir() -> Option<PathBuf> {
    let of_job = || {
        let runtime = path_variable("GPUACCT_RUNTIME_DIR").unwrap_or("/run/gpuacct".into());
        Some(runtime.join("ranks").join(variable("SLURM_JOB_ID")?))
    };
    path_variable("GPUACCT_RANK_DIR").or_else(of_job).filter(|dir| dir.is_dir())
}

fn trace_dir() -> PathBuf {
    let default = || {
        let work = path_variable("SLURM_JOB_WORK_DIR").or_else(|| path_variable("SLURM_SUBMIT_DIR"));
        work.or_else(|| std::env::current_dir().ok()).unwrap_or_default().join(DEFAULT_DIR)
    };
    let job = variable("GPUACCT_JOB_ID").or_else(|| variable("SLURM_JOB_ID")).unwrap_or("no-job".into());
    path_variable("GPUACCT_TRACE_DIR").unwrap_or_else(default).join(job.replace('/', "_"))
}

impl Settings {
    pub fn read() -> Self {
        let mut reader = EnvReader::default();
        let level = reader.read("GPUACCT_TRACE", "off, coupling or regions", level).unwrap_or(Level::Off);
        Self {
            rank_dir: rank_dir(),
            trace: TraceSettings {
                level,
                traces_setup: reader.switch("GPUACCT_TRACE_SETUP").unwrap_or(level != Level::Off),
                dir: trace_dir(),
                stride: reader.count("GPUACCT_TRACE_STRIDE", 1_000_000_000).unwrap_or(1) as u32,
                capacity: reader.count("GPUACCT_TRACE_CAPACITY", 1 << 20).unwrap_or(4096),
                flushes_when_full: reader.switch("GPUACCT_TRACE_AUTOFLUSH").unwrap_or(true),
                max_bytes: reader.count("GPUACCT_TRACE_MAX_MIB", 1 << 20).unwrap_or(256) << 20,
            },
            stats_selection: variable("GPUACCT_STATS").unwrap_or("all".into()),
            refreshes_stats: reader.switch("GPUACCT_STATS_REFRESH").unwrap_or(true),
            problems: reader.problems,
        }
    }

    pub fn is_recording(&self) -> bool {
        self.rank_dir.is_some() || self.trace.level != Level::Off || self.trace.traces_setup
    }
}

impl TraceSettings {
    /// Returns a mask of the kinds of event that are traced. A kind's number is the position of its bit.
    pub fn kinds(&self) -> u32 {
        use EventKind::*;
        let includes = |kind: &EventKind| match kind {
            Init | DefineComponent | SyncDefinitions | EndDefinitions | Finalize => self.traces_setup,
            Get | AsyncGet | Put | Update | Wait => self.level >= Level::Coupling,
            Region => self.level >= Level::Regions,
        };
        (0..32).filter_map(EventKind::from_number).filter(includes).map(|kind| 1 << kind as u32).sum()
    }
}
