//! The raw material of a summary.

use serde::{Deserialize, Serialize};

use crate::metrics::Values;

/// What a row describes. GPUs and ranks are positions in the run's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    Node,
    Gpu(u32),
    Rank(u32),
}

/// One round of readings for one run. An empty row is a reading that failed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Since the run's start, on a clock that never steps.
    pub at_ms: i64,
    pub rows: std::collections::BTreeMap<Subject, Values>,
}
