//! A host to install on: this machine's files, under overlays that only its namespaces see.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::lab::source;
use crate::support::Run;

/// A script that lays a scratch layer over each directory. `/run` must be a tmpfs of the namespace's own.
pub fn overlay(dirs: &str) -> String {
    format!(
        r#"for dir in {dirs}; do
            layer=/run/layers$dir
            mkdir -p $layer/upper $layer/work
            mount -t overlay -o lowerdir=$dir,upperdir=$layer/upper,workdir=$layer/work scratch $dir
        done"#
    )
}

/// No systemd runs here, so this notes what it would have been asked.
pub const FAKE_SYSTEMD: &str = r#"mkdir -p /run/systemd/system
    printf '#!/bin/sh\necho "$*" >>/run/systemctl.calls\n' | install -m 755 /dev/stdin /usr/bin/systemctl"#;

pub struct Host {
    /// Holds the namespaces until its input is closed. Their processes all end with it.
    holder: Child,
    init: String,
}

impl Host {
    pub fn new() -> Self {
        // Indexing every manual page of the machine would take longer than the tests.
        let no_index = "rm -f /var/lib/man-db/auto-update";
        let prepare = format!(
            "mount -t tmpfs -o mode=755 tmpfs /run\n{}\n{FAKE_SYSTEMD}\n{no_index}\necho ready\ncat\ntrue",
            overlay("/usr /etc /var")
        );
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--pid", "--fork", "--mount-proc", "bash", "-ec", &prepare]);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let first_line = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(first_line.map(Result::unwrap).as_deref(), Some("ready"));
        let init = Command::new("pgrep").args(["-P", &holder.id().to_string()]).out().trim().to_owned();
        Self { holder, init }
    }

    /// A script of root's, run in the checkout.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.init, "--mount", "--pid", "env", "--chdir"]).arg(source(""));
        command.args(["bash", "-euo", "pipefail", "-c", script]).stdin(Stdio::null());
        command.env("GPUACCT_SYSLOG", "/run/no-syslog");
        command
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.shell(script).out()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}
