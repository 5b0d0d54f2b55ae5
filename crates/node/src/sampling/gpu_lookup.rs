//! Finds the devices that a run's selectors name, and notes why any cannot be found.

use model::NoteCode;
use probes::gpu::{self, GpuError, LookupError, Session};
use sys::clock;
use sys::log::Log;

use super::gpu_events::{mark_lost, mark_unresponsive};
use crate::runs::live::LiveRun;

const STARTING: &str =
    "the driver does not answer, and may still be starting, which is slow without persistence mode";

/// Looks up the run's GPUs that have not been found yet. `failure` is why the driver is not open.
pub fn resolve(live: &mut LiveRun, session: &Session, failure: Option<&GpuError>, log: &Log) {
    if live.plan.pending_gpus.iter().all(Option::is_none) {
        return;
    }
    let mut is_waiting = false;
    let mut has_found = false;
    for position in 0..live.plan.pending_gpus.len() {
        let Some(selector) = &live.plan.pending_gpus[position] else {
            continue;
        };
        let outcome = match failure {
            Some(error) => Err(LookupError { error: error.clone(), board: None }),
            None => gpu::resolve(selector, session.boards()),
        };
        let gpu = &mut live.run.gpus[position];
        let (code, problem) = match outcome {
            Ok(Some(identity)) => {
                gpu.identity = identity;
                live.plan.pending_gpus[position] = None;
                live.saving.header_changed = true;
                has_found = true;
                continue;
            }
            Ok(None) => (NoteCode::GpuMapping, selector.not_found()),
            Err(LookupError { error: GpuError::Unresponsive, .. }) if session.is_starting() => {
                is_waiting = true;
                (NoteCode::NoDriver, STARTING.to_owned())
            }
            Err(LookupError { error, board }) => {
                // The GPU has never answered, so the event dates from the start, however late it is found.
                match error {
                    GpuError::Lost => mark_lost(gpu, live.run.start),
                    GpuError::Unresponsive => mark_unresponsive(gpu, live.run.start),
                    _ => {}
                }
                // It cannot give its UUID, so its index is how an admin finds it.
                if !gpu.events.is_empty() {
                    gpu.identity.index = gpu.identity.index.or(board);
                }
                (NoteCode::NoDriver, error.to_string())
            }
        };
        if live.note(code, &problem) {
            log.warn(format!("job {}: {problem}", live.run.job.job_id));
        }
    }
    // Once the wait is over, its outcome replaces the note that the driver may be starting.
    if !is_waiting && let Some(position) = live.run.notes.iter().position(|note| note.message == STARTING) {
        live.run.notes.remove(position);
        live.saving.header_changed = true;
        if has_found {
            note_late_start(live, session);
        }
    }
}

fn note_late_start(live: &mut LiveRun, session: &Session) {
    let seconds = (clock::boot_ms() - live.plan.start_boot_ms) as f64 / 1e3;
    let lacks_persistence = session.boards().iter().flatten().any(|board| board.is_persistent == Some(false));
    let cause = if lacks_persistence { ", because persistence mode is off" } else { "" };
    live.note(NoteCode::NoDriver, format!("the driver was ready only {seconds:.1} s after the start{cause}"));
}
