//! A scratch directory for instrumented programs to record into, read back as the sampler would.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use gpuacct_format::rank::{self, RankFile, Timer, Value};
use gpuacct_format::{Process, trace};
use tempfile::TempDir;

use crate::support::{GPUACCT, Run, instrument, text};

pub struct Recording(TempDir);

/// A program that has said that it is ready, and now waits for its standard input to close.
pub struct Waiting(pub Child);

impl Recording {
    pub fn new() -> Self {
        let recording = Self(tempfile::Builder::new().prefix("gpuacct-").tempdir().unwrap());
        fs::create_dir(recording.path("ranks")).unwrap();
        fs::write(recording.path("gpuacct.toml"), "").unwrap();
        recording
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    /// Compiles a C program of the project's, which `./STEM` then runs.
    pub fn build(&self, compiler: &str, source: &str) {
        instrument::compile(compiler, source, &self.0.path().join(Path::new(source).file_stem().unwrap()));
    }

    /// With an environment that has nothing but the way to this directory and to the libraries. Any
    /// that a test has put in `lib` take the place of the system's.
    pub fn command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.0.path()).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.0.path())
            .env("GPUACCT_CONFIG", self.path("gpuacct.toml"));
        command
            .env("GPUACCT_RANK_DIR", self.path("ranks"))
            .env("GPUACCT_LIBRARY_DIR", instrument::library_dir());
        command.envs(self.path("lib").exists().then(|| ("LD_LIBRARY_PATH", self.path("lib"))));
        command
    }

    pub fn exec(&self, args: &[&str]) -> Command {
        self.command(GPUACCT, &[&["exec"], args].concat())
    }

    pub fn files_in(&self, relative: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path(relative)).unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// By rank, and then by age.
    pub fn ranks(&self) -> Vec<RankFile> {
        let read = |path: &PathBuf| rank::read(&File::open(path).unwrap()).unwrap();
        let mut files: Vec<_> = self.files_in("ranks").iter().map(read).collect();
        files.sort_by_key(|file| (file.process.rank, file.process.start_ns));
        files
    }

    #[track_caller]
    pub fn rank(&self) -> RankFile {
        let [file] = self.ranks().try_into().expect("there is one rank file");
        file
    }

    /// The one trace, with its events in the order of their starts.
    #[track_caller]
    pub fn trace(&self) -> (Process, Vec<trace::Event>) {
        let [path] = self.files_in("gpuacct-trace/no-job").try_into().expect("there is one trace file");
        let file = File::open(path).unwrap();
        let (process, events) = trace::read(&file).unwrap();
        let mut events: Vec<_> = events.map(Result::unwrap).collect();
        events.sort_by_key(|event| event.start_ns);
        (process, events)
    }
}

/// The standard output of a program that must succeed and must not complain.
#[track_caller]
pub fn quietly(command: &mut Command) -> String {
    let output = command.exits(0);
    assert_eq!(text(&output.stderr), "");
    text(&output.stdout)
}

impl Waiting {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut waiting = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(waiting.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        waiting
    }

    /// Leaves its standard input open, for its children.
    pub fn kill(&mut self) {
        let input = self.0.stdin.take();
        let _ = self.0.kill().and_then(|()| self.0.wait());
        self.0.stdin = input;
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.kill();
    }
}

#[track_caller]
pub fn timer<'a>(timers: &'a [Timer], name: &str) -> &'a Timer {
    timers.iter().find(|timer| timer.name == name).unwrap_or_else(|| panic!("no {name} in {timers:#?}"))
}

/// Each timer's name and calls, by name.
pub fn calls(file: &RankFile) -> Vec<(&str, u64)> {
    let mut calls: Vec<_> = file.timers.iter().map(|timer| (timer.name.as_str(), timer.calls)).collect();
    calls.sort_unstable();
    calls
}

#[track_caller]
pub fn statistic(file: &RankFile, name: &str) -> Value {
    let mut statistics = file.groups.iter().flat_map(|group| &group.statistics);
    statistics
        .find(|statistic| statistic.name == name)
        .unwrap_or_else(|| panic!("no {name} in {file:#?}"))
        .value
}
