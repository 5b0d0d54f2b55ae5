//! The time budget: every allocated GPU-second, booked to exactly one class.

use std::iter::Sum;
use std::ops::{Index, IndexMut};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::Source;
use crate::metrics::{self, Metric};

/// What a GPU was doing. The help of each class's metric defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeClass {
    Working,
    Starved,
    Waiting,
    Throttled,
    Startup,
    Paused,
    Tail,
    Unused,
    Suspended,
    Unmeasured,
}

impl TimeClass {
    pub const ALL: [Self; 10] = {
        use TimeClass::*;
        [Working, Starved, Waiting, Throttled, Startup, Paused, Tail, Unused, Suspended, Unmeasured]
    };
    /// The classes in which the GPU rested although the job could have used it.
    pub const RESTING: [Self; 4] = [Self::Startup, Self::Paused, Self::Tail, Self::Unused];

    /// All classes but [`Self::Unmeasured`].
    pub fn measured() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|class| *class != Self::Unmeasured)
    }

    pub fn metric(self) -> &'static Metric {
        metrics::TIME_CLASSES[self as usize]
    }

    /// Its key in `gpu_time`, such as `working_seconds`.
    pub fn key(self) -> &'static str {
        self.metric().name.trim_start_matches("gpu_time_")
    }

    /// Whether this is time that the job had and did not turn into work.
    pub fn is_loss(self) -> bool {
        !matches!(self, Self::Working | Self::Suspended | Self::Unmeasured)
    }
}

/// GPU-seconds by class. They add up to the allocated GPU-seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuTime {
    seconds: [f64; 10],
    /// `Estimated` where any part was worked out from timelines, for a record that has no activity.
    pub source: Source,
}

impl Default for GpuTime {
    fn default() -> Self {
        Self { seconds: [0.0; 10], source: Source::Sampled }
    }
}

impl GpuTime {
    pub fn total(&self) -> f64 {
        self.seconds.iter().sum()
    }

    pub fn resting(&self) -> f64 {
        TimeClass::RESTING.iter().map(|class| self[*class]).sum()
    }

    /// The time in which a kernel ran, whatever it achieved.
    pub fn busy(&self) -> f64 {
        self[TimeClass::Working] + self[TimeClass::Waiting] + self[TimeClass::Throttled]
    }

    /// The time in spells of work: the kernels and the short gaps between them.
    pub fn in_use(&self) -> f64 {
        self.busy() + self[TimeClass::Starved]
    }

    /// The time that the job answers for: it was measured, and the job was not suspended.
    pub fn accountable(&self) -> f64 {
        self.in_use() + self.resting()
    }

    /// The working share of the accountable time.
    pub fn working_ratio(&self) -> Option<f64> {
        (self.accountable() > 0.0).then(|| self[TimeClass::Working] / self.accountable())
    }

    pub fn largest_loss(&self) -> Option<TimeClass> {
        let losses = TimeClass::ALL.into_iter().filter(|class| class.is_loss() && self[*class] > 0.0);
        losses.max_by(|a, b| self[*a].total_cmp(&self[*b]))
    }

    pub fn scaled(mut self, factor: f64) -> Self {
        self.seconds.iter_mut().for_each(|seconds| *seconds *= factor);
        self
    }

    /// Moves working time to `class`, until that has at least so many seconds or none is left.
    pub fn raise(&mut self, class: TimeClass, seconds: f64) {
        let moved = (seconds - self[class]).max(0.0).min(self[TimeClass::Working]);
        self[TimeClass::Working] -= moved;
        self[class] += moved;
    }
}

impl Index<TimeClass> for GpuTime {
    type Output = f64;

    fn index(&self, class: TimeClass) -> &f64 {
        &self.seconds[class as usize]
    }
}

impl IndexMut<TimeClass> for GpuTime {
    fn index_mut(&mut self, class: TimeClass) -> &mut f64 {
        &mut self.seconds[class as usize]
    }
}

impl Sum for GpuTime {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut sum, part| {
            TimeClass::ALL.into_iter().for_each(|class| sum[class] += part[class]);
            Self { source: sum.source.max(part.source), ..sum }
        })
    }
}

impl Serialize for GpuTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(TimeClass::ALL.len() + 1))?;
        for class in TimeClass::ALL {
            map.serialize_entry(class.key(), &self[class])?;
        }
        map.serialize_entry("source", &self.source)?;
        map.end()
    }
}
