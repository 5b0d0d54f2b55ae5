//! Statistics groups across ranks. A missing value is left out, and never counts as zero.

use std::collections::HashMap;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{Member, Number, RankValue, Shown, Spread, Statistic};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupSpread {
    pub heading: String,
    pub statistics: Vec<StatisticSpread>,
}

/// It has those of the reductions that the program chose.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StatisticSpread {
    pub name: String,
    pub is_header: bool,
    /// How many ranks had a value.
    pub ranks: usize,
    pub min: Option<RankValue<Number>>,
    pub median: Option<RankValue<Number>>,
    pub max: Option<RankValue<Number>>,
}

/// Entries in order of their first appearance. A name may stand several times in one list,
/// as under different header rows, so the nth of one rank meets the nth of another.
struct Roll<'a, T> {
    entries: Vec<T>,
    positions: HashMap<(&'a str, usize), usize>,
    repeats: HashMap<&'a str, usize>,
}

impl<'a, T> Roll<'a, T> {
    fn new() -> Self {
        Self { entries: Vec::new(), positions: HashMap::new(), repeats: HashMap::new() }
    }

    fn begin_list(&mut self) {
        self.repeats.clear();
    }

    fn next(&mut self, name: &'a str, new: impl FnOnce() -> T) -> &mut T {
        let nth = *self.repeats.entry(name).and_modify(|count| *count += 1).or_default();
        let position = *self.positions.entry((name, nth)).or_insert(self.entries.len());
        if position == self.entries.len() {
            self.entries.push(new());
        }
        &mut self.entries[position]
    }
}

struct Row<'a> {
    first: &'a Statistic,
    /// The member that the last of the values belongs to.
    member: Option<usize>,
    values: Vec<RankValue<Number>>,
}

pub(super) fn reduce(members: &[Member]) -> Vec<GroupSpread> {
    let mut groups = Roll::new();
    for (position, member) in members.iter().enumerate() {
        for process in &member.processes {
            groups.begin_list();
            for group in &process.groups {
                let (_, rows) = groups.next(&group.heading, || (&group.heading, Roll::new()));
                rows.begin_list();
                for statistic in &group.statistics {
                    let row = rows.next(&statistic.name, || Row {
                        first: statistic,
                        member: None,
                        values: Vec::new(),
                    });
                    let Some(value) = statistic.value else {
                        continue;
                    };
                    let is_same_member = row.member.replace(position) == Some(position);
                    match row.values.last_mut().filter(|_| is_same_member) {
                        Some(own) if group.is_additive => own.value = own.value.plus(value),
                        // The rank's first process speaks for it.
                        Some(_) => {}
                        None => row.values.push(RankValue { value, rank: member.rank }),
                    }
                }
            }
        }
    }
    let groups = groups.entries.into_iter().map(|(heading, rows)| GroupSpread {
        heading: heading.clone(),
        statistics: rows.entries.into_iter().filter_map(spread).collect(),
    });
    groups.filter(|group| group.statistics.iter().any(|row| !row.is_header)).collect()
}

fn spread(Row { first, values, .. }: Row) -> Option<StatisticSpread> {
    let is_header = first.shown.is_empty();
    if first.skip_if_zero && !is_header && values.iter().all(|held| held.value.approximate() == 0.0) {
        return None;
    }
    let (ranks, spread) = (values.len(), Spread::of(values, Number::order));
    let if_chosen = |shown| spread.filter(|_| first.shown.contains(&shown));
    Some(StatisticSpread {
        name: first.name.clone(),
        is_header,
        ranks,
        min: if_chosen(Shown::Min).map(|spread| spread.min),
        median: if_chosen(Shown::Median).map(|spread| spread.median),
        max: if_chosen(Shown::Max).map(|spread| spread.max),
    })
}
