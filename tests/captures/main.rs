//! Tests against captures from real hardware, in the directory that GPUACCT_CAPTURES names.

// Each test program uses its own part of these.
#[allow(dead_code)]
#[path = "../cli/node.rs"]
mod node;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

mod devices;
mod series;
mod smi_text;
mod symbols;
mod sysfs;

use std::path::PathBuf;

fn capture(name: &str) -> PathBuf {
    let dir = std::env::var_os("GPUACCT_CAPTURES").expect("GPUACCT_CAPTURES names the captures' directory");
    PathBuf::from(dir).join(name)
}
