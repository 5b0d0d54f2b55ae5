//! Work that the sampler has a short-lived `gpuacct` process do.
//!
//! PostgreSQL's client, TLS and the report templates are then never part of the process that
//! stays resident as root.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;

use config::{ClusterConfig, Config, Place};
use model::Record;
use serde::{Deserialize, Serialize};
use sys::{detach, programs};

/// What the hidden command `gpuacct sampler-task` reads from its standard input.
///
/// During an upgrade the sampler and `gpuacct` are of different releases for a moment. A task that
/// fails is tried again, so this format need not be stable.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Puts records in the cluster's database.
    Deliver { to: Place, cluster: Box<ClusterConfig>, records: Vec<Record> },
    /// Writes each record's reports to a directory.
    WriteReports { dir: PathBuf, config: Box<Config>, records: Vec<Record> },
}

impl Task {
    /// Runs the task to its end, which may never come. The error is what the process printed.
    pub(crate) fn run(&self) -> io::Result<()> {
        let program = programs::runnable_main();
        let mut command = detach::dependent_command(&program);
        command.arg("sampler-task").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let cannot_run = |error| io::Error::other(format!("cannot run {}: {error}", program.display()));
        let mut child = command.spawn().map_err(cannot_run)?;
        // If the process stops reading, its exit status and message say why.
        let _ = child.stdin.take().map(|mut input| input.write_all(&serde_json::to_vec(self)?));
        let output = child.wait_with_output()?;
        match String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("gpuacct: ") {
            _ if output.status.success() => Ok(()),
            "" => Err(io::Error::other(format!("{} ended with {}", program.display(), output.status))),
            message => Err(io::Error::other(message)),
        }
    }
}
