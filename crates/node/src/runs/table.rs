//! Which run a notice opens or closes.
//!
//! Notices may come late, twice or without their partner. Their stamps decide, never the
//! order of their arrival.

use std::collections::HashSet;

use config::Config;
use model::{FINAL_REVISION, Note, NoteCode, Run, RunGpu, Status};
use probes::host::{JobLocator, Members, Presence};
use storage::store::StoredRun;
use sys::clock;
use sys::log::Log;

use super::live::{Ending, EpilogSeen, LiveRun, Plan};
use crate::ipc::hook_event::{Hook, HookEvent};
use crate::persistence::Persistence;

/// Under cgroup v1, a node with no step running has no cgroup for the job, however long
/// that lasts. Only after this long is that taken for the job's end.
const STEPLESS_GRACE_MS: i64 = 24 * 3_600_000;
/// A job whose epilog ran this long ago is another job with the same ID.
const SAME_JOB_WITHIN_MS: i64 = 3_600_000;

pub struct Lifecycle<'a> {
    pub config: &'a Config,
    pub log: &'a Log,
    pub boot_id: &'a str,
    pub runs: &'a mut Vec<LiveRun>,
    pub persistence: &'a mut Persistence,
    /// Whether `runs` holds those of the previous sampler yet.
    pub is_recovered: bool,
    /// The names of the nodes whose orphans have been closed.
    pub tidied_nodes: &'a mut HashSet<String>,
}

impl Lifecycle<'_> {
    /// Returns false for a notice that has to wait until the store can be read.
    pub fn take(&mut self, notice: &HookEvent) -> bool {
        if self.is_recovered && !self.tidied_nodes.contains(&notice.node) {
            self.close_orphans(&notice.node);
        }
        match notice.hook {
            Hook::Prolog => self.prolog(notice),
            Hook::Epilog => return self.epilog(notice),
        }
        true
    }

    /// A run that a corrupt store took with it is still running in the archive. What was last
    /// published of it becomes its record.
    fn close_orphans(&mut self, node: &str) {
        let Some(running) = self.persistence.archived(|archive| archive.running_on(node)) else {
            return;
        };
        self.tidied_nodes.insert(node.to_owned());
        for mut record in running {
            let id = record.run_id.clone();
            if self.runs.iter().any(|live| live.run.id == id) || self.persistence.has_finished(&id) {
                continue;
            }
            let message = "the node's store lost the run, so it ends where it was last published";
            self.log.warn(format!("job {}: {message}", record.job.job_id));
            record.notes.push(Note { code: NoteCode::NoEpilog, message: message.to_owned() });
            let end_ms = record.end.as_millisecond() - record.start.as_millisecond();
            (record.status, record.revision) = (Status::Partial, record.revision + FINAL_REVISION);
            let run = Run {
                id,
                job: record.job.clone(),
                node: node.to_owned(),
                start: record.start,
                ..Run::default()
            };
            let plan = Plan::new(self.config, 0, Members::OwnDescendants, &[]);
            self.persistence.close(LiveRun::new(run, plan), end_ms, record);
        }
    }

    /// The runs of this job that have ended, and whether the store could add its own.
    fn ended_runs(&mut self, notice: &HookEvent) -> (Vec<StoredRun<Plan>>, bool) {
        let (mut runs, is_complete) = self.persistence.closed_runs(&notice.job.job_id);
        runs.extend(self.runs.iter().filter_map(|live| {
            let end_ms = Some(live.ending?.end_ms);
            Some(StoredRun { run: live.run.clone(), plan: live.plan.clone(), end_ms })
        }));
        // Stamps of another boot mean nothing, but a run that a reboot closed is still owed its epilog.
        let is_comparable = |plan: &Plan| plan.boot_id == notice.boot_id || plan.epilog.is_none();
        runs.retain(|stored| is_of_job(&stored.run, notice) && is_comparable(&stored.plan));
        (runs, is_complete && self.is_recovered)
    }

    fn prolog(&mut self, notice: &HookEvent) {
        let (run_id, stamp_ms) = (notice.run_id(), notice.stamp.boot_ms);
        let ends_later =
            |stored: &StoredRun<Plan>| stored.plan.epilog.is_some_and(|epilog| epilog.boot_ms > stamp_ms);
        let (ended, _) = self.ended_runs(notice);
        if self.runs.iter().any(|live| live.run.id == run_id)
            || ended.iter().any(|old| old.run.id == run_id || ends_later(old))
        {
            return;
        }
        let live = self.open(notice);
        self.runs.push(live);
        self.close_superseded();
    }

    /// Of several open runs of one job, only the newest goes on.
    pub fn close_superseded(&mut self) {
        let open = self.runs.iter().filter(|live| live.ending.is_none());
        let starts: Vec<_> = open
            .map(|live| (live.run.job.job_id.clone(), live.run.node.clone(), live.plan.start_boot_ms))
            .collect();
        for live in self.runs.iter_mut().filter(|live| live.ending.is_none()) {
            let later = starts.iter().filter(|(job_id, node, start_ms)| {
                (job_id, node) == (&live.run.job.job_id, &live.run.node)
                    && *start_ms > live.plan.start_boot_ms
            });
            if let Some(next_ms) = later.map(|(.., start_ms)| *start_ms).min() {
                live.abandon("the job was started again", next_ms - live.plan.start_boot_ms);
            }
        }
    }

    fn open(&self, notice: &HookEvent) -> LiveRun {
        let HookEvent { job, node, stamp, .. } = notice;
        let locator = JobLocator {
            job_id: job.job_id.clone(),
            sluid: notice.sluid.clone(),
            uid: job.uid,
            node: node.clone(),
        };
        let plan = Plan {
            boot_id: notice.boot_id.clone(),
            start_window_ms: notice.deadline_ms,
            shares_gpus: notice.uses_mps,
            refuses_dcgm: notice.refuses_dcgm,
            ..Plan::new(self.config, stamp.boot_ms, Members::Job(locator), &notice.claims)
        };
        let gpus = notice
            .claims
            .iter()
            .map(|claim| RunGpu { identity: claim.known_identity(), ..RunGpu::default() });
        let mut run = Run {
            id: notice.run_id(),
            job: job.clone(),
            node: node.clone(),
            start: stamp.time(),
            cpus: notice.cpus,
            gpus: gpus.collect(),
            ..Run::default()
        };
        if let Some(problem) = &notice.mapping_problem {
            self.log.warn(format!("job {}: {problem}", job.job_id));
            run.note(NoteCode::GpuMapping, problem);
        }
        LiveRun::new(run, plan)
    }

    fn epilog(&mut self, notice: &HookEvent) -> bool {
        let stamp_ms = notice.stamp.boot_ms;
        let seen = EpilogSeen { boot_ms: stamp_ms, restart_count: notice.job.attempt };
        let snapshot_until_ms = Some(stamp_ms + notice.deadline_ms);
        let is_its_run = |live: &&mut LiveRun| {
            live.ending.is_none()
                && is_of_job(&live.run, notice)
                && live.plan.boot_id == notice.boot_id
                && live.plan.start_boot_ms <= stamp_ms
        };
        if let Some(live) = self.runs.iter_mut().find(is_its_run) {
            live.run.job.take_ending(&notice.job);
            live.plan.epilog = Some(seen);
            live.ending = Some(Ending::new(stamp_ms - live.plan.start_boot_ms, snapshot_until_ms));
            return true;
        }
        let (ended, is_complete) = self.ended_runs(notice);
        if !ended.iter().any(|old| accounts_for(old, notice)) {
            if !is_complete {
                return false;
            }
            let mut live = self.open(notice);
            // Without Slurm's word on the start, the run has no length.
            let start = notice.slurm_start.unwrap_or(live.run.start).min(live.run.start);
            let length_ms = live.run.start.as_millisecond() - start.as_millisecond();
            (live.run.start, live.plan.start_boot_ms) = (start, stamp_ms - length_ms);
            live.summary = live.empty_summary();
            live.plan.epilog = Some(seen);
            live.ending = Some(Ending::new(length_ms, snapshot_until_ms));
            live.note(
                NoteCode::NoBaseline,
                "no prolog ran on this node, so there is no baseline and nothing was measured",
            );
            self.runs.push(live);
        }
        true
    }

    pub fn close_all(&mut self, why: &str) {
        self.runs
            .iter_mut()
            .filter(|live| live.ending.is_none())
            .for_each(|live| live.abandon(why, i64::MAX));
    }

    /// Slurm hands a whole GPU on only after an epilog. So where a run's cgroup is gone and a
    /// later run has its GPU, that epilog has been missed.
    fn close_displaced(&mut self) {
        for position in 0..self.runs.len() {
            let LiveRun { plan, ending: None, cgroup_gone_ms: Some(_), is_resumed: false, .. } =
                &self.runs[position]
            else {
                continue;
            };
            // The heir's own snapshot may be the first reading to miss the cgroup.
            let newcomers = self.runs.iter().filter(|live| live.summary.frames() <= 1).map(|live| &live.plan);
            let heirs = newcomers.filter(|other| {
                other.start_boot_ms > plan.start_boot_ms
                    && other.asked.iter().any(|claim| plan.asked.contains(claim))
            });
            let handed_on_ms = heirs.map(|heir| heir.start_boot_ms - plan.start_boot_ms).min();
            if let Some(at_ms) = handed_on_ms.filter(|_| !plan.shares_gpus) {
                self.runs[position].abandon("its GPU went to another job", at_ms);
            }
        }
    }

    /// Ends the runs from before a reboot, and those whose cgroup has stayed away.
    pub fn close_forsaken(&mut self) {
        for live in self.runs.iter_mut().filter(|live| live.ending.is_none()) {
            let grace_ms = clock::millis(self.config.epilog_grace);
            let grace_ms = if live.plan.presence == Presence::WholeJob {
                grace_ms
            } else {
                grace_ms.max(STEPLESS_GRACE_MS)
            };
            let away_ms =
                live.summary.last_ms().zip(live.cgroup_gone_ms).map(|(now_ms, gone_ms)| now_ms - gone_ms);
            if live.plan.boot_id != self.boot_id {
                live.abandon("the node was restarted", i64::MAX);
            } else if away_ms.is_some_and(|away_ms| away_ms > grace_ms) {
                live.abandon("the job's cgroup went away", i64::MAX);
            }
        }
        self.close_displaced();
    }
}

fn is_of_job(run: &Run, notice: &HookEvent) -> bool {
    run.job.job_id == notice.job.job_id && run.node == notice.node
}

/// Whether an epilog that found no open run is only a repeat of, or late for, this ended one.
///
/// A requeue raises the restart count before the epilog. So an epilog with the same count
/// as the last one, but well after it, ends an attempt whose prolog Slurm left out.
fn accounts_for(old: &StoredRun<Plan>, epilog: &HookEvent) -> bool {
    let (stamp_ms, count) = (epilog.stamp.boot_ms, epilog.job.attempt);
    match old.plan.epilog {
        None => true,
        Some(seen) => {
            let since_ms = stamp_ms - seen.boot_ms;
            let is_same_attempt = old.run.job.attempt >= count && since_ms < SAME_JOB_WITHIN_MS;
            is_same_attempt || (seen.restart_count == count && since_ms <= epilog.deadline_ms)
        }
    }
}
