//! Taking up what an earlier sampler left in the store and the archive.
//!
//! Each step is tried at every pass until its database can be read.

use model::{FINAL_REVISION, Note, NoteCode, Origin, Record, Run, Status};
use probes::host::Members;
use sys::clock;

use super::Sampler;
use crate::runs::live::LiveRun;
use crate::runs::plan::Plan;

impl Sampler<'_> {
    /// Resumes the store's open runs, and publishes the recently finished ones again.
    pub(super) fn recover(&mut self) {
        let Self { config, persistence, publisher, .. } = self;
        let Some(runs) = persistence.recover() else {
            return;
        };
        self.has_recovered = true;
        let is_finished_job =
            |record: &&Record| record.status != Status::Running && record.job.origin == Origin::Hooks;
        if config.prometheus.textfile_dir.is_some() {
            let since = jiff::Timestamp::now() - config.prometheus.keep_finished;
            let recent = persistence.archived(|archive| archive.ended_since(since)).unwrap_or_default();
            recent
                .iter()
                .filter(is_finished_job)
                .for_each(|record| publisher.show(record, clock::age(record.end)));
        }
        persistence.unsettled().filter(is_finished_job).for_each(|record| publisher.finished(record));
        self.table.resume(runs);
    }

    /// Ends the runs that the archive shows as running, but that a damaged store has lost. The last
    /// provisional record of each becomes its final one. Only a hook event tells the node's name.
    pub(super) fn close_lost_runs(&mut self, node: &str) {
        if !self.has_recovered || self.searched_nodes.contains(node) {
            return;
        }
        let Some(running) = self.persistence.archived(|archive| archive.running_on(node)) else {
            return;
        };
        self.searched_nodes.insert(node.to_owned());
        for mut record in running {
            let id = record.run_id.clone();
            if self.table.has_run(&id) || self.persistence.has_finished(&id) {
                continue;
            }
            let message = "the node's store lost the run, so it ends where it was last published";
            self.log.warn(format!("job {}: {message}", record.job.job_id));
            record.notes.push(Note { code: NoteCode::NoEpilog, message: message.to_owned() });
            record.status = Status::Partial;
            record.revision += FINAL_REVISION;
            let end_ms = record.end.as_millisecond() - record.start.as_millisecond();
            let run = Run {
                id,
                job: record.job.clone(),
                node: node.to_owned(),
                start: record.start,
                ..Run::default()
            };
            let plan = Plan::new(self.config, String::new(), 0, Members::OwnDescendants);
            self.persistence.close(LiveRun::new(run, plan), end_ms, record);
        }
    }
}
