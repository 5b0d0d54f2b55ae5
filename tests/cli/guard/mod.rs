//! What makes an installation safe: `doctor`, the modes of files, and users' text.

mod doctor;
mod modes;
mod text;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::node::Node;

impl Node {
    fn chmod(&self, relative: &str, mode: u32) {
        fs::set_permissions(self.path(relative), Permissions::from_mode(mode)).unwrap();
    }

    fn mkdir(&self, relative: &str) {
        fs::create_dir_all(self.path(relative)).unwrap();
    }

    /// Installs a shell script, in which `@` stands for the node's directory. Another process
    /// writes it, because a descriptor of ours could linger in a fork and keep it from running.
    fn install_script(&self, relative: &str, body: &str) {
        use crate::support::Run;
        self.write("script", format!("#!/bin/sh\n{}\n", self.placed(body)));
        std::process::Command::new("install")
            .arg("-D")
            .args([self.path("script"), self.path(relative)])
            .out();
    }

    fn placed(&self, text: &str) -> String {
        text.replace("@/", self.path("").to_str().unwrap())
    }
}
