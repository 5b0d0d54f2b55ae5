//! From a board's reading to each run's row: whose use it was, and whose energy.
//!
//! A MIG slice gets its fraction of the board's compute slices. Runs that share a GPU or a
//! slice split its energy as their processes' utilisation does, or evenly when none is busy
//! or one is unmeasured. Shares are rounded down, so they never add up to more than the board.
//! Strangers, whose processes belong to none of a GPU's runs, take a part only where their
//! utilisation is measured.

use std::collections::HashMap;

use jiff::Timestamp;
use model::metrics::{self, Metric, Values, WHOLE_SHARE};
use model::{Cause, Event, EventKind, Frame, GpuIdentity, RunGpu, Subject};
use probes::gpu::nvidia::xids::Report;
use probes::gpu::{GpuProcess, Reading};

use crate::runs::live::LiveRun;

/// A reading that is older than this when its round is put together says so.
const STALE_AFTER_MS: i64 = 250;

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
pub struct GpuRound {
    pub boot_ms: i64,
    /// By the board's UUID, with the time since boot at which each was taken.
    pub boards: Vec<(String, (Reading, i64))>,
    /// By the board's UUID. A board whose XIDs cannot be known has no entry.
    pub xids: HashMap<String, Vec<Report>>,
    /// From DCGM, by the UUID of the board or slice.
    pub profiles: HashMap<String, Values>,
    pub is_released: bool,
    /// Whether the driver may still be starting, so that silence is no GPU's fault.
    pub is_starting: bool,
}

/// One run's hold on a GPU or slice in this round.
pub struct Holder {
    pub uuid: String,
    /// Whether it held the GPU through the stretch that this reading ends.
    pub was_there: bool,
    /// Memory and utilisation of its own processes, where those are known.
    pub own: (Option<i64>, Option<i64>),
    /// The processes on the GPU that are certainly not its own.
    strangers: Vec<GpuProcess>,
}

impl GpuRound {
    pub fn reading_of(&self, identity: &GpuIdentity) -> Option<&(Reading, i64)> {
        let wanted = identity.board_uuid()?;
        self.boards.iter().find(|(uuid, _)| uuid == wanted).map(|(_, reading)| reading)
    }

    pub fn processes(&self) -> impl Iterator<Item = &GpuProcess> {
        self.boards.iter().flat_map(|(_, (reading, _))| reading.processes.iter().flatten())
    }

    pub fn has_processes_of(&self, identity: &GpuIdentity) -> bool {
        self.reading_of(identity).is_some_and(|(reading, _)| reading.processes.is_some())
    }

    /// `own_processes` is `None` when the run's processes could not be told from others'.
    pub fn holder(&self, live: &LiveRun, gpu: &RunGpu, own_processes: Option<&[GpuProcess]>) -> Holder {
        let uuid = gpu.identity.uuid.clone().unwrap_or_default();
        let known = own_processes.filter(|_| self.has_processes_of(&gpu.identity));
        let own = known
            .map(|processes| GpuProcess::total(processes.iter().filter(|process| process.gpu_uuid == uuid)));
        let strangers = live.strangers.iter().filter(|process| process.gpu_uuid == uuid).cloned().collect();
        Holder { own: own.unwrap_or_default(), was_there: !live.is_new(), strangers, uuid }
    }

    /// Adds the run's GPU rows to its frame, and what happened to its GPUs to its header.
    /// `own` has a holder for each of the run's GPUs, and `all` those of every run.
    pub fn add_rows(&self, live: &mut LiveRun, own: &[Holder], all: &[&Holder], frame: &mut Frame) {
        let time = live.run.time_at(frame.at_ms);
        // What is found while the epilog holds Slurm back happened during the job, such as the
        // XID that ended it. A record leaves out events from after its end.
        let end = live.ending.map(|ending| live.run.time_at(ending.end_ms));
        let stretch_ms = (frame.at_ms - live.summary.last_ms().unwrap_or(0)).clamp(0, live.plan.max_gap_ms);
        let mut rivals: Vec<&Holder> = Vec::new();
        for (position, holder) in (0..).zip(own) {
            let last_energy = live.summary.last_count(Subject::Gpu(position), metrics::ENERGY);
            let (earlier, rest) = live.run.gpus.split_at_mut(position as usize);
            let gpu = &mut rest[0];
            let before = (
                gpu.shared,
                gpu.events.iter().map(|event| event.count).sum::<u64>(),
                gpu.start_snapshot.is_some(),
            );
            rivals.clear();
            rivals.extend(all.iter().filter(|other| other.uuid == holder.uuid && !other.uuid.is_empty()));
            gpu.shared |= live.plan.shares_gpus || rivals.len() > 1;
            // A reading from before the run may hold the previous job's energy.
            let reading =
                self.reading_of(&gpu.identity).filter(|(_, taken_ms)| *taken_ms >= live.plan.start_boot_ms);
            let siblings: Vec<&GpuIdentity> = (earlier.iter().map(|other| &other.identity))
                .filter(|other| other.board_uuid() == gpu.identity.board_uuid())
                .collect();
            // The XIDs in a run's first round are from before it.
            let since_ms = if holder.was_there { live.plan.start_boot_ms } else { i64::MAX };
            let xid_count = self.add_xids(gpu, &siblings, since_ms, time);
            let mut values = Values::default();
            if let Some((reading, taken_ms)) = reading {
                let strangers = strangers(holder, &rivals);
                values = self.row(gpu, reading, holder, &rivals, &strangers, siblings.is_empty());
                if !strangers.is_empty() {
                    let (memory, utilization) = GpuProcess::total(strangers.iter().copied());
                    values.set(metrics::FOREIGN_TIME, stretch_ms);
                    values.put(metrics::FOREIGN_MEMORY, memory);
                    values.put(metrics::FOREIGN_UTILIZATION, utilization);
                    if utilization != Some(0) && !live.plan.gpus_with_strangers.contains(&holder.uuid) {
                        live.plan.gpus_with_strangers.push(holder.uuid.clone());
                        live.saving.header_changed = true;
                    }
                }
                // A counter spans the readings that lack it, so one that others have moved is not read again.
                if gpu.shared || live.plan.gpus_with_strangers.contains(&holder.uuid) {
                    let traffic = metrics::TRAFFIC.iter().flat_map(|(total, rate)| [total, rate]);
                    traffic.for_each(|metric| values.put(metric, None));
                }
                let age_ms = Some(self.boot_ms - taken_ms).filter(|age_ms| *age_ms > STALE_AFTER_MS);
                values.put(metrics::READING_AGE, age_ms);
                note_events(gpu, reading, last_energy, time);
                match &reading.snapshot {
                    Some(snapshot) if live.ending.is_some() && age_ms.is_none() => {
                        gpu.set_end_snapshot(snapshot.clone(), time)
                    }
                    Some(snapshot) if last_energy.is_none() => {
                        gpu.start_snapshot.get_or_insert(snapshot.clone());
                    }
                    _ => {}
                }
            } else if self.is_released || (live.plan.claims[position as usize].is_none() && !self.is_starting)
            {
                self.note_silence(gpu, time);
            }
            if let Some(end) = end {
                gpu.events.iter_mut().for_each(|event| event.time = event.time.min(end));
            }
            values.put(metrics::XID_ERRORS, xid_count);
            values.put(metrics::HELD_SHARE, part(gpu, 1.0 / present(holder, &rivals).len() as f64));
            let after = (
                gpu.shared,
                gpu.events.iter().map(|event| event.count).sum::<u64>(),
                gpu.start_snapshot.is_some(),
            );
            live.saving.header_changed |= before != after;
            frame.rows.insert(Subject::Gpu(position), values);
        }
    }

    fn row(
        &self,
        gpu: &RunGpu,
        reading: &Reading,
        holder: &Holder,
        rivals: &[&Holder],
        strangers: &[&GpuProcess],
        is_first_on_board: bool,
    ) -> Values {
        let mut values = reading.values.clone_with_room(4);
        if gpu.identity.mig.is_some() {
            // A job with two slices of one board must not count the board's errors twice.
            let is_counted = |metric: &Metric| is_first_on_board && metric.is_total();
            let keeps = |metric: &Metric| {
                BOARD_WIDE.contains(&metric) || metrics::REASONS.contains(&metric) || is_counted(metric)
            };
            values = values.iter().filter(|(id, _)| Metric::by_id(*id).is_some_and(keeps)).collect();
            metrics::TRAFFIC.iter().for_each(|(total, _)| values.put(total, None));
            let own = reading.slices.iter().filter(|(uuid, _)| *uuid == holder.uuid);
            values.extend(own.flat_map(|(_, values)| values.iter()));
        } else if let (Some((mean, peak)), true) = (reading.buffered_utilization, holder.was_there) {
            values.set(metrics::UTILIZATION, mean);
            values.set(metrics::UTILIZATION_PEAK, peak);
        }
        values.extend(self.profiles.get(&holder.uuid).into_iter().flat_map(Values::iter));

        let present = present(holder, rivals);
        let (_, foreign_utilization) = GpuProcess::total(strangers.iter().copied());
        let (own_memory, own_utilization) = if present.len() == 1 && !strangers.is_empty() {
            all_but(strangers, reading, &holder.uuid)
        } else {
            holder.own
        };
        let is_divided = present.len() > 1 || foreign_utilization != Some(0);
        if is_divided {
            let others_too =
                [metrics::UTILIZATION_PEAK, metrics::MEMORY_BUSY].into_iter().chain(metrics::PROFILING);
            others_too.for_each(|metric| values.put(metric, None));
            values.put(metrics::UTILIZATION, own_utilization.filter(|_| gpu.identity.mig.is_none()));
        }
        // Where GPU and host share their memory, only processes have a figure.
        let lacks_memory = values.get(metrics::GPU_MEMORY).is_none() && !reading.lost;
        if is_divided || !strangers.is_empty() || lacks_memory {
            values.put(metrics::GPU_MEMORY, own_memory);
        }
        // A first reading counts as taken at the prolog's stamp, but the others have been charged
        // up to the moment itself. Power integrated from it would charge that time twice.
        if !holder.was_there && present.len() > 1 && values.get(metrics::ENERGY).is_none() {
            values.put(metrics::POWER, None);
        }
        let others = present.iter().filter(|other| !std::ptr::eq(**other, holder)).map(|other| other.own.1);
        let busy: Option<i64> = others.chain([own_utilization, foreign_utilization]).sum();
        let weight = match (own_utilization, busy) {
            (Some(own), Some(busy @ 1..)) => own as f64 / busy as f64,
            _ => 1.0 / present.len() as f64,
        };
        values.put(metrics::ENERGY_SHARE, part(gpu, weight));
        values
    }

    /// Makes events of the XIDs that concern this GPU or slice. Returns their number, without those
    /// that `siblings`, the run's earlier slices of the same board, have counted.
    fn add_xids(
        &self,
        gpu: &mut RunGpu,
        siblings: &[&GpuIdentity],
        since_ms: i64,
        time: Timestamp,
    ) -> Option<i64> {
        let mut count = 0;
        for Report { xid, boot_ms } in self.xids.get(gpu.identity.board_uuid()?)? {
            if *boot_ms >= since_ms && xid.concerns(&gpu.identity) {
                gpu.add_event(Event::xid(xid, time));
                count += i64::from(!siblings.iter().any(|sibling| xid.concerns(sibling)));
            }
        }
        Some(count)
    }

    fn note_silence(&self, gpu: &mut RunGpu, time: Timestamp) {
        let (kind, meaning) = if self.is_released {
            (EventKind::Released, "an admin had the sampler let go of the driver")
        } else {
            (EventKind::Unresponsive, "the driver did not answer for this GPU")
        };
        if !gpu.has_event(kind) {
            gpu.add_event(Event::new(kind, time, meaning));
        }
    }
}

/// Those among whom the stretch just ended is divided. A newcomer has no part in it, and
/// its own first row, which starts a stretch, counts everybody.
fn present<'a>(holder: &'a Holder, rivals: &[&'a Holder]) -> Vec<&'a Holder> {
    let present: Vec<_> =
        rivals.iter().copied().filter(|other| other.was_there || !holder.was_there).collect();
    if present.is_empty() { vec![holder] } else { present }
}

/// The processes that are none of the GPU's holders'.
fn strangers<'a>(holder: &'a Holder, rivals: &[&Holder]) -> Vec<&'a GpuProcess> {
    let is_stranger_to = |rival: &Holder, pid| rival.strangers.iter().any(|process| process.pid == pid);
    holder
        .strangers
        .iter()
        .filter(|process| rivals.iter().all(|rival| is_stranger_to(rival, process.pid)))
        .collect()
}

/// The memory and utilisation of a GPU's only holder beside strangers. A process of unknown owner
/// counts as the holder's, as it does when the board's own figures are used.
fn all_but(strangers: &[&GpuProcess], reading: &Reading, uuid: &str) -> (Option<i64>, Option<i64>) {
    let Some(processes) = &reading.processes else {
        return (None, None);
    };
    let is_holders = |process: &&GpuProcess| {
        process.gpu_uuid == uuid && strangers.iter().all(|stranger| stranger.pid != process.pid)
    };
    let (memory, utilization) = GpuProcess::total(processes.iter().filter(is_holders));
    // An MPS server's utilisation includes that of its clients, who then have none of their own.
    (memory, utilization.filter(|_| strangers.iter().all(|stranger| stranger.utilization.is_some())))
}

/// `weight` of this GPU or slice, as a share of its board. `None` for all of it.
fn part(gpu: &RunGpu, weight: f64) -> Option<i64> {
    let fraction = gpu.identity.mig.as_ref().map_or(1.0, |slice| slice.fraction);
    Some((fraction * weight * WHOLE_SHARE as f64) as i64).filter(|share| *share < WHOLE_SHARE)
}

fn note_events(gpu: &mut RunGpu, reading: &Reading, last_energy: Option<i64>, time: Timestamp) {
    if reading.lost {
        mark_lost(gpu, time);
    }
    if reading.values.get(metrics::ENERGY).zip(last_energy).is_some_and(|(now, before)| now < before) {
        gpu.add_event(Event::new(
            EventKind::CounterReset,
            time,
            "the energy counter started again from zero",
        ));
    }
}

pub fn mark_lost(gpu: &mut RunGpu, time: Timestamp) {
    if !gpu.has_event(EventKind::Lost) {
        let lost = Event::new(EventKind::Lost, time, "the driver lost contact with this GPU");
        gpu.add_event(Event { cause: Some(Cause::Hardware), ..lost });
    }
}
