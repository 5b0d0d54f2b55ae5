//! Tests against captures from real hardware, in the directory that GPUACCT_CAPTURES names.

// Each test program uses its own part of these.
#[allow(dead_code)]
#[path = "../cli/node.rs"]
mod node;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

mod amd;
mod devices;
mod series;
mod smi_text;
mod symbols;
mod sysfs;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

fn capture(name: &str) -> PathBuf {
    let dir = std::env::var_os("GPUACCT_CAPTURES").expect("GPUACCT_CAPTURES names the captures' directory");
    PathBuf::from(dir).join(name)
}

/// A link for each file, so that a test can replace one and leave the capture alone.
fn mirror(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        let names = fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name());
        names.for_each(|name| mirror(&from.join(&name), &to.join(&name)));
    } else {
        symlink(fs::canonicalize(from).unwrap(), to).unwrap();
    }
}
