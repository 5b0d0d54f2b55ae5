//! Having systemd run an on-demand sampler in a transient unit, and so in a cgroup of its own.

use std::io;
use std::path::Path;

use sys::{detach, programs};

use super::role::Role;
use super::supervisor::RESTART_STATUS;
use crate::ipc::runtime_dir::RuntimeDir;

/// As in `slurm/gpuacct-sampler.service`, but the unit ends when the sampler exits with 0.
const PROPERTIES: [&str; 6] = [
    "Description=gpuacct sampler, started by a hook",
    "Before=slurmd.service",
    "Restart=on-failure",
    "NoNewPrivileges=yes",
    "OOMScoreAdjust=-500",
    // The sampler's messages reach the journal through syslog.
    "StandardError=null",
];

/// Returns once systemd has queued the start, or has such a unit already.
pub fn start(runtime: &RuntimeDir, config: Option<&Path>) -> io::Result<()> {
    let mut command = detach::dependent_command("systemd-run");
    command.args(["--quiet", "--no-block", "--no-ask-password", "--collect", "--unit", &unit(runtime)]);
    // Asking for a successor is no failure, so it should not be logged as one.
    let successor =
        ["SuccessExitStatus", "RestartForceExitStatus"].map(|key| format!("{key}={RESTART_STATUS}"));
    for property in PROPERTIES.into_iter().chain(successor.iter().map(String::as_str)) {
        command.args(["--property", property]);
    }
    let output = command
        .arg(programs::installed_main())
        .arg("sampler")
        .args(Role::OnDemand.args(config))
        .output()
        .map_err(|error| io::Error::other(format!("cannot run systemd-run: {error}")))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    if output.status.success() || complaint.contains("already") {
        return Ok(());
    }
    Err(io::Error::other(format!("systemd-run failed: {}", complaint.trim())))
}

/// One name for each runtime directory, so that systemd runs at most one sampler for it.
fn unit(runtime: &RuntimeDir) -> String {
    let dir = runtime.path().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("gpuacct-sampler{dir}.service")
}
