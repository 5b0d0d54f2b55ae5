//! Regions across ranks. They are matched by name, so ranks may register them in any order.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{GpuUse, Member, RankValue, RegionKind, Spread};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RegionSpread {
    pub name: String,
    pub kind: RegionKind,
    /// How many ranks entered it. The others are no part of its figures.
    pub ranks: usize,
    /// Of all ranks, as are `bytes`, `total_seconds` and `gpu`.
    pub calls: u64,
    pub bytes: Option<u64>,
    pub total_seconds: f64,
    pub inclusive_seconds: Spread<f64>,
    pub exclusive_seconds: Spread<f64>,
    pub gpu: Option<GpuUse>,
}

#[derive(Default)]
struct Tally {
    kind: RegionKind,
    calls: u64,
    bytes: Option<u64>,
    gpu: Option<GpuUse>,
    /// The member that the last of the values belong to.
    member: Option<usize>,
    inclusive: Vec<RankValue<f64>>,
    exclusive: Vec<RankValue<f64>>,
}

pub(super) fn reduce(members: &[Member]) -> Vec<RegionSpread> {
    let mut tallies: BTreeMap<&str, Tally> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        for region in member.processes.iter().flat_map(|process| &process.regions) {
            let tally =
                tallies.entry(&region.name).or_insert(Tally { kind: region.kind, ..Tally::default() });
            tally.calls = tally.calls.saturating_add(region.calls);
            tally.bytes = tally.bytes.into_iter().chain(region.bytes).reduce(u64::saturating_add);
            region.gpu.iter().for_each(|gpu| gpu.add_to(&mut tally.gpu));
            let is_same_member = tally.member.replace(position) == Some(position);
            for (values, value) in [
                (&mut tally.inclusive, region.inclusive_seconds),
                (&mut tally.exclusive, region.exclusive_seconds),
            ] {
                match values.last_mut().filter(|_| is_same_member) {
                    Some(own) => own.value += value,
                    None => values.push(RankValue { value, rank: member.rank }),
                }
            }
        }
    }
    let spread = |(name, tally): (&str, Tally)| {
        Some(RegionSpread {
            name: name.to_owned(),
            kind: tally.kind,
            ranks: tally.inclusive.len(),
            calls: tally.calls,
            bytes: tally.bytes,
            total_seconds: tally.inclusive.iter().map(|held| held.value).sum(),
            inclusive_seconds: Spread::of(tally.inclusive, f64::total_cmp)?,
            exclusive_seconds: Spread::of(tally.exclusive, f64::total_cmp)?,
            gpu: tally.gpu,
        })
    };
    let mut regions: Vec<RegionSpread> = tallies.into_iter().filter_map(spread).collect();
    regions.sort_by(|a, b| b.inclusive_seconds.max.value.total_cmp(&a.inclusive_seconds.max.value));
    regions
}
