//! Packages from PyPI, for Debian's Python.

use std::path::Path;
use std::process::Command;

use crate::support::Run;

pub fn install(packages: &[&str], dir: &Path) {
    let mut pip = Command::new("/usr/bin/python3");
    pip.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target"]);
    pip.arg(dir).args(packages).out();
}
