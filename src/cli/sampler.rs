use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use node::{Exit, Lifetime, RuntimeDir, Starter};
use sys::detach;
use sys::log::Log;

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

pub fn run(args: &Args, config_path: Option<&Path>) -> ExitCode {
    if args.supervise {
        node::supervise(config_path);
        return ExitCode::SUCCESS;
    }
    let log = Log::unattended("sampler");
    let (config, problems) = node::usable_config(config_path);
    let log = config.iter().fold(log, |log, config| log.with_file_in(&config.state_dir));
    // The hook that starts a sampler has said this already.
    problems.iter().filter(|_| !args.on_demand || config.is_none()).for_each(|problem| log.warn(problem));
    let Some(config) = config else {
        return ExitCode::FAILURE;
    };
    let runtime = RuntimeDir::new(&config.runtime_dir);
    let on_panic = log.clone();
    std::panic::set_hook(Box::new(move |panic| on_panic.warn(panic)));
    let lifetime = match (args.on_demand, args.retire) {
        (true, _) => Lifetime::OnDemand,
        (_, true) => Lifetime::Last,
        _ => Lifetime::UntilStopped,
    };
    let follow_up = |exit| match exit {
        Exit::Interrupted | Exit::Upgraded if args.on_demand => Ok(ExitCode::from(node::RESTART_STATUS)),
        Exit::Upgraded => Err(Command::new(detach::own_path()).args(std::env::args_os().skip(1)).exec()),
        Exit::Unsupervised => node::start(&runtime, &config).map(|_| ExitCode::SUCCESS),
        Exit::Interrupted | Exit::Done => Ok(ExitCode::SUCCESS),
    };
    // After an upgrade, an older release's supervisor may start us inside a cgroup of Slurm's.
    // It ends when we exit with 0.
    let outcome = if args.on_demand && Starter::for_this_process(&config.host.proc_root) == Starter::Systemd {
        node::systemd::start(&runtime, config.path.as_deref()).map(|()| ExitCode::SUCCESS)
    } else {
        node::serve(&config, lifetime, &log).and_then(follow_up)
    };
    outcome.unwrap_or_else(|error| {
        log.warn(format!("{}: {error}", config.runtime_dir.display()));
        ExitCode::FAILURE
    })
}
