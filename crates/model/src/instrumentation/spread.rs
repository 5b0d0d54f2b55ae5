//! The least, the middle and the greatest of the ranks' values.

use std::cmp::Ordering;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RankValue<T> {
    pub value: T,
    pub rank: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread<T> {
    pub min: RankValue<T>,
    /// The lower median, so that a rank holds it.
    pub median: RankValue<T>,
    pub max: RankValue<T>,
}

impl<T: Copy> Spread<T> {
    pub(super) fn of(mut values: Vec<RankValue<T>>, order: impl Fn(&T, &T) -> Ordering) -> Option<Self> {
        values.sort_by(|a, b| order(&a.value, &b.value).then(a.rank.cmp(&b.rank)));
        Some(Self { max: *values.last()?, min: values[0], median: values[(values.len() - 1) / 2] })
    }
}
