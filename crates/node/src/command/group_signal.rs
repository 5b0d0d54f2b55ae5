//! Detecting signals that were sent to our whole process group, which the command has received already.
//!
//! The kernel does not say whether a signal went to a process, its group or its whole cgroup.
//! So an idle shell runs in our group and reports which signals it receives. It is not our descendant,
//! so it counts towards no figure. It has another name, so `killall gpuacct` does not reach it.

use std::ffi::c_int;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use nix::unistd::fork;

/// Answers each line of input with the signals since the last one. `read` fails both at the end of its
/// input and for a signal, and `woken` tells the two apart.
const LISTEN: &str = r#"while read -r _ && { echo "$had"; had=; } || [ "$woken" ]; do woken=; done"#;

pub struct GroupSignalDetector {
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl GroupSignalDetector {
    /// Starts the shell. Call this before the process becomes a subreaper, or it would adopt the shell.
    pub fn start(signals: &[c_int]) -> io::Result<Self> {
        let traps: String =
            signals.iter().map(|n| format!("trap 'had=\"$had {n}\" woken=1' {n}; ")).collect();
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &(traps + LISTEN)]).env_clear().current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // SAFETY: the child has one thread, and the copy that does not go on to exec only exits.
        unsafe { command.pre_exec(|| if fork()?.is_parent() { libc::_exit(0) } else { Ok(()) }) };
        let mut parent = command.spawn()?;
        let pipes = parent.stdin.take().zip(parent.stdout.take());
        parent.wait()?;
        let (questions, answers) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let mut detector = Self { questions, answers: BufReader::new(answers) };
        // Once it answers, its traps are set.
        detector.take_signals().map(|_| detector)
    }

    /// Returns the signals that the shell has received since the previous call.
    pub fn take_signals(&mut self) -> io::Result<Vec<c_int>> {
        let mut line = String::new();
        self.questions.write_all(b"\n")?;
        self.answers.read_line(&mut line)?;
        Ok(line.split_whitespace().filter_map(|number| number.parse().ok()).collect())
    }
}
