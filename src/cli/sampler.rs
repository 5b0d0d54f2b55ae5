use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use node::SamplerRole;
use sys::programs;

/// Run the node's sampler in the foreground. Where none runs, a hook starts one
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  systemctl enable --now gpuacct-sampler    (which runs `gpuacct sampler`)"
)]
pub struct Args {
    /// Stop any sampler, end its open runs and remove its files for Prometheus, as before uninstalling
    #[arg(long)]
    retire: bool,
    #[arg(long, hide = true)]
    supervise: bool,
    #[arg(long, hide = true)]
    on_demand: bool,
}

/// Becomes `gpuacct-sampler`. Where that is not installed beside this program, the sampler runs
/// here instead, and takes more memory.
pub fn run(args: &Args, config_path: Option<&Path>) -> ExitCode {
    let role = match args {
        Args { supervise: true, .. } => SamplerRole::Supervisor,
        Args { on_demand: true, .. } => SamplerRole::OnDemand,
        Args { retire: true, .. } => SamplerRole::Retire,
        _ => SamplerRole::Resident,
    };
    let _not_installed = Command::new(programs::installed_sampler()).args(role.args(config_path)).exec();
    role.run(config_path)
}
