//! A hook's work: post an event in the sampler's inbox, wake the sampler, and wait for its snapshot.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use config::Config;
use model::text::plain;
use nix::unistd::alarm;
use scheduler::hook::{Allocation, HookArgs};
use sys::clock::{self, Stamp};
use sys::detach;
use sys::log::Log;

use super::Message;
use crate::daemon::placement::Starter;
use crate::daemon::supervisor;
use crate::ipc::hook_event::{Hook, HookEvent};
use crate::ipc::runtime_dir::RuntimeDir;
use crate::settings;

/// A worker that is stuck for this long past its deadline is ended, so that none pile up.
const MAX_OVERTIME: Duration = Duration::from_secs(60);
/// A worker that is already past its deadline waits this long, to make sure that a sampler runs.
const LEAST_WAIT: Duration = Duration::from_secs(1);

/// Sends the hook a message. Returns false if the hook has exited.
fn tell(message: &Message) -> bool {
    writeln!(std::io::stdout(), "{}", serde_json::json!(message)).is_ok()
}

/// Does the work of a hook, in the process that [`super::wait_for_worker`] has started.
pub fn work(hook: Hook, stamp: Stamp, args: &HookArgs, config_path: Option<&Path>) {
    alarm::set(MAX_OVERTIME.as_secs() as u32);
    // This comes before the configuration, whose file may hang.
    if Starter::for_this_process(Path::new("/proc")) != Starter::Itself {
        let _ = detach::end_with_parent();
        // The kernel sends no signal for a hook that had exited by then.
        if !tell(&Message::Started) {
            return;
        }
    }
    if !Config::off_switch(config_path).exists() {
        let (config, mut problems) = settings::load(config_path);
        let mut log = Log::unattended(hook.name());
        if let Some(config) = config {
            tell(&Message::DeadlineMs(clock::millis(config.hook_deadline)));
            alarm::set((config.hook_deadline + MAX_OVERTIME).as_secs() as u32);
            match Allocation::of_this_hook(args, config.gpu.gres_conf.as_deref(), &config.host.proc_root) {
                Ok(allocation) => notify(hook, stamp, allocation, &config, &mut problems),
                Err(error) => problems.push(error.to_string()),
            }
            log = log.with_file_in(&config.state_dir);
        }
        // Last, because the log file is on a disk that may hang.
        for problem in problems {
            tell(&Message::Warning(plain(&problem.replace('\n', " "))));
            log.warn(problem);
        }
    }
    tell(&Message::Done);
}

/// Posts the hook's event, and waits until the sampler has taken its snapshot.
fn notify(hook: Hook, stamp: Stamp, allocation: Allocation, config: &Config, problems: &mut Vec<String>) {
    let boot_id = clock::boot_id(&config.host.proc_root);
    let event = HookEvent::new(hook, stamp, boot_id, clock::millis(config.hook_deadline), allocation);
    let job_id = &event.job().job_id;
    let runtime = RuntimeDir::new(&config.runtime_dir);
    let unposted = runtime.post(&event).err().map(|error| {
        problems.push(format!("job {job_id}: cannot write to {}: {error}", config.runtime_dir.display()));
        &event
    });

    let waited = Duration::from_millis((clock::boot_ms() - stamp.boot_ms).max(0) as u64);
    let until = Instant::now() + config.hook_deadline.saturating_sub(waited).max(LEAST_WAIT);
    match supervisor::notify_or_start(&runtime, unposted, config, until) {
        Ok(answer) => answer.warnings.into_iter().for_each(|warning| _ = tell(&Message::Warning(warning))),
        Err(error) => problems.push(format!("job {job_id}: the sampler did not answer: {error}")),
    }
}
