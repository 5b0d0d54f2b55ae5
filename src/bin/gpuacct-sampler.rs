//! The sampler's own executable, which `gpuacct sampler` hands over to.
//!
//! It links only the node's crate, so no database client, TLS or HTML is resident as root.

use std::ffi::OsString;
use std::process::ExitCode;

use node::SamplerRole;

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    match SamplerRole::from_args(&args.iter().map(OsString::as_os_str).collect::<Vec<_>>()) {
        Some((role, config)) => role.run(config),
        None => {
            eprintln!("gpuacct-sampler: this is started by `gpuacct sampler`; see `gpuacct sampler --help`");
            ExitCode::from(2)
        }
    }
}
