//! The programs and libraries that the tests take from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::Run;

/// conda-forge has libpfm only as a part of its PAPI.
static LIBPFM: LazyLock<PathBuf> = LazyLock::new(|| installed("papi=7.2.0", "lib/libpfm.so.4"));
pub static ROCM_SMI: LazyLock<PathBuf> = LazyLock::new(|| installed("rocm-smi=7.0.2", "bin/rocm-smi"));

/// Returns the path of one of a package's files. Installs the package unless an earlier run has.
fn installed(package: &str, file: &str) -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(package.replace('=', "-"));
    if !prefix.join(file).exists() {
        Command::new("micromamba")
            .args(["create", "-y", "-c", "conda-forge", package, "-p"])
            .arg(&prefix)
            .out();
    }
    prefix.join(file)
}

/// Copies a libpfm that knows recent processors into a directory, for `LD_LIBRARY_PATH`. On one that
/// Debian 12's does not know, such as a Zen 5, PAPI counts nothing, not even software events.
pub fn install_libpfm(dir: &Path) {
    Command::new("install").args(["-D", "-t"]).arg(dir).arg(&*LIBPFM).out();
}
