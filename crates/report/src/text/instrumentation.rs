//! Regions, MPI functions and statistics across ranks, and where killed ranks were.

use std::collections::{BTreeMap, BTreeSet};

use model::instrumentation::{
    Fate, GroupSpread, Instrumented, MpiTime, Number, Place, RankValue, RegionKind, RegionSpread,
    StatisticSpread,
};
use model::metrics::human;
use model::text::plain;
use model::{Job, Status};

use crate::table::{Column, Table, cut};

const MAX_LAUNCHES: usize = 3;
const MAX_ROWS: usize = 10;
/// A group is its author's own choice of rows, so more of them are shown.
const MAX_STATISTICS: usize = 24;
const NAME_WIDTH: usize = 28;
/// Deeper regions are indented no further.
const MAX_INDENT: usize = 6;

/// Whether `--full` would add nothing.
pub fn all_fit(job: &Job) -> bool {
    let fits = |launch: &Instrumented| {
        launch.regions.len().max(launch.places.len()) <= MAX_ROWS
            && launch.groups.iter().all(|group| group.statistics.len() <= MAX_STATISTICS)
    };
    job.instrumented.len() <= MAX_LAUNCHES && job.instrumented.iter().all(fits)
}

pub fn tables(job: &Job, full: bool) -> Vec<Table> {
    let limit = |most: usize| if full { usize::MAX } else { most };
    let longest = |launch: &Instrumented| {
        launch.regions.first().map_or(0.0, |region| region.inclusive_seconds.max.value)
    };
    let mut launches: Vec<(usize, &Instrumented)> = job.instrumented.iter().enumerate().collect();
    launches.sort_by(|(_, a), (_, b)| {
        a.places.is_empty().cmp(&b.places.is_empty()).then(longest(b).total_cmp(&longest(a)))
    });
    launches.truncate(limit(MAX_LAUNCHES));
    launches.sort_by_key(|(position, _)| *position);

    let mut tables = Vec::new();
    for (_, launch) in &launches {
        let of =
            if job.instrumented.len() > 1 { format!(", launch {}", launch.launch) } else { String::new() };
        tables.extend(places(job, &launch.places, &of, limit(MAX_ROWS)));
        tables.extend(launch.mpi.as_ref().map(|mpi| mpi_share(mpi, &of)));
        let (mpi, own) = launch.regions.iter().partition(|region| region.kind == RegionKind::Mpi);
        for (what, rows) in [("Regions", own), ("MPI functions", mpi)] {
            tables.extend(regions(job, &format!("{what}{of}"), launch, rows, limit(MAX_ROWS)));
        }
        tables.extend(
            launch
                .groups
                .iter()
                .flat_map(|group| statistics(group, &of, launch.ranks, limit(MAX_STATISTICS))),
        );
    }
    tables.extend(left_out(job.instrumented.len() - launches.len(), "instrumented launches"));
    tables
}

fn left_out(count: usize, what: &str) -> Option<Table> {
    (count > 0).then(|| Table {
        remark: format!("... and {count} more {what}, which --full shows"),
        ..Table::default()
    })
}

/// Regions may last for microseconds.
fn time(seconds: f64) -> String {
    match seconds {
        0.0 => "0".to_owned(),
        ..0.000_999_5 => format!("{:.0}us", (seconds * 1e6).max(1.0)),
        ..0.9995 => format!("{:.0}ms", seconds * 1e3),
        _ => human::duration(seconds),
    }
}

/// `0-2, 5`
fn rank_ranges(ranks: &[Option<u32>]) -> String {
    let mut numbers: Vec<u32> = ranks.iter().flatten().copied().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let range = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

fn places(job: &Job, all: &[Place], of: &str, most: usize) -> Vec<Table> {
    let is_live = job.status == Status::Running && all.iter().any(|place| place.fate == Fate::Running);
    let rows = &all[..all.len().min(most)];
    let fate = |place: &Place| match place.fate {
        Fate::Killed => "killed",
        Fate::Running if is_live => "running",
        Fate::Running => "last seen",
        Fate::Exited => "exited",
    };
    // The innermost name matters most, so a long path loses its start.
    let path = |place: &Place| {
        let mut paths = (0..place.open.len()).map(|from| {
            format!("{}{}", if from == 0 { "" } else { "... > " }, plain(&place.open[from..].join(" > ")))
        });
        let fits = |path: &String| most == usize::MAX || cut(path, 44) == *path;
        paths.clone().find(fits).or(paths.next_back()).unwrap_or("no region".to_owned())
    };
    let ranks = |place: &Place| Some(cut(&rank_ranges(&place.ranks), 20)).filter(|ranks| !ranks.is_empty());
    let columns = vec![
        Column::left("Ranks", rows.iter().map(ranks)).expendable(1),
        Column::left("", rows.iter().map(|place| Some(fate(place).to_owned()))),
        Column::left("In", rows.iter().map(|place| Some(path(place)))),
        Column::right("for at", "least", rows.iter().map(|place| place.open_seconds.map(time))).expendable(2),
    ];
    let title = format!("Where the ranks {}{of}", if is_live { "are now" } else { "were at the end" });
    let table = (!rows.is_empty()).then(|| Table::new(&title, columns));
    table.into_iter().chain(left_out(all.len() - rows.len(), "places")).collect()
}

/// The share of the ranks' time in MPI, and the rank that the others wait for.
fn mpi_share(mpi: &MpiTime, of: &str) -> Table {
    let [least, most] = [mpi.ratio.min, mpi.ratio.max].map(|own| {
        human::percent(own.value) + &own.rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default()
    });
    let mut remark = if mpi.ranks > 1 { format!("From {least} to {most}.") } else { String::new() };
    remark.extend(mpi.awaited_rank().map(|rank| format!(" The others wait for rank {rank}.")));
    let title = format!("Time in MPI{of}: {}", human::percent(mpi.mean_ratio));
    Table { title, remark, ..Table::default() }
}

/// Puts each region after the one that encloses it, and returns them with their depths. Regions with the
/// same parent keep their order.
fn as_tree<'a>(regions: &[&'a RegionSpread]) -> Vec<(&'a RegionSpread, usize)> {
    let mut children: BTreeMap<Option<&String>, Vec<&RegionSpread>> = BTreeMap::new();
    let names: BTreeSet<&String> = regions.iter().map(|region| &region.name).collect();
    for region in regions.iter().rev() {
        children
            .entry(region.parent.as_ref().filter(|parent| names.contains(parent)))
            .or_default()
            .push(region);
    }
    let mut tree = Vec::new();
    // The outermost come first. What is then left are regions that were each entered within the other.
    while let Some((_, roots)) = children.pop_first() {
        let mut pending: Vec<_> = roots.into_iter().map(|root| (root, 0)).collect();
        while let Some((region, depth)) = pending.pop() {
            tree.push((region, depth));
            pending.extend(
                children.remove(&Some(&region.name)).into_iter().flatten().map(|child| (child, depth + 1)),
            );
        }
    }
    tree
}

fn regions(
    job: &Job,
    title: &str,
    launch: &Instrumented,
    mut rows: Vec<&RegionSpread>,
    most: usize,
) -> Vec<Table> {
    let ranks = launch.ranks;
    let is_blamed =
        |region: &RegionSpread| job.findings.iter().any(|finding| finding.region() == Some(&region.name));
    let (count, mut position) = (rows.len(), 0..);
    rows.retain(|region| position.next() < Some(most) || is_blamed(region));
    let (rows, depths): (Vec<_>, Vec<_>) = as_tree(&rows).into_iter().unzip();
    let name =
        |(region, depth): (&&RegionSpread, usize)| "  ".repeat(depth.min(MAX_INDENT)) + &plain(&region.name);
    let column = |upper, lower, cell: &dyn Fn(&RegionSpread) -> Option<String>| {
        Column::right(upper, lower, rows.iter().map(|region| cell(region)))
    };
    let holder = |pick: fn(&RegionSpread) -> Option<u32>| {
        Column::left("rank", rows.iter().map(|region| Some(pick(region)?.to_string())))
    };
    let width = if most == usize::MAX { usize::MAX } else { NAME_WIDTH };
    let mut columns = vec![
        Column::left("", rows.iter().zip(depths).map(|row| Some(cut(&name(row), width)))),
        column("of the", "run", &|region| {
            Some(human::percent(region.total_seconds / (launch.mean_seconds * ranks as f64)))
        }),
        column("", "Calls", &|region| Some(region.calls.to_string())),
    ];
    if ranks > 1 {
        columns.extend([
            column("", "Min", &|region| Some(time(region.inclusive_seconds.min.value))).expendable(3),
            column("", "Median", &|region| Some(time(region.inclusive_seconds.median.value))),
            column("", "Max", &|region| Some(time(region.inclusive_seconds.max.value))),
            holder(|region| region.inclusive_seconds.max.rank).expendable(1),
        ]);
    } else {
        columns.push(column("", "Time", &|region| Some(time(region.total_seconds))));
    }
    let has_nesting = rows.iter().any(|region| region.exclusive_seconds != region.inclusive_seconds);
    let lacks_ranks = rows.iter().any(|region| region.ranks < ranks);
    columns.extend([
        column("without", "inner", &|region| {
            has_nesting.then(|| time(region.exclusive_seconds.median.value))
        })
        .expendable(2),
        column("", "Bytes", &|region| region.bytes.map(|bytes| human::bytes(bytes as f64))).expendable(1),
        column("GPU", "busy", &|region| region.gpu.as_ref()?.gpu_utilization_ratio.map(human::percent))
            .expendable(1),
        column("GPU", "energy", &|region| region.gpu.as_ref()?.gpu_energy_joules.map(human::energy))
            .expendable(1),
        column("", "Ranks", &|region| lacks_ranks.then(|| region.ranks.to_string())).expendable(2),
    ]);
    let per_rank = if ranks > 1 { format!(": time per rank, across {ranks}") } else { String::new() };
    let sampled =
        if rows.iter().any(|region| region.gpu.is_some()) { "; GPU figures are sampled" } else { "" };
    let table =
        Table::new(&format!("{title}{per_rank}{sampled}"), columns).marking(|row| is_blamed(rows[row]));
    (count > 0).then_some(table).into_iter().chain(left_out(count - rows.len(), "shorter ones")).collect()
}

fn number(value: Number) -> String {
    match value {
        Number::Double(double) if double != 0.0 && !(0.1..1e12).contains(&double.abs()) => {
            format!("{double:.2e}")
        }
        Number::Double(double) => human::number(double),
        integer => integer.to_string(),
    }
}

fn statistics(group: &GroupSpread, of: &str, ranks: usize, most: usize) -> Vec<Table> {
    let rows = &group.statistics[..group.statistics.len().min(most)];
    let has_headers = rows.iter().any(|row| row.is_header);
    let name = |row: &StatisticSpread| {
        format!("{}{}", if has_headers && !row.is_header { "  " } else { "" }, plain(&row.name))
    };
    // A dash means that no rank had a value; what was not asked for stays blank.
    let cell = |row: &StatisticSpread, text: Option<String>| {
        text.or((row.is_header || row.ranks > 0).then(String::new))
    };
    let mut columns = vec![Column::left("", rows.iter().map(|row| Some(name(row))))];
    type Pick = fn(&StatisticSpread) -> Option<RankValue<Number>>;
    let picks: &[(&str, Pick, u8)] = match ranks {
        1 => &[("Value", |row| row.min.or(row.median).or(row.max), 0)],
        _ => &[("Min", |row| row.min, 2), ("Median", |row| row.median, 3), ("Max", |row| row.max, 1)],
    };
    let is_chosen = |(_, pick, _): &&(&str, Pick, u8)| rows.iter().any(|row| pick(row).is_some());
    for (heading, pick, order) in picks.iter().filter(is_chosen) {
        columns.push(Column::right(
            "",
            heading,
            rows.iter().map(|row| cell(row, pick(row).map(|held| number(held.value)))),
        ));
        let holder =
            |row| pick(row).and_then(|held| held.rank).map(|rank| rank.to_string()).unwrap_or_default();
        columns.extend(
            (ranks > 1)
                .then(|| Column::left("rank", rows.iter().map(|row| Some(holder(row)))).expendable(*order)),
        );
    }
    if rows.iter().any(|row| !row.is_header && row.ranks < ranks) {
        let count =
            |row: &StatisticSpread| Some(if row.is_header { String::new() } else { row.ranks.to_string() });
        columns.push(Column::right("", "Ranks", rows.iter().map(count)).expendable(1));
    }
    let table = Table::new(&format!("{}{of}", group.heading), columns);
    std::iter::once(table).chain(left_out(group.statistics.len() - rows.len(), "rows")).collect()
}

/// What the library could not record, each once with the ranks that it befell.
pub fn problems(job: &Job) -> Vec<String> {
    let mut problems: BTreeMap<&String, Vec<Option<u32>>> = BTreeMap::new();
    for process in job.profiles.iter().map(|one| &one.profile) {
        process.problems.iter().for_each(|problem| problems.entry(problem).or_default().push(process.rank));
    }
    let line = |(problem, ranks): (&String, Vec<Option<u32>>)| match rank_ranges(&ranks) {
        none if none.is_empty() => problem.clone(),
        one if one.parse::<u32>().is_ok() => format!("rank {one}: {problem}"),
        several => format!("ranks {}: {problem}", cut(&several, 20)),
    };
    problems.into_iter().map(line).collect()
}

/// The command that shows the job's traced events, if it has any.
pub fn trace_hint(job: &Job) -> Option<String> {
    let has_trace = job.profiles.iter().any(|one| one.profile.trace_dir.is_some());
    has_trace.then(|| format!("gpuacct trace {} --output trace.json   (for Perfetto)", job.info.display_id()))
}
