//! Starting the command under `gpuacct run`, forwarding signals to it, and reaping it and its orphans.

use std::collections::BTreeSet;
use std::ffi::{OsString, c_int};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp};
use rustix::process::WaitOptions;
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::group_signal::GroupSignalDetector;

const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
/// Once the command has ended, these are meant for us.
const STOPPING: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// Signals that arrive within this time are handled together, because Slurm and `timeout` signal the
/// processes of a group one after another.
const SIGNAL_WINDOW: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: i32,
    pub signal: i32,
}

impl Exit {
    /// Returns the exit status that a shell would report.
    pub fn shell_status(self) -> u8 {
        (if self.signal > 0 { 128 + self.signal } else { self.status }) as u8
    }
}

pub struct Child {
    pid: Pid,
    /// Gets a message whenever some child of ours has ended.
    endings: Receiver<()>,
    has_ended: Arc<AtomicBool>,
    must_stop: Arc<AtomicBool>,
}

impl Child {
    pub fn spawn(words: &[OsString], variables: &[(String, String)]) -> io::Result<Self> {
        // Ignored signals get no handler, so that the command still ignores them, as under nohup.
        let ignored =
            procfs::process::Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign);
        let handled: Vec<_> =
            FORWARDED.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0).collect();
        // If this cannot start, a signal may reach the command twice.
        let mut detector = GroupSignalDetector::start(&handled).ok();
        // Orphans stay our descendants, and so stay counted.
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut signals = Signals::new(handled.into_iter().chain([SIGCHLD]))?;
        // Setting the gid makes the standard library use fork. After a vfork, the kernel would count all
        // of our resident memory towards the command's peak.
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(variables.iter().cloned()).gid(nix::unistd::getgid().as_raw());
        let pid = Pid::from_raw(command.spawn()?.id() as i32);
        let (sender, endings) = mpsc::channel();
        let child = Self { pid, endings, has_ended: Arc::default(), must_stop: Arc::default() };
        let has_ended = child.has_ended.clone();
        let must_stop = child.must_stop.clone();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            loop {
                let mut received: BTreeSet<c_int> = signals.wait().collect();
                if received.iter().any(|signal| *signal != SIGCHLD) {
                    let is_for_us = has_ended.load(Ordering::SeqCst);
                    // The shell may have reported a signal just before our own copy of it arrived.
                    let since = Instant::now() - SIGNAL_WINDOW;
                    std::thread::sleep(SIGNAL_WINDOW);
                    received.extend(signals.pending());
                    let sent_to_group = detector
                        .as_mut()
                        .and_then(|shell| shell.signals_since(since).ok())
                        .unwrap_or_default();
                    let is_in_our_group = getpgid(Some(pid)) == Ok(getpgrp());
                    for signal in received.iter().copied().filter(|signal| *signal != SIGCHLD) {
                        if has_ended.load(Ordering::SeqCst) {
                            must_stop.fetch_or(is_for_us && STOPPING.contains(&signal), Ordering::SeqCst);
                        } else if !(is_in_our_group && sent_to_group.contains(&signal)) {
                            let _ = kill(pid, Signal::try_from(signal).ok());
                        }
                    }
                }
                let _ = sender.send(());
            }
        })?;
        Ok(child)
    }

    /// Whether a signal has told us to stop, after the command had ended.
    pub fn is_told_to_stop(&self) -> bool {
        self.must_stop.load(Ordering::SeqCst)
    }

    /// Waits for the command for at most this long, reaping any orphans meanwhile.
    pub fn wait(&mut self, timeout: Duration) -> Option<Exit> {
        let until = Instant::now() + timeout;
        loop {
            let mut exit = None;
            // nix's waitpid loses the status of a child that a real-time signal ended.
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                if pid.as_raw_pid() == self.pid.as_raw() {
                    self.has_ended.store(true, Ordering::SeqCst);
                    exit = Some(Exit {
                        status: status.exit_status().unwrap_or(0),
                        signal: status.terminating_signal().unwrap_or(0),
                    });
                }
            }
            if exit.is_some()
                || self.endings.recv_timeout(until.saturating_duration_since(Instant::now())).is_err()
            {
                return exit;
            }
        }
    }
}
