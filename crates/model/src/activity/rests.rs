//! Stretches in which a GPU rested, and what the job did on the host meanwhile.

use serde::{Deserialize, Serialize};

/// A GPU's pauses are kept in at most this many groups, so that its state is bounded.
const MAX_GROUPS: usize = 6;
/// Pauses whose lengths differ by less than this factor are of one kind. It is over 2, because
/// one pause can show in one reading or in two.
const ALIKE_LENGTH: f64 = 2.5;
/// A pause is on time if its distance from the last differs from the distance before by less than this share.
const ON_TIME: f64 = 0.25;

/// What the job used on the GPU's node. The fabric's bytes are the whole node's, both ways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostUse {
    pub cpu_seconds: f64,
    pub read_bytes: f64,
    pub written_bytes: f64,
    pub fabric_bytes: f64,
}

impl HostUse {
    /// This, plus `factor` times the other.
    pub fn plus(self, other: Self, factor: f64) -> Self {
        Self {
            cpu_seconds: self.cpu_seconds + factor * other.cpu_seconds,
            read_bytes: self.read_bytes + factor * other.read_bytes,
            written_bytes: self.written_bytes + factor * other.written_bytes,
            fabric_bytes: self.fabric_bytes + factor * other.fabric_bytes,
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self::default().plus(self, factor)
    }
}

/// One stretch without work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rest {
    /// Seconds from the run's start.
    pub start: f64,
    /// Its idle time. That leaves out gaps in the readings, and any suspension.
    pub seconds: f64,
    pub host: HostUse,
}

impl Rest {
    pub(super) fn extend(&mut self, seconds: f64, host: HostUse) {
        self.seconds += seconds;
        self.host = self.host.plus(host, 1.0);
    }
}

/// Pauses of about one length, such as all of a job's checkpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pauses {
    pub count: u64,
    /// The start of the first, and the sums over all.
    pub all: Rest,
    pub longest_start: f64,
    pub longest_seconds: f64,
    pub last_start: f64,
    /// From the start of the last but one to that of the last.
    last_distance: f64,
    on_time: u64,
}

impl Pauses {
    pub fn mean_seconds(&self) -> f64 {
        self.all.seconds / self.count as f64
    }

    /// The time from the start of one to that of the next, if they came regularly.
    pub fn period(&self) -> Option<f64> {
        // The first two set the pace, so only the later ones can be on time. Most of those must be.
        let is_regular = self.count >= 3 && 2 * self.on_time > self.count - 2;
        is_regular.then(|| (self.last_start - self.all.start) / (self.count - 1) as f64)
    }

    fn add(&mut self, pause: Rest) {
        if self.count == 0 {
            self.all.start = pause.start;
        } else {
            let distance = pause.start - self.last_start;
            self.on_time += u64::from((distance - self.last_distance).abs() < ON_TIME * self.last_distance);
            self.last_distance = distance;
        }
        if pause.seconds > self.longest_seconds {
            (self.longest_start, self.longest_seconds) = (pause.start, pause.seconds);
        }
        self.count += 1;
        self.last_start = pause.start;
        self.all.extend(pause.seconds, pause.host);
    }
}

/// Adds a pause to the group that is nearest in length, or starts a group if none is near and there is room.
pub(super) fn add_pause(groups: &mut Vec<Pauses>, pause: Rest) {
    let distance = |group: &Pauses| (pause.seconds / group.mean_seconds()).ln().abs();
    if groups.len() < MAX_GROUPS && groups.iter().all(|group| distance(group) >= ALIKE_LENGTH.ln()) {
        let mut group = Pauses::default();
        group.add(pause);
        groups.push(group);
    } else if let Some(nearest) = groups.iter_mut().min_by(|a, b| distance(a).total_cmp(&distance(b))) {
        nearest.add(pause);
    }
}
