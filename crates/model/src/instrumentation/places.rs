//! Where the ranks are, or were when they were killed.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{Fate, Member, Profile};

/// The ranks that met one fate in one place.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Place {
    pub fate: Fate,
    /// Outermost first. Empty for ranks that were in no region.
    pub open: Vec<String>,
    /// The longest that any of them is known to have been in the last of `open`.
    pub open_seconds: Option<f64>,
    pub ranks: Vec<Option<u32>>,
}

pub(super) fn reduce(members: &[Member]) -> Vec<Place> {
    let mut places: BTreeMap<(Fate, &[String]), Place> = BTreeMap::new();
    for member in members {
        // A rank may run one program after another, each with helpers of its own.
        let telling = |process: &&&Profile| {
            let is_caught = process.fate != Fate::Exited && !process.open.is_empty();
            (is_caught, !process.is_forked, process.end)
        };
        let Some(Profile { fate, open, open_seconds, .. }) = member.processes.iter().max_by_key(telling)
        else {
            continue;
        };
        let new = || Place { fate: *fate, open: open.clone(), open_seconds: None, ranks: Vec::new() };
        let place = places.entry((*fate, open)).or_insert_with(new);
        place.ranks.push(member.rank);
        place.open_seconds = place.open_seconds.into_iter().chain(*open_seconds).reduce(f64::max);
    }
    let mut places: Vec<Place> = places.into_values().collect();
    // An exec looks like a kill, so one that was in no region proves nothing.
    if places.iter().all(|place| place.fate == Fate::Exited || place.open.is_empty()) {
        places.clear();
    }
    places.sort_by_key(|place| (place.ranks.len(), place.ranks[0]));
    places
}
