//! Finds the devices that a run's claims name, and notes why any cannot be found.

use model::NoteCode;
use probes::gpu::{GpuError, Session};
use sys::clock;
use sys::log::Log;

use super::attribution::mark_lost;
use crate::runs::live::LiveRun;

const STARTING: &str =
    "the driver does not answer, and may still be starting, which is slow without persistence mode";

/// `failure` is why the driver is not open, if it is not.
pub fn resolve(live: &mut LiveRun, session: &Session, failure: Option<&GpuError>, log: &Log) {
    if live.plan.claims.iter().all(Option::is_none) {
        return;
    }
    let boards = session.boards();
    // A lost GPU cannot say which it is, but an admin needs to know.
    let failed: Vec<u32> =
        (0..).zip(&boards).filter(|(_, board)| board.is_err()).map(|(index, _)| index).collect();
    let only_failed_board = failed.first().copied().filter(|_| failed.len() == 1);
    let mut is_waiting = false;
    let mut has_found = false;
    for position in 0..live.plan.claims.len() {
        let Some(claim) = &live.plan.claims[position] else {
            continue;
        };
        let (code, problem) = match failure.cloned().map_or_else(|| probes::gpu::resolve(claim, &boards), Err)
        {
            Ok(Some(identity)) => {
                live.run.gpus[position].identity = identity;
                live.plan.claims[position] = None;
                live.saving.header_changed = true;
                has_found = true;
                continue;
            }
            Ok(None) => (NoteCode::GpuMapping, claim.not_found()),
            Err(GpuError::Unresponsive) if session.is_starting() => {
                is_waiting = true;
                (NoteCode::NoDriver, STARTING.to_owned())
            }
            Err(error) => {
                if error == GpuError::Lost {
                    let gpu = &mut live.run.gpus[position];
                    // It has never answered, however late a slow driver says so.
                    mark_lost(gpu, live.run.start);
                    gpu.identity.index = gpu.identity.index.or(only_failed_board);
                }
                (NoteCode::NoDriver, error.to_string())
            }
        };
        if live.note(code, &problem) {
            log.warn(format!("job {}: {problem}", live.run.job.job_id));
        }
    }
    // Once the wait is over, what came of it replaces the guess.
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
    let lacks_persistence =
        session.boards().into_iter().flatten().any(|board| board.is_persistent == Some(false));
    let cause = if lacks_persistence { ", because persistence mode is off" } else { "" };
    live.note(NoteCode::NoDriver, format!("the driver was ready only {seconds:.1} s after the start{cause}"));
}
