//! What a sampler process is started to be, and its `main`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use config::Config;
use sys::log::Log;
use sys::{detach, programs};

use super::placement::Starter;
use super::supervisor::{self, RESTART_STATUS};
use super::{Exit, serve, systemd};
use crate::ipc::runtime_dir::RuntimeDir;
use crate::settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Samples until it is stopped.
    Resident,
    /// Started by a hook. It exits when it has nothing left to do.
    OnDemand,
    /// Stops any other sampler, ends the open runs, removes what was published, and exits.
    Retire,
    /// Restarts an on-demand sampler that dies, where there is no systemd to do that.
    Supervisor,
}

impl Role {
    fn flag(self) -> Option<&'static OsStr> {
        match self {
            Self::Resident => None,
            Self::OnDemand => Some("--on-demand".as_ref()),
            Self::Retire => Some("--retire".as_ref()),
            Self::Supervisor => Some("--supervise".as_ref()),
        }
    }

    /// The arguments that ask `gpuacct sampler` or `gpuacct-sampler` for this role.
    pub fn args(self, config: Option<&Path>) -> Vec<&OsStr> {
        let config = config.into_iter().flat_map(|path| ["--config".as_ref(), path.as_os_str()]);
        self.flag().into_iter().chain(config).collect()
    }

    /// Reads back what [`Self::args`] has made. `None` for any other arguments.
    pub fn from_args<'a>(args: &[&'a OsStr]) -> Option<(Self, Option<&'a Path>)> {
        let config = args.last().filter(|_| args.len() > 1).map(|path| Path::new(*path));
        let roles = [Self::Resident, Self::OnDemand, Self::Retire, Self::Supervisor];
        roles.into_iter().find(|role| role.args(config) == args).map(|role| (role, config))
    }

    /// The command that starts a process in this role. It goes through `gpuacct sampler`, which
    /// every release has, so that it also works after an upgrade or a downgrade.
    pub(super) fn command(self, new: fn(&Path) -> Command, config: Option<&Path>) -> Command {
        let mut command = new(&programs::runnable_main());
        command.arg("sampler").args(self.args(config));
        command
    }

    /// Plays the role in this process, to its end.
    pub fn run(self, config_path: Option<&Path>) -> ExitCode {
        // This opens `gpuacct` while it is still installed.
        programs::runnable_main();
        let (config, problems) = settings::load(config_path);
        let log = Log::unattended("sampler");
        let log = config.iter().fold(log, |log, config| log.with_file_in(&config.state_dir));
        // The hook that starts a sampler has logged these already.
        if matches!(self, Self::Resident | Self::Retire) || config.is_none() {
            problems.iter().for_each(|problem| log.warn(problem));
        }
        let Some(config) = config else {
            return ExitCode::FAILURE;
        };
        let on_panic = log.clone();
        std::panic::set_hook(Box::new(move |panic| on_panic.warn(panic)));
        let status = self.run_with(&config, &log).unwrap_or_else(|error| {
            log.warn(format!("{}: {error}", config.runtime_dir.display()));
            ExitCode::FAILURE
        });
        log.flush_repeats(true);
        status
    }

    fn run_with(self, config: &Config, log: &Log) -> io::Result<ExitCode> {
        let runtime = RuntimeDir::new(&config.runtime_dir);
        let path = config.path.as_deref();
        match self {
            Self::Supervisor => supervisor::supervise(path, log),
            // After an upgrade, an older release's supervisor may start us inside a cgroup of Slurm's.
            // That supervisor ends when we exit with 0.
            Self::OnDemand if Starter::for_this_process(&config.host.proc_root) == Starter::Systemd => {
                systemd::start(&runtime, path)?;
            }
            _ => match serve(config, self, log)? {
                Exit::Interrupted | Exit::Restart if self == Self::OnDemand => {
                    return Ok(RESTART_STATUS.into());
                }
                Exit::Restart => {
                    log.flush_repeats(true);
                    return Err(self.command(detach::fresh_command, path).exec());
                }
                Exit::Unsupervised => {
                    supervisor::start(&runtime, config)?;
                    log.note("the sampler's supervisor had died, and another has been started");
                }
                Exit::Interrupted | Exit::Abandoned | Exit::Done => {}
            },
        }
        Ok(ExitCode::SUCCESS)
    }
}
