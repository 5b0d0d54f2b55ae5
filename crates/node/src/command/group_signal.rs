//! Detecting signals that were sent to our whole process group, which the command has received already.
//!
//! The kernel does not say whether a signal went to a process, its group or its whole cgroup.
//! So an idle shell runs in our group and reports which signals it receives. It is not our descendant,
//! so it counts towards no figure. It has another name, so `killall gpuacct` does not reach it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::Instant;

use nix::unistd::fork;

/// Answers each line of input with an empty line. The traps print each signal's number on a line of its
/// own. `read` fails both at the end of its input and for a signal, and `woken` tells the two apart.
const LISTEN: &str = r#"while read -r _ && echo || [ "$woken" ]; do woken=; done"#;

pub struct GroupSignalDetector {
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
    /// When the shell last reported each signal.
    reported_at: BTreeMap<c_int, Instant>,
}

impl GroupSignalDetector {
    /// Starts the shell. Call this before the process becomes a subreaper, or it would adopt the shell.
    pub fn start(signals: &[c_int]) -> io::Result<Self> {
        let traps: String = signals.iter().map(|n| format!("trap 'echo {n}; woken=1' {n}; ")).collect();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &(traps + LISTEN)]).env_clear().current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // SAFETY: the child has one thread, and the copy that does not go on to exec only exits.
        unsafe { command.pre_exec(|| if fork()?.is_parent() { libc::_exit(0) } else { Ok(()) }) };
        let mut parent = command.spawn()?;
        let pipes = parent.stdin.take().zip(parent.stdout.take());
        parent.wait()?;
        let (questions, answers) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let mut detector = Self { questions, answers: BufReader::new(answers), reported_at: BTreeMap::new() };
        // Once it answers, its traps are set.
        detector.signals_since(Instant::now()).map(|_| detector)
    }

    /// Asks the shell what it has received, and returns the signals that it has reported since this moment.
    pub fn signals_since(&mut self, since: Instant) -> io::Result<Vec<c_int>> {
        self.questions.write_all(b"\n")?;
        for line in (&mut self.answers).lines() {
            let Ok(signal) = line?.parse() else { break };
            self.reported_at.insert(signal, Instant::now());
        }
        Ok(self.reported_at.iter().filter(|(_, at)| **at >= since).map(|(signal, _)| *signal).collect())
    }
}
