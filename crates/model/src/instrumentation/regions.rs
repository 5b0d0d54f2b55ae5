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
    /// The region within which the lowest rank that has one first entered it.
    pub parent: Option<String>,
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
struct RegionSums {
    kind: RegionKind,
    parent: Option<String>,
    calls: u64,
    bytes: Option<u64>,
    gpu: Option<GpuUse>,
    /// The member that the last of the values belong to.
    member: Option<usize>,
    inclusive: Vec<RankValue<f64>>,
    exclusive: Vec<RankValue<f64>>,
}

pub(super) fn reduce(members: &[Member]) -> Vec<RegionSpread> {
    let mut tallies: BTreeMap<&str, RegionSums> = BTreeMap::new();
    for (position, member) in members.iter().enumerate() {
        for region in member.processes.iter().flat_map(|process| &process.regions) {
            let sums = tallies
                .entry(&region.name)
                .or_insert(RegionSums { kind: region.kind, ..RegionSums::default() });
            sums.parent = sums.parent.take().or_else(|| region.parent.clone());
            sums.calls = sums.calls.saturating_add(region.calls);
            sums.bytes = sums.bytes.into_iter().chain(region.bytes).reduce(u64::saturating_add);
            region.gpu.iter().for_each(|gpu| gpu.add_to(&mut sums.gpu));
            let is_same_member = sums.member.replace(position) == Some(position);
            for (values, value) in [
                (&mut sums.inclusive, region.inclusive_seconds),
                (&mut sums.exclusive, region.exclusive_seconds),
            ] {
                match values.last_mut().filter(|_| is_same_member) {
                    Some(own) => own.value += value,
                    None => values.push(RankValue { value, rank: member.rank }),
                }
            }
        }
    }
    let spread = |(name, sums): (&str, RegionSums)| {
        Some(RegionSpread {
            name: name.to_owned(),
            kind: sums.kind,
            parent: sums.parent,
            ranks: sums.inclusive.len(),
            calls: sums.calls,
            bytes: sums.bytes,
            total_seconds: sums.inclusive.iter().map(|held| held.value).sum(),
            inclusive_seconds: Spread::of(sums.inclusive, f64::total_cmp)?,
            exclusive_seconds: Spread::of(sums.exclusive, f64::total_cmp)?,
            gpu: sums.gpu,
        })
    };
    let mut regions: Vec<RegionSpread> = tallies.into_iter().filter_map(spread).collect();
    regions.sort_by(|a, b| b.inclusive_seconds.max.value.total_cmp(&a.inclusive_seconds.max.value));
    regions
}
