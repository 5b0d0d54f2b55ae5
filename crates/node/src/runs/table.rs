//! The life of runs: which one a hook event opens or ends, and when one ends without an epilog.
//!
//! Events may come late, twice, out of order or never. Their stamps decide, not the order in which
//! they arrive. The table does no I/O and reads no clock, so a test can play any history quickly.

use config::Config;
use model::{NoteCode, Run, RunGpu};
use probes::host::{JobLocator, Members, Presence};
use storage::store::StoredRun;
use sys::clock;

use super::live::{Ending, LiveRun};
use super::plan::{EpilogSeen, Plan};
use crate::ipc::hook_event::{Hook, HookEvent};

const HOUR_MS: i64 = 3_600_000;
/// Under cgroup v1, a job has no cgroup on a node while it runs no step there. So a job whose cgroup
/// had only steps is taken to be over only after this long without one.
const STEPLESS_GRACE_MS: i64 = 24 * HOUR_MS;
/// A job whose cgroup has never been seen may be an allocation that has started no process, or another
/// scheduler's. It is taken to be over only at this age.
pub const UNSEEN_LIMIT_MS: i64 = 60 * 24 * HOUR_MS;
/// Hooks with the same job ID and attempt that are further apart than this belong to two jobs.
const SAME_JOB_WITHIN_MS: i64 = HOUR_MS;

pub struct RunTable<'a> {
    config: &'a Config,
    boot_id: String,
    /// The open runs, and the ended ones whose record is still to be made. Readings and saving change
    /// a run's data, but only the table opens or ends one.
    pub runs: Vec<LiveRun>,
}

/// The runs with an event's job ID that have left the table.
pub struct ClosedRuns {
    pub runs: Vec<StoredRun<Plan>>,
    /// False while the store cannot be read, so that there may be more.
    pub is_complete: bool,
}

impl<'a> RunTable<'a> {
    pub fn new(config: &'a Config, boot_id: String) -> Self {
        Self { config, boot_id, runs: Vec::new() }
    }

    pub fn has_run(&self, run_id: &str) -> bool {
        self.runs.iter().any(|live| live.run.id == run_id)
    }

    /// Adds the open runs of an earlier sampler, unless they are here already.
    pub fn resume(&mut self, runs: Vec<LiveRun>) {
        for mut live in runs {
            if !self.has_run(&live.run.id) {
                if live.plan.boot_id == self.boot_id {
                    live.note(NoteCode::SamplerRestarted, "the sampler was restarted during the run");
                }
                live.is_resumed = true;
                // If the next reading finds no cgroup, the job may have ended right after the last one.
                live.cgroup_gone_ms =
                    live.summary.last_ms().filter(|_| live.plan.presence > Presence::Absent);
                self.runs.push(live);
            }
        }
        self.close_replaced_runs();
    }

    /// Applies a hook event. Returns false if it must be tried again once the store can be read.
    pub fn apply(&mut self, event: &HookEvent, closed: impl FnOnce() -> ClosedRuns) -> bool {
        if event.hook == Hook::Epilog && self.end_open_run(event) {
            return true;
        }
        let closed = closed();
        let stored = closed.runs.iter().map(|stored| (&stored.run, &stored.plan));
        let live = self.runs.iter().filter(|live| event.hook == Hook::Prolog || !live.is_open());
        let mut known = stored.chain(live.map(|live| (&live.run, &live.plan)));
        if known.any(|(run, plan)| is_of_job(run, event) && accounts_for(run, plan, event)) {
            return true;
        }
        match event.hook {
            Hook::Prolog => self.runs.push(self.new_run(event)),
            Hook::Epilog if closed.is_complete => self.runs.push(self.run_without_prolog(event)),
            Hook::Epilog => return false,
        }
        self.close_replaced_runs();
        true
    }

    /// Whether a fresh reading would tell if this prolog's job shares a GPU with an open run, or comes
    /// after it. Where the scheduler's configuration is unknown, only that run's cgroup can.
    pub fn needs_reading_before(&self, event: &HookEvent) -> bool {
        let gpus = &event.allocation.gpus;
        let is_in_doubt = |live: &LiveRun| {
            live.is_open()
                && live.plan.presence > Presence::Absent
                && live.plan.allocated.iter().any(|gpu| gpus.selectors.contains(gpu))
        };
        event.hook == Hook::Prolog && gpus.is_exclusive.is_none() && self.runs.iter().any(is_in_doubt)
    }

    /// Ends the runs that will get no epilog. `now_ms` is the time since boot.
    pub fn close_stale_runs(&mut self, now_ms: i64) {
        self.close_replaced_runs();
        let grace_ms = clock::millis(self.config.epilog_grace);
        // A resumed run is judged after its first reading.
        for live in self.runs.iter_mut().filter(|live| live.is_open() && !live.is_resumed) {
            let age_ms = now_ms - live.plan.start_boot_ms;
            let gone_for_ms = live.cgroup_gone_ms.map_or(0, |gone_ms| age_ms - gone_ms);
            let why = match live.plan.presence {
                Presence::Absent if age_ms > UNSEEN_LIMIT_MS => "the job had no cgroup for 60 days",
                Presence::WholeJob if gone_for_ms > grace_ms => "the job's cgroup went away",
                _ if gone_for_ms > grace_ms.max(STEPLESS_GRACE_MS) => "the job's cgroup went away",
                _ => continue,
            };
            live.abandon(why, i64::MAX);
        }
    }

    pub fn close_all(&mut self, why: &str) {
        self.runs.iter_mut().filter(|live| live.is_open()).for_each(|live| live.abandon(why, i64::MAX));
    }

    /// Removes the runs that have ended. This comes after a round of readings, so one that still
    /// waits for its end snapshot has missed it.
    pub fn take_ended(&mut self) -> Vec<(LiveRun, Ending)> {
        let with_ending = |mut live: LiveRun| {
            if live.ending.as_mut()?.snapshot_until_ms.take().is_some() {
                let message = "the epilog was handled late, so the run's last moments are not measured";
                live.note(NoteCode::LateSnapshot, message);
            }
            live.ending.map(|ending| (live, ending))
        };
        self.runs.extract_if(.., |live| !live.is_open()).filter_map(with_ending).collect()
    }

    /// Ends the runs from before a reboot, and those that a later run shows to be over.
    fn close_replaced_runs(&mut self) {
        for live in self.runs.iter_mut().filter(|live| live.is_open() && live.plan.boot_id != self.boot_id) {
            live.abandon("the node was restarted", i64::MAX);
        }
        for position in 0..self.runs.len() {
            let old = &self.runs[position];
            let since_start = |new: &LiveRun| new.plan.start_boot_ms - old.plan.start_boot_ms;
            let successors =
                self.runs.iter().filter_map(|new| Some((since_start(new), replacement(old, new)?)));
            if let Some((before_ms, why)) = successors.min() {
                self.runs[position].abandon(why, before_ms);
            }
        }
    }

    /// Ends the open run that an epilog belongs to. Returns false if there is none.
    fn end_open_run(&mut self, epilog: &HookEvent) -> bool {
        let is_its_run = |live: &&mut LiveRun| {
            live.is_open()
                && is_of_job(&live.run, epilog)
                && live.plan.boot_id == epilog.boot_id
                && live.plan.start_boot_ms <= epilog.stamp.boot_ms
        };
        let Some(live) = self.runs.iter_mut().find(is_its_run) else {
            return false;
        };
        live.run.job.take_ending(epilog.job());
        end_at(live, epilog);
        true
    }

    fn new_run(&self, event: &HookEvent) -> LiveRun {
        let HookEvent { allocation, stamp, .. } = event;
        let gpus = &allocation.gpus;
        let locator = JobLocator {
            job_id: event.job().job_id.clone(),
            sluid: event.sluid.clone(),
            uid: event.job().uid,
            node: allocation.node.clone(),
        };
        let plan = Plan {
            start_window_ms: event.deadline_ms,
            allocated: gpus.selectors.clone(),
            pending_gpus: gpus.selectors.iter().cloned().map(Some).collect(),
            shares_gpus: gpus.is_partial,
            has_exclusive_gpus: gpus.is_exclusive,
            refuses_dcgm: allocation.refuses_dcgm,
            ..Plan::new(self.config, event.boot_id.clone(), stamp.boot_ms, Members::Job(locator))
        };
        let unread =
            gpus.selectors.iter().map(|gpu| RunGpu { identity: gpu.known_identity(), ..RunGpu::default() });
        let mut run = Run {
            id: event.run_id(),
            job: event.job().clone(),
            node: allocation.node.clone(),
            start: stamp.time(),
            cpus: allocation.cpus,
            gpus: unread.collect(),
            ..Run::default()
        };
        if let Some(problem) = &gpus.mapping_problem {
            run.note(NoteCode::GpuMapping, problem);
        }
        LiveRun::new(run, plan)
    }

    /// Makes the run of an epilog that had no prolog. It has a length only if the scheduler says when
    /// the job started.
    fn run_without_prolog(&self, epilog: &HookEvent) -> LiveRun {
        let LiveRun { mut run, mut plan, .. } = self.new_run(epilog);
        run.start = epilog.allocation.start.map_or(run.start, |start| start.min(run.start));
        plan.start_boot_ms -= epilog.stamp.unix_ms - run.start.as_millisecond();
        run.note(
            NoteCode::NoBaseline,
            "no prolog ran on this node, so there is no baseline and nothing was measured",
        );
        let mut live = LiveRun::new(run, plan);
        end_at(&mut live, epilog);
        live
    }
}

fn end_at(live: &mut LiveRun, epilog: &HookEvent) {
    let stamp_ms = epilog.stamp.boot_ms;
    live.plan.epilog = Some(EpilogSeen { boot_ms: stamp_ms, restart_count: epilog.job().attempt });
    live.ending = Some(Ending::new(stamp_ms - live.plan.start_boot_ms, Some(stamp_ms + epilog.deadline_ms)));
}

fn is_of_job(run: &Run, event: &HookEvent) -> bool {
    run.job.job_id == event.job().job_id && run.node == event.allocation.node
}

/// Whether an event is only a repeat for this run of its job, or has come too late for it.
fn accounts_for(run: &Run, plan: &Plan, event: &HookEvent) -> bool {
    let job = event.job();
    let stamp_ms = event.stamp.boot_ms;
    match (event.hook, plan.epilog) {
        // The run was ended without its epilog, perhaps by a reboot.
        (Hook::Epilog, None) => true,
        // Stamps of different boots cannot be compared.
        _ if plan.boot_id != event.boot_id => false,
        (Hook::Prolog, Some(epilog)) => run.id == event.run_id() || epilog.boot_ms > stamp_ms,
        // slurm.conf may lead to the same prolog twice.
        (Hook::Prolog, None) => {
            (run.job.attempt, run.job.uid, &run.job.sluid) == (job.attempt, job.uid, &job.sluid)
                && plan.allocated == event.allocation.gpus.selectors
                && (stamp_ms - plan.start_boot_ms).abs() < SAME_JOB_WITHIN_MS
        }
        // A requeue raises the restart count before the epilog. So an epilog with the same count as
        // the last one, but well after it, ends an attempt whose prolog Slurm left out.
        (Hook::Epilog, Some(epilog)) => {
            let since_ms = stamp_ms - epilog.boot_ms;
            (run.job.attempt >= job.attempt && since_ms < SAME_JOB_WITHIN_MS)
                || (epilog.restart_count == job.attempt && since_ms <= event.deadline_ms)
        }
    }
}

/// Why the prolog of `new` shows that the open run `old` has missed its epilog, if it does.
fn replacement(old: &LiveRun, new: &LiveRun) -> Option<&'static str> {
    let is_later = new.plan.boot_id == old.plan.boot_id && new.plan.start_boot_ms > old.plan.start_boot_ms;
    if !old.is_open() || !is_later || new.run.node != old.run.node || new.run.has_note(NoteCode::NoBaseline) {
        return None;
    }
    if new.run.job.job_id == old.run.job.job_id {
        return Some("the job was started again");
    }
    let has_same_gpu = new.plan.allocated.iter().any(|gpu| old.plan.allocated.contains(gpu));
    let was_handed_on = match (old.plan.has_exclusive_gpus, new.plan.has_exclusive_gpus) {
        (Some(false), _) | (_, Some(false)) => false,
        (_, Some(true)) => true,
        // Without the scheduler's word, the old job's cgroup must be gone by the new one's first reading.
        (_, None) => {
            old.cgroup_gone_ms.is_some()
                && !old.is_resumed
                && !old.plan.shares_gpus
                && new.summary.frames() <= 1
        }
    };
    (has_same_gpu && was_handed_on).then_some("its GPU went to another job")
}
