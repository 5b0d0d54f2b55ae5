//! The command under `gpuacct run`: it gets our signals, and we get its orphans.

use std::ffi::{OsString, c_int};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::WaitOptions;
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const PASSED_ON: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(Clone, Copy, Debug)]
pub struct Exit {
    pub status: i32,
    pub signal: i32,
}

impl Exit {
    pub fn shell_status(self) -> u8 {
        (if self.signal > 0 { 128 + self.signal } else { self.status }) as u8
    }
}

pub struct Child {
    pid: Pid,
    /// Gets a message whenever some child of ours has ended.
    endings: Receiver<()>,
}

impl Child {
    pub fn spawn(words: &[OsString], variables: &[(String, String)]) -> io::Result<Self> {
        // Orphans stay our descendants, and so stay counted.
        nix::sys::prctl::set_child_subreaper(true)?;
        // A handler would undo nohup for the command, which inherits only what is ignored.
        let ignored =
            procfs::process::Process::myself().and_then(|me| me.status()).map_or(0, |status| status.sigign);
        let handled = PASSED_ON.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(handled.chain([SIGCHLD]))?;
        // Naming our own group makes this a real fork. After a vfork the kernel would count all
        // of our resident memory towards the command's peak.
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(variables.iter().cloned()).gid(nix::unistd::getgid().as_raw());
        let pid = Pid::from_raw(command.spawn()?.id() as i32);
        let (sender, endings) = mpsc::channel();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for info in signals.forever() {
                // The terminal sends Ctrl-C to the command itself, which must not get it twice.
                let is_from_terminal =
                    info.si_code == libc::SI_KERNEL && [SIGINT, SIGQUIT].contains(&info.si_signo);
                if info.si_signo == SIGCHLD {
                    let _ = sender.send(());
                } else if !is_from_terminal {
                    let _ = kill(pid, Signal::try_from(info.si_signo).ok());
                }
            }
        })?;
        Ok(Self { pid, endings })
    }

    /// Waits for the command for at most this long, reaping any orphans meanwhile.
    pub fn wait(&mut self, patience: Duration) -> Option<Exit> {
        let until = Instant::now() + patience;
        loop {
            let mut exit = None;
            // nix's waitpid loses the status of a child that a real-time signal ended.
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                if pid.as_raw_pid() == self.pid.as_raw() {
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
