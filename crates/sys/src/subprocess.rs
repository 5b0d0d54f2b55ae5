//! Running another program to its end, with a timeout.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};
use wait_timeout::ChildExt;

/// How much of a failed program's standard error is kept, from its end.
const MAX_STDERR_BYTES: u64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum SubprocessError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    #[error("{}", if stderr.is_empty() { status.to_string() } else { stderr.clone() })]
    Failed { status: ExitStatus, stderr: String },
}

/// Runs a command with `input` as its standard input, and returns its standard output. A command
/// that has not ended within `timeout` is killed.
pub fn run(command: &mut Command, input: &[u8], timeout: Duration) -> Result<String, SubprocessError> {
    // Pipes would block on a program that does not read, or that leaves a daemon behind.
    let mut stdin = memory_file()?;
    let stdout = memory_file()?;
    let stderr = memory_file()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut child = command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
    match child.wait_timeout(timeout)? {
        Some(status) if status.success() => Ok(tail(stdout, u64::MAX)?),
        Some(status) => {
            let stderr = tail(stderr, MAX_STDERR_BYTES)?;
            Err(SubprocessError::Failed {
                status,
                stderr: stderr.trim().trim_start_matches("gpuacct: ").into(),
            })
        }
        None => {
            let _ = child.kill();
            // On a hung file system even a killed process lingers, so another thread reaps it.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
            Err(SubprocessError::Timeout(timeout))
        }
    }
}

/// Makes a file that needs no writable directory and no room on a disk.
fn memory_file() -> io::Result<File> {
    Ok(memfd_create(c"gpuacct", MFdFlags::MFD_CLOEXEC)?.into())
}

fn tail(mut file: File, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(io::SeekFrom::Start(file.metadata()?.len().saturating_sub(max_bytes)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Result<String, String> {
        run(Command::new("sh").args(["-c", script]), b"input", Duration::from_mins(1))
            .map_err(|e| e.to_string())
    }

    #[test]
    fn a_program_gives_its_output_or_its_complaint() {
        assert_eq!(shell("cat; echo aside >&2"), Ok("input".to_owned()));
        assert_eq!(shell("echo half; echo why >&2; exit 1"), Err("why".to_owned()));
        assert_eq!(shell("exit 3"), Err("exit status: 3".to_owned()));
    }

    #[test]
    fn a_program_that_neither_reads_nor_ends_is_given_up() {
        let error = run(Command::new("sleep").arg("600"), &vec![0; 1 << 20], Duration::from_millis(50));
        assert_eq!(error.unwrap_err().to_string(), "no answer within 50ms");
    }
}
