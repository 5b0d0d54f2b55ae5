//! What is known of a run (one attempt of one job on one node) besides its readings.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::gpu::RunGpu;
use crate::instrumentation::RunProfile;
use crate::{ExitStatus, JobState};

const MAX_NOTES: usize = 16;
/// What to do about [`NoteCode::TasksElsewhere`].
pub const SRUN_FIRST: &str =
    "Put the launcher first: `srun gpuacct run -- PROGRAM`, or `mpirun gpuacct run -- PROGRAM`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// Between a prolog and an epilog.
    #[default]
    Hooks,
    /// `gpuacct run`.
    Command,
    /// `gpuacct run --replay`: the GPU readings are not the command's own.
    Replay,
    /// `gpuacct import`.
    Import,
}

/// What all nodes of an attempt have in common.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobInfo {
    pub cluster: String,
    /// The scheduler's own ID: for an array task, its raw ID.
    pub job_id: String,
    /// Slurm's unique ID of this attempt, from 25.11 on.
    pub sluid: Option<String>,
    /// How often the job had been requeued before.
    pub attempt: u32,
    pub origin: Origin,
    /// For `run` inside an allocation, the one step that it recorded.
    pub step: Option<String>,
    pub name: Option<String>,
    pub user: Option<String>,
    pub uid: Option<u32>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub array_job_id: Option<String>,
    pub array_task_id: Option<u32>,
    /// Only the job's own environment says that it is of this array, which may be another user's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub array_claimed: bool,
    pub het_job_id: Option<String>,
    pub node_list: Option<String>,
    pub nodes_expected: u32,
    pub exit_code: Option<ExitStatus>,
    /// The highest of its steps', which sacct calls DerivedExitCode.
    pub worst_step_exit_code: Option<ExitStatus>,
    /// The scheduler's verdict, where a node can tell it.
    pub state: Option<JobState>,
    /// The file behind a replay or an import.
    pub log: Option<String>,
}

impl JobInfo {
    /// Copies how the job ended from what its epilog was told. A requeue has already raised the
    /// epilog's `attempt`.
    pub fn take_ending(&mut self, epilog: &Self) {
        self.exit_code.clone_from(&epilog.exit_code);
        self.worst_step_exit_code.clone_from(&epilog.worst_step_exit_code);
        self.state =
            if epilog.attempt > self.attempt { Some(JobState::Requeued) } else { epilog.state.clone() };
    }

    /// Records how a command that gpuacct ran itself ended.
    pub fn set_exit(&mut self, status: i32, signal: i32) {
        self.exit_code = Some(ExitStatus::Known { code: status, signal });
        self.state = Some(if (status, signal) == (0, 0) { JobState::Completed } else { JobState::Failed });
    }

    /// The ID as users know it: `10_2` for an array task, `13+1` for a component. A mere claim
    /// to an array gives no right to its IDs.
    pub fn display_id(&self) -> String {
        let component = |leader: &String| self.job_id.parse::<u32>().ok()?.checked_sub(leader.parse().ok()?);
        let offset = self.het_job_id.as_ref().and_then(|leader| Some((leader, component(leader)?)));
        match (&self.array_job_id, self.array_task_id, offset) {
            (Some(array), Some(task), _) if !self.array_claimed => format!("{array}_{task}"),
            (.., Some((leader, offset))) => format!("{leader}+{offset}"),
            _ => self.job_id.clone(),
        }
    }

    /// The ID of one of this job's runs, which `own_part` tells from the others. A SLUID comes first,
    /// and the numeric job ID next, so that the archive's key on run IDs also finds a SLUID.
    pub fn run_id(&self, own_part: &str) -> String {
        let Self { cluster, job_id, .. } = self;
        match &self.sluid {
            Some(sluid) => format!("{sluid}/{job_id}/{cluster}/{own_part}"),
            None => format!("{cluster}/{job_id}/{own_part}"),
        }
    }

    /// Takes a task's word for its place in an array, unless that is known. An array that has the
    /// job's own ID can be nobody else's.
    pub fn claim_array(&mut self, array: u32, task: u32) {
        if self.array_job_id.is_none() {
            let array = array.to_string();
            self.array_claimed = array != self.job_id;
            (self.array_job_id, self.array_task_id) = (Some(array), Some(task));
        }
    }

    /// Takes what only another node has learnt.
    pub(crate) fn fill_from(&mut self, other: &Self) {
        for (mine, theirs) in [
            (&mut self.sluid, &other.sluid),
            (&mut self.name, &other.name),
            (&mut self.user, &other.user),
            (&mut self.account, &other.account),
            (&mut self.partition, &other.partition),
            (&mut self.het_job_id, &other.het_job_id),
            (&mut self.node_list, &other.node_list),
        ] {
            if mine.is_none() {
                mine.clone_from(theirs);
            }
        }
        self.exit_code = self.exit_code.take().or_else(|| other.exit_code.clone());
        self.worst_step_exit_code =
            self.worst_step_exit_code.take().or_else(|| other.worst_step_exit_code.clone());
        self.state = self.state.take().or_else(|| other.state.clone());
        // Under `run`, each node knows only how its own tasks ended.
        if self.step.is_some() && other.state == Some(JobState::Failed) && self.state != other.state {
            self.state.clone_from(&other.state);
            self.exit_code.clone_from(&other.exit_code);
        }
        self.uid = self.uid.or(other.uid);
        if other.array_job_id.is_some() && (self.array_job_id.is_none() || self.array_claimed) {
            self.array_job_id.clone_from(&other.array_job_id);
            (self.array_task_id, self.array_claimed) = (other.array_task_id, other.array_claimed);
        }
        self.nodes_expected = self.nodes_expected.max(other.nodes_expected);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteCode {
    /// An epilog came without a prolog.
    NoBaseline,
    /// The run was closed without an epilog.
    NoEpilog,
    /// A hook's snapshot came after the hook had stopped waiting.
    LateSnapshot,
    SamplerRestarted,
    /// There is no GPU to read, or the driver failed.
    NoDriver,
    /// The allocation could not be resolved, or processes ran outside it.
    GpuMapping,
    /// Processes from outside the run used its GPUs.
    ForeignProcesses,
    /// Its GPUs had processes that may or may not have been the command's.
    UnknownProcesses,
    /// The command under `run` called srun, whose tasks are not its descendants.
    TasksElsewhere,
    RanksDropped,
    /// An instrumented process left a file that is not the library's, or not whole.
    RankFileUnreadable,
    ProfilingOff,
    /// A GPU gave fewer or weaker figures than its like.
    FewerFigures,
    /// About the log behind a replay or an import.
    Log,
    #[serde(other)]
    Other,
}

/// Something that a reader needs to know to trust the figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub code: NoteCode,
    pub message: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankIdentity {
    /// The same on every node that the launch spans.
    pub launch: String,
    pub launcher: Option<String>,
    pub step: Option<String>,
    /// Null for a GPU process that no launcher numbered.
    #[serialize_always]
    pub rank: Option<u32>,
    /// Of the top process.
    pub pid: u32,
    /// The kernel's short name of the process; never its command line.
    pub process: String,
    /// UUIDs of the GPUs on which the driver listed its processes.
    pub gpus: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRank {
    pub identity: RankIdentity,
    /// Tells one launch from the next where the launcher gives them no name.
    pub parent_pid: u32,
    pub started_ms: i64,
    /// The first reading that no longer found it.
    pub ended_ms: Option<i64>,
    /// It only started other ranks, so it is none itself.
    pub is_launcher: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// Unique among all runs of all clusters.
    pub id: String,
    pub job: JobInfo,
    pub node: String,
    pub start: Timestamp,
    pub cpus: Option<u32>,
    pub memory_limit_bytes: Option<u64>,
    /// The job's, where `run` was told it. For hooks it comes from Slurm's accounting.
    pub time_limit_seconds: Option<u64>,
    /// Whether another job ran on the node at the same time.
    pub node_shared: bool,
    pub gpus: Vec<RunGpu>,
    pub ranks: Vec<RunRank>,
    /// Its instrumented processes, by the name of their files.
    pub profiles: BTreeMap<String, RunProfile>,
    pub notes: Vec<Note>,
}

impl Run {
    /// The wall-clock time of a moment in the run, whatever the wall clock did meanwhile.
    pub fn time_at(&self, at_ms: i64) -> Timestamp {
        let later = self.start.checked_add(SignedDuration::from_millis(at_ms));
        later.unwrap_or(self.start)
    }

    pub fn has_note(&self, code: NoteCode) -> bool {
        self.notes.iter().any(|note| note.code == code)
    }

    /// Notes that the command under `run` has called srun.
    pub fn note_srun(&mut self) {
        let problem = "the command started tasks through srun, so their ranks, CPU time and memory \
                       were not measured, nor any other node";
        self.note(NoteCode::TasksElsewhere, problem);
    }

    /// Adds a note unless the run has it already, and says whether it did. The first note with each
    /// code is kept however many there are, because a record's status depends on the codes.
    pub fn note(&mut self, code: NoteCode, message: impl Into<String>) -> bool {
        let note = Note { code, message: message.into() };
        let is_new = (self.notes.len() < MAX_NOTES || !self.has_note(code)) && !self.notes.contains(&note);
        if is_new {
            self.notes.push(note);
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Record, Status, Summary};

    #[test]
    fn a_note_that_makes_a_record_partial_is_kept_after_many_others() {
        let mut run = Run::default();
        (0..2 * MAX_NOTES).for_each(|number| _ = run.note(NoteCode::GpuMapping, number.to_string()));
        assert_eq!(run.notes.len(), MAX_NOTES);
        assert!(run.note(NoteCode::NoEpilog, "none came"));
        assert_eq!(Record::finished(&run, &Summary::new(0, 1000), 0).status, Status::Partial);
    }
}
