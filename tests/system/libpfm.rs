//! A libpfm that knows recent processors. On one that Debian 12's does not know, such as a Zen 5, PAPI
//! counts nothing, not even software events.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::Run;

/// conda-forge has it only as a part of its PAPI.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("papi");
    let library = prefix.join("lib/libpfm.so.4");
    if !library.exists() {
        Command::new("micromamba")
            .args(["create", "-y", "-c", "conda-forge", "papi=7.2.0", "-p"])
            .arg(prefix)
            .out();
    }
    library
});

/// Copies it into a directory, for `LD_LIBRARY_PATH`. The system's PAPI then uses it.
pub fn install(dir: &Path) {
    Command::new("install").args(["-D", "-t"]).arg(dir).arg(&*LIBRARY).out();
}
