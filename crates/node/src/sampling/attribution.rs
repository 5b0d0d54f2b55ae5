//! Turns the boards' readings into each run's rows: whose use it was, and whose energy.
//!
//! A slice gets its fraction of the board's compute slices. Runs that share a GPU or a
//! slice split its energy as their processes' utilisation does, or evenly when none is busy
//! or one is unmeasured. Shares are rounded down, so they never add up to more than the board.
//! Foreign processes, which belong to none of a GPU's runs, take a part only where their
//! utilisation is measured.

use std::collections::HashMap;

use model::metrics::{self, Metric, Values, WHOLE_SHARE};
use model::{Frame, GpuIdentity, NoteCode, RunGpu, Subject};
use probes::gpu::{BoardEvents, BoardReading, GpuProcess, ProcessUse, Reading};
use sys::log::Log;

use super::gpu_events;
use crate::runs::live::LiveRun;

/// A reading that is older than this at the start of its round gets its age in its row.
const STALE_AFTER_MS: i64 = 250;
/// A board that refuses its readings for longer than this is not just being reset.
const LONGEST_RESET_MS: i64 = 120_000;

/// What all slices of a board have in common.
const BOARD_WIDE: [&Metric; 7] = [
    metrics::ENERGY,
    metrics::POWER,
    metrics::TEMPERATURE,
    metrics::MEMORY_TEMPERATURE,
    metrics::SM_CLOCK,
    metrics::MEMORY_CLOCK,
    metrics::CLOCK_REASONS,
];

/// One round's readings of all boards.
#[derive(Default)]
pub struct GpuRound {
    pub boot_ms: i64,
    /// Those that answered.
    pub boards: Vec<BoardReading>,
    /// A board whose events cannot be known has no entry.
    pub events: Vec<BoardEvents>,
    /// From the monitor, by the UUID of the board or slice.
    pub profiles: HashMap<String, Values>,
    pub is_released: bool,
    /// Whether the driver may still be starting, so that silence is no GPU's fault.
    pub is_starting: bool,
}

/// One run's hold on a GPU or slice in this round.
pub struct Holder {
    uuid: String,
    /// Whether it has held the GPU since the previous reading. If not, the run has just started.
    was_there: bool,
    /// The use by the run's own processes, as far as those are known.
    own: ProcessUse,
    /// The processes on the GPU that are certainly not the run's.
    others_processes: Vec<GpuProcess>,
}

/// The parts of a GPU's header that a round can change.
#[derive(PartialEq)]
struct HeaderState {
    is_shared: bool,
    event_count: u64,
    has_start_snapshot: bool,
}

impl HeaderState {
    fn of(gpu: &RunGpu) -> Self {
        Self {
            is_shared: gpu.shared,
            event_count: gpu.events.iter().map(|event| event.count).sum(),
            has_start_snapshot: gpu.start_snapshot.is_some(),
        }
    }
}

impl GpuRound {
    fn reading_of(&self, identity: &GpuIdentity) -> Option<&BoardReading> {
        let uuid = identity.board_uuid()?;
        self.boards.iter().find(|board| board.uuid == *uuid)
    }

    pub fn processes(&self) -> impl Iterator<Item = &GpuProcess> {
        self.boards.iter().flat_map(|board| board.reading.processes.iter().flatten())
    }

    /// Whether the driver has listed this GPU's processes.
    pub fn has_processes_of(&self, identity: &GpuIdentity) -> bool {
        self.reading_of(identity).is_some_and(|board| board.reading.processes.is_some())
    }

    /// Describes a run's hold on one of its GPUs. `own_processes` is `None` when the run's
    /// processes could not be told from others'.
    pub fn holder(&self, live: &LiveRun, gpu: &RunGpu, own_processes: Option<&[GpuProcess]>) -> Holder {
        let uuid = gpu.identity.uuid.clone().unwrap_or_default();
        let is_here = |process: &&GpuProcess| process.gpu_uuid == uuid;
        let known = own_processes.filter(|_| self.has_processes_of(&gpu.identity));
        Holder {
            was_there: !live.is_new(),
            own: known
                .map(|processes| GpuProcess::total(processes.iter().filter(is_here)))
                .unwrap_or_default(),
            others_processes: live.foreign_processes.iter().filter(is_here).cloned().collect(),
            uuid,
        }
    }

    /// Adds the run's GPU rows to its frame, and what happened to its GPUs to its header.
    /// `own` has a holder for each of the run's GPUs, and `all` those of every run.
    pub fn add_rows(
        &self,
        live: &mut LiveRun,
        own: &[Holder],
        all: &[&Holder],
        frame: &mut Frame,
        log: &Log,
    ) {
        let time = live.run.time_at(frame.at_ms);
        // What is found while the epilog holds Slurm back happened during the job, such as the
        // XID that ended it. A record leaves out events from after its end.
        let end = live.ending.map(|ending| live.run.time_at(ending.end_ms));
        let step_ms = (frame.at_ms - live.summary.last_ms().unwrap_or(0)).clamp(0, live.plan.max_gap_ms);
        let mut holders: Vec<&Holder> = Vec::new();
        for (position, holder) in (0..).zip(own) {
            let last_energy = live.summary.last_count(Subject::Gpu(position), metrics::ENERGY);
            let (earlier, rest) = live.run.gpus.split_at_mut(position as usize);
            let gpu = &mut rest[0];
            let before = HeaderState::of(gpu);
            let known_events = gpu.events.len();
            holders.clear();
            holders.extend(all.iter().filter(|other| other.uuid == holder.uuid && !other.uuid.is_empty()));
            gpu.shared |= live.plan.shares_gpus || holders.len() > 1;
            let siblings: Vec<&GpuIdentity> = (earlier.iter().map(|other| &other.identity))
                .filter(|other| other.board_uuid() == gpu.identity.board_uuid())
                .collect();
            let announced = self.events.iter().find(|board| Some(&board.uuid) == gpu.identity.board_uuid());
            let event_count = announced.map(|board| {
                // The events in a run's first round are from before it.
                let during_run = board
                    .events
                    .iter()
                    .filter(|event| holder.was_there && event.boot_ms >= live.plan.start_boot_ms);
                gpu_events::add_announced(gpu, during_run, &siblings, time)
            });
            // A reading from before the run may hold the previous job's energy.
            let board =
                self.reading_of(&gpu.identity).filter(|board| board.boot_ms >= live.plan.start_boot_ms);
            let mut values = Values::default();
            if let Some(BoardReading { reading, boot_ms, .. }) = board {
                let foreign = foreign_processes(holder, &holders);
                values = self.row(gpu, reading, holder, &holders, &foreign, siblings.is_empty());
                if !foreign.is_empty() {
                    let used = GpuProcess::total(foreign.iter().copied());
                    values.set(metrics::FOREIGN_TIME, step_ms);
                    values.put(metrics::FOREIGN_MEMORY, used.memory_bytes);
                    values.put(metrics::FOREIGN_UTILIZATION, used.utilization);
                    if used.utilization != Some(0) && !live.plan.foreign_used_gpus.contains(&holder.uuid) {
                        live.plan.foreign_used_gpus.push(holder.uuid.clone());
                        live.saving.header_changed = true;
                    }
                }
                // Once others have added to the traffic counters, any later value would include their part.
                if gpu.shared || live.plan.foreign_used_gpus.contains(&holder.uuid) {
                    metrics::traffic().for_each(|metric| values.put(metric, None));
                }
                let age_ms = Some(self.boot_ms - boot_ms).filter(|age_ms| *age_ms > STALE_AFTER_MS);
                values.put(metrics::READING_AGE, age_ms);
                if reading.lost {
                    gpu_events::mark_lost(gpu, time);
                }
                let was_never_read = live.ending.is_some() && gpu.start_snapshot.is_none();
                if reading.silent_ms.is_some_and(|ms| ms > LONGEST_RESET_MS || was_never_read) {
                    gpu_events::mark_unresponsive(gpu, time);
                }
                if reading.values.get(metrics::ENERGY).zip(last_energy).is_some_and(|(now, last)| now < last)
                {
                    gpu_events::mark_counter_reset(gpu, time);
                }
                match &reading.snapshot {
                    Some(snapshot) if live.ending.is_some() && age_ms.is_none() => {
                        gpu.set_end_snapshot(snapshot.clone(), time)
                    }
                    Some(snapshot) if last_energy.is_none() => {
                        gpu.start_snapshot.get_or_insert(snapshot.clone());
                    }
                    _ => {}
                }
            } else if self.is_released {
                gpu_events::mark_released(gpu, time);
            } else if live.plan.pending_gpus[position as usize].is_none() && !self.is_starting {
                gpu_events::mark_unresponsive(gpu, time);
            }
            if let Some(end) = end {
                gpu.events.iter_mut().for_each(|event| event.time = event.time.min(end));
            }
            gpu_events::log_new(log, &live.run.job.job_id, gpu, known_events);
            if let Some(counter) = announced.and_then(|board| board.counter) {
                values.put(counter, event_count);
            }
            values.put(
                metrics::HELD_SHARE,
                share_of_board(gpu, 1.0 / sharers(holder, &holders).count() as f64),
            );
            live.saving.header_changed |= before != HeaderState::of(gpu);
            frame.rows.insert(Subject::Gpu(position), values);
            if let Some(remark) = board.and_then(|board| board.reading.remark.as_ref()) {
                live.note(NoteCode::FewerFigures, remark);
            }
        }
    }

    /// The holder's part of a reading. `holders` are all those of the same GPU or slice.
    fn row(
        &self,
        gpu: &RunGpu,
        reading: &Reading,
        holder: &Holder,
        holders: &[&Holder],
        foreign: &[&GpuProcess],
        is_first_on_board: bool,
    ) -> Values {
        let mut values = reading.values.clone_with_room(4);
        let mut buffered = reading.buffered_utilization;
        if gpu.identity.mig.is_some() {
            // A job with two slices of one board must not count the board's errors twice.
            let is_counted = |metric: &Metric| is_first_on_board && metric.is_total();
            let keeps = |metric: &Metric| {
                BOARD_WIDE.contains(&metric) || metrics::REASONS.contains(&metric) || is_counted(metric)
            };
            values = values.iter().filter(|(id, _)| Metric::by_id(*id).is_some_and(keeps)).collect();
            metrics::traffic().for_each(|metric| values.put(metric, None));
            let own = reading.slices.iter().find(|slice| slice.uuid == holder.uuid);
            values.extend(own.iter().flat_map(|slice| slice.values.iter()));
            buffered = own.and_then(|slice| slice.buffered_utilization);
        }
        if let Some(buffered) = buffered.filter(|_| holder.was_there) {
            values.set(metrics::UTILIZATION, buffered.mean);
            values.set(metrics::UTILIZATION_PEAK, buffered.peak);
        }
        values.extend(self.profiles.get(&holder.uuid).into_iter().flat_map(Values::iter));

        let sharer_count = sharers(holder, holders).count();
        let foreign_utilization = GpuProcess::total(foreign.iter().copied()).utilization;
        let own = if sharer_count == 1 && !foreign.is_empty() {
            use_without(foreign, reading, &holder.uuid)
        } else {
            holder.own
        };
        let is_divided = sharer_count > 1 || foreign_utilization != Some(0);
        if is_divided {
            let undividable =
                [metrics::UTILIZATION_PEAK, metrics::MEMORY_BUSY].into_iter().chain(metrics::PROFILING);
            undividable.for_each(|metric| values.put(metric, None));
            values.put(metrics::UTILIZATION, own.utilization.filter(|_| gpu.identity.mig.is_none()));
        }
        // Where GPU and host share their memory, only processes have a figure.
        let lacks_memory =
            values.get(metrics::GPU_MEMORY).is_none() && !reading.lost && reading.silent_ms.is_none();
        if is_divided || !foreign.is_empty() || lacks_memory {
            values.put(metrics::GPU_MEMORY, own.memory_bytes);
        }
        // A first reading is dated back to the prolog's stamp, but the other runs have been charged
        // until the reading itself. Integrating its power would charge the time between them twice.
        if !holder.was_there && sharer_count > 1 && values.get(metrics::ENERGY).is_none() {
            values.put(metrics::POWER, None);
        }
        let others = sharers(holder, holders).skip(1).map(|other| other.own.utilization);
        let busy: Option<i64> = others.chain([own.utilization, foreign_utilization]).sum();
        let weight = match (own.utilization, busy) {
            (Some(own), Some(busy @ 1..)) => own as f64 / busy as f64,
            _ => 1.0 / sharer_count as f64,
        };
        // The sensor may cover another GPU too.
        let of_sensor = reading.values.in_base(metrics::ENERGY_SHARE).unwrap_or(1.0);
        values.put(metrics::ENERGY_SHARE, share_of_board(gpu, weight * of_sensor));
        values
    }
}

/// The holders among whom the time since the previous reading is divided, `holder` first.
/// A run that has just started has no part in it. Its own first row counts everybody.
fn sharers<'a>(holder: &'a Holder, holders: &[&'a Holder]) -> impl Iterator<Item = &'a Holder> {
    let others = holders.iter().copied().filter(move |other| !std::ptr::eq(*other, holder));
    std::iter::once(holder).chain(others.filter(|other| other.was_there || !holder.was_there))
}

/// The processes that belong to none of the GPU's holders.
fn foreign_processes<'a>(holder: &'a Holder, holders: &[&Holder]) -> Vec<&'a GpuProcess> {
    let is_not_of = |holder: &Holder, pid| holder.others_processes.iter().any(|process| process.pid == pid);
    let is_foreign = |process: &&GpuProcess| holders.iter().all(|other| is_not_of(other, process.pid));
    holder.others_processes.iter().filter(is_foreign).collect()
}

/// The use of a GPU by all but the foreign processes, which is that of its only holder. A process of
/// unknown owner counts as the holder's, as it does when the board's own figures are used.
fn use_without(foreign: &[&GpuProcess], reading: &Reading, uuid: &str) -> ProcessUse {
    let Some(processes) = &reading.processes else {
        return ProcessUse::default();
    };
    let is_holders = |process: &&GpuProcess| {
        process.gpu_uuid == uuid && foreign.iter().all(|other| other.pid != process.pid)
    };
    let mut used = GpuProcess::total(processes.iter().filter(is_holders));
    // An MPS server's utilisation includes that of its clients, who then have none of their own.
    used.utilization.take_if(|_| foreign.iter().any(|other| other.utilization.is_none()));
    used
}

/// Converts `weight` of this GPU or slice to a share of its board. `None` stands for all of it.
fn share_of_board(gpu: &RunGpu, weight: f64) -> Option<i64> {
    let fraction = gpu.identity.mig.as_ref().map_or(1.0, |slice| slice.fraction);
    Some((fraction * weight * WHOLE_SHARE as f64) as i64).filter(|share| *share < WHOLE_SHARE)
}
