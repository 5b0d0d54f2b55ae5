//! Records what happens to a run's GPUs as events, and logs those that concern an admin.

use jiff::Timestamp;
use model::{Cause, Event, EventKind, GpuIdentity, RunGpu};
use probes::gpu::DeviceEvent;
use sys::log::Log;

pub fn mark_lost(gpu: &mut RunGpu, time: Timestamp) {
    let lost = Event::new(EventKind::Lost, time, "the driver lost contact with this GPU");
    add_once(gpu, Event { cause: Some(Cause::Hardware), ..lost });
}

pub fn mark_unresponsive(gpu: &mut RunGpu, time: Timestamp) {
    add_once(gpu, Event::new(EventKind::Unresponsive, time, "the driver did not answer for this GPU"));
}

pub fn mark_released(gpu: &mut RunGpu, time: Timestamp) {
    add_once(gpu, Event::new(EventKind::Released, time, "an admin had the sampler release the driver"));
}

pub fn mark_counter_reset(gpu: &mut RunGpu, time: Timestamp) {
    gpu.add_event(Event::new(EventKind::CounterReset, time, "the energy counter started again from zero"));
}

fn add_once(gpu: &mut RunGpu, event: Event) {
    if !gpu.has_event(event.kind) {
        gpu.add_event(event);
    }
}

/// Records the driver's events that concern this GPU or slice. Returns their number, without those
/// that `siblings`, the run's earlier slices of the same board, have counted.
pub fn add_announced<'a>(
    gpu: &mut RunGpu,
    events: impl Iterator<Item = &'a DeviceEvent>,
    siblings: &[&GpuIdentity],
    time: Timestamp,
) -> i64 {
    let mut count = 0;
    for event in events {
        if event.concerns(&gpu.identity) {
            gpu.add_event(event.recorded_at(time));
            count += i64::from(!siblings.iter().any(|sibling| event.concerns(sibling)));
        }
    }
    count
}

/// Logs the GPU's events from position `first` on.
pub fn log_new(log: &Log, job_id: &str, gpu: &RunGpu, first: usize) {
    for event in &gpu.events[first..] {
        let message = || format!("job {job_id}: GPU {}: {}", gpu.identity.label(), event.meaning);
        match event.kind {
            EventKind::Lost | EventKind::Unresponsive => log.warn(message()),
            EventKind::CounterReset => log.note(message()),
            _ => {}
        }
    }
}
