//! Starting processes from a hook: those that may outlive it, and those that must not.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;

/// A command that inherits only the standard streams, whatever libraries have left open.
pub fn fresh_command(program: &Path) -> Command {
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    Command::new(program)
}

/// A command in a session of its own, which holds none of our descriptors.
///
/// Slurm kills a hook's process group when it exits, and waits for whoever holds its output.
pub fn command(program: &Path) -> Command {
    let mut command = fresh_command(program);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: between fork and exec this makes one async-signal-safe call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
    command
}

/// Has the kernel kill this process when the thread that started it ends.
pub fn end_with_parent() -> io::Result<()> {
    Ok(set_pdeathsig(Signal::SIGKILL)?)
}

/// A command that is killed when the thread that starts it ends.
pub fn dependent_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // SAFETY: between fork and exec this makes one async-signal-safe call and allocates nothing.
    unsafe { command.pre_exec(end_with_parent) };
    command
}
