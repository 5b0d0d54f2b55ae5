//! Handing a text to another program, without depending on its goodwill.

use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use wait_timeout::ChildExt;

const MAX_COMPLAINT_BYTES: u64 = 1000;

/// Runs a command on some input. A failure carries what the command said.
pub fn feed(command: &mut Command, input: &str, timeout: Duration) -> io::Result<()> {
    // Files, because a pipe blocks on a program that does not read, or leaves a daemon behind.
    let (mut stdin, mut stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    let mut child = command.stdin(stdin).stdout(Stdio::null()).stderr(stderr.try_clone()?).spawn()?;
    let Some(status) = child.wait_timeout(timeout)? else {
        let _ = child.kill();
        // On a hung file system even a killed process lingers.
        std::thread::spawn(move || child.wait());
        return Err(io::Error::other(format!("no answer within {}", humantime::format_duration(timeout))));
    };
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    stderr.rewind()?;
    stderr.take(MAX_COMPLAINT_BYTES).read_to_end(&mut said)?;
    Err(io::Error::other(match String::from_utf8_lossy(&said).trim().trim_start_matches("gpuacct: ") {
        "" => status.to_string(),
        complaint => complaint.to_owned(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_neither_reads_nor_ends_is_given_up() {
        let error = feed(Command::new("sleep").arg("600"), &"x".repeat(1 << 20), Duration::from_millis(50));
        assert_eq!(error.unwrap_err().to_string(), "no answer within 50ms");
    }
}
