//! Turning one reading of a rank file into the profile that a record keeps.

use std::collections::{BTreeMap, BTreeSet};

use gpuacct_format::rank::{self, RankFile, Thread, flags};
use gpuacct_format::{Dropped, EventKind, TimerKind};
use model::instrumentation::{Fate, Group, Number, Profile, Region, RegionKind, Shown, Statistic};
use sys::clock;

/// Of a deep stack, only the innermost regions are named.
const MAX_OPEN_NAMES: usize = 8;
/// These limits bound a profile's text, whatever its file holds.
const MAX_PROBLEMS: usize = 4;
const MAX_PROBLEM_BYTES: usize = 400;
const MAX_TRACE_DIR_BYTES: usize = 1024;

/// One reading of one process's rank file.
pub struct Sighting {
    pub file: String,
    /// The caller fills in its launch and its times.
    pub profile: Profile,
    pub step: Option<u32>,
    /// When the process began to record, on `CLOCK_MONOTONIC`.
    pub start_ns: u64,
    /// When it was last known to be alive, on the same clock.
    pub alive_ns: u64,
    /// All open regions, however deep the stack, as positions in the profile's regions.
    pub open_regions: Vec<usize>,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl Sighting {
    /// `seen_alive_ns` is when an earlier reading found it alive. The profile keeps at most `room` entries.
    pub(super) fn new(name: &str, file: RankFile, is_alive: bool, seen_alive_ns: u64, room: usize) -> Self {
        let process = &file.process;
        let now_ns = clock::monotonic_ns();
        let own_stamps = file.threads.iter().map(|thread| thread.innermost_since_ns);
        let own_stamps = own_stamps.chain(file.open_events.iter().map(|event| event.start_ns));
        let last_sign_ns = own_stamps.fold(process.start_ns.max(seen_alive_ns), u64::max);
        let open = open_calls(&file);
        let (fate, alive_ns) = match process.exit_ns {
            exit_ns if is_alive => (Fate::Running, exit_ns.unwrap_or(now_ns)),
            Some(exit_ns) => (Fate::Exited, exit_ns),
            // Forked workers end through `_exit`, which runs none of the library's code.
            None if process.is_forked && open.is_empty() => (Fate::Exited, last_sign_ns),
            None => (Fate::Killed, last_sign_ns),
        };
        let alive_ns = alive_ns.min(now_ns);

        let shortened = |text: &String| text[..text.floor_char_boundary(MAX_PROBLEM_BYTES)].to_owned();
        let problems = file.problems.iter().take(MAX_PROBLEMS).map(shortened).chain(drops(&process.dropped));
        let trace_dir = file.trace_dir.as_ref().map(|dir| dir.to_string_lossy().into_owned());
        let mut profile = Profile {
            rank: process.launcher_rank.or(process.rank),
            pid: process.pid,
            component: process.component.clone(),
            is_forked: process.is_forked,
            fate,
            open: open[open.len().saturating_sub(MAX_OPEN_NAMES)..]
                .iter()
                .map(|call| call.name.clone())
                .collect(),
            open_seconds: open.last().map(|call| seconds(alive_ns.saturating_sub(call.start_ns))),
            regions: regions(&file, alive_ns),
            groups: file.groups.iter().map(group).collect(),
            problems: problems.collect(),
            trace_dir: trace_dir.filter(|dir| dir.len() <= MAX_TRACE_DIR_BYTES),
            ..Profile::default()
        };
        profile.cut_to(room);
        let open_regions: BTreeSet<usize> =
            open.iter().filter_map(|call| profile.region_position(&call.name)).collect();
        Self {
            file: name.to_owned(),
            profile,
            step: process.step,
            start_ns: process.start_ns,
            alive_ns,
            open_regions: Vec::from_iter(open_regions),
        }
    }
}

struct OpenCall {
    start_ns: u64,
    name: String,
}

/// Lists the main thread's open regions and traced events, oldest first. If it has none, lists those of
/// the thread that last entered one.
fn open_calls(file: &RankFile) -> Vec<OpenCall> {
    let calls_of = |tid: u32| {
        let stacks =
            file.threads.iter().find(|thread| thread.tid == tid).into_iter().flat_map(|thread| &thread.stack);
        let mut calls: Vec<_> = stacks
            .map(|open| OpenCall { start_ns: open.start_ns, name: file.timers[open.timer].name.clone() })
            .collect();
        for event in file.open_events.iter().filter(|event| event.tid == tid) {
            let kind = if event.kind == EventKind::Region { "" } else { event.kind.name() };
            let name = format!("{kind} {}", event.field).trim().to_owned();
            calls.push(OpenCall { start_ns: event.start_ns, name });
        }
        calls.sort_by_key(|call| call.start_ns);
        calls
    };
    let of_main = calls_of(file.process.pid);
    let entered = |thread: &Thread| Some((thread.stack.last()?.start_ns, thread.tid));
    let others = file.threads.iter().filter_map(entered);
    let latest = others.chain(file.open_events.iter().map(|event| (event.start_ns, event.tid))).max();
    latest.filter(|_| of_main.is_empty()).map_or(of_main, |(_, tid)| calls_of(tid))
}

/// Lists the regions in order of name. A name that several interfaces use is one region.
fn regions(file: &RankFile, until_ns: u64) -> Vec<Region> {
    let mut regions: BTreeMap<String, Region> = BTreeMap::new();
    for timer in file.timers_at(until_ns).into_iter().filter(|timer| timer.calls > 0) {
        let kind = match timer.kind {
            TimerKind::User => RegionKind::Region,
            TimerKind::Nvtx => RegionKind::Nvtx,
            TimerKind::Roctx => RegionKind::Roctx,
            TimerKind::Kokkos => RegionKind::Kokkos,
            TimerKind::Mpi => RegionKind::Mpi,
        };
        let region =
            regions.entry(timer.name).or_insert(Region { kind, parent: timer.parent, ..Region::default() });
        region.calls = region.calls.saturating_add(timer.calls);
        region.inclusive_seconds += seconds(timer.inclusive_ns);
        region.exclusive_seconds += seconds(timer.exclusive_ns);
        region.bytes = Some(region.bytes.unwrap_or(0).saturating_add(timer.bytes)).filter(|bytes| *bytes > 0);
    }
    regions.into_iter().map(|(name, region)| Region { name, ..region }).collect()
}

fn group(group: &rank::Group) -> Group {
    let statistic = |statistic: &rank::Statistic| {
        let has = |flag: u16| statistic.flags & flag != 0;
        let has_chosen = has(flags::MIN | flags::MEDIAN | flags::MAX);
        let choices = [(flags::MIN, Shown::Min), (flags::MEDIAN, Shown::Median), (flags::MAX, Shown::Max)];
        let chosen =
            choices.into_iter().filter(|(flag, _)| !has(flags::HEADER) && (has(*flag) || !has_chosen));
        Statistic {
            name: statistic.name.clone(),
            value: match statistic.value {
                rank::Value::Integer(integer) => Some(Number::Integer(integer)),
                rank::Value::Double(double) => Some(Number::Double(double)),
                rank::Value::Missing => None,
            },
            shown: chosen.map(|(_, shown)| shown).collect(),
            skip_if_zero: has(flags::SKIP_IF_ZERO),
        }
    };
    Group {
        heading: group.heading.clone(),
        is_additive: group.is_additive,
        statistics: group.statistics.iter().map(statistic).collect(),
    }
}

/// Describes what the library had to drop.
fn drops(dropped: &Dropped) -> impl Iterator<Item = String> {
    let Dropped { events, names, threads, calls } = *dropped;
    let counts = [(events, "traced events"), (names, "names"), (threads, "threads"), (calls, "timer calls")];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    counts.map(|(count, what)| format!("the library had no room for {count} of its {what}"))
}
