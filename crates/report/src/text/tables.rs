//! Rows for GPUs and ranks. Past a screenful: their spread, and the rows that stand out.

use std::collections::BTreeSet;

use model::metrics::{self, Metric, human};
use model::text::plain;
use model::{EventKind, Figures, Held, Job, JobGpu, JobRank, Launch, Reduction};

use crate::table::{Column, Table, cut};

const SCREENFUL: usize = 16;
const MAX_OUTLIERS: usize = 8;
/// How far from the median an outlier lies at least, as a share of the maximum.
const STANDS_OUT: f64 = 0.1;
const MAX_LAUNCHES: usize = 4;
const GIB: f64 = (1u64 << 30) as f64;

/// Whether every GPU, rank and launch gets a row even without `--full`.
pub fn all_fit(job: &Job) -> bool {
    job.gpus.len() <= SCREENFUL
        && job.launches.len() <= MAX_LAUNCHES
        && job.launches.iter().all(|launch| launch.ranks <= SCREENFUL)
}

/// The positions of the GPUs that findings are about, those of the most serious first. A finding about
/// most of a large job singles out none.
pub fn flagged(job: &Job) -> impl Iterator<Item = usize> {
    let most = SCREENFUL.max(job.gpus.len() / 2);
    let about_few = job.findings.iter().filter(move |finding| finding.gpus.len() <= most);
    about_few.flat_map(|finding| finding.gpus.iter().copied())
}

/// Those that hold an extreme of the most uneven figures.
fn extremes(spread: &[Reduction]) -> impl Iterator<Item = u32> {
    let off_median = |row: &Reduction, held: Held| (held.value - row.median.value).abs() / row.max.value;
    let mut extremes: Vec<(f64, u32)> = (spread.iter())
        .flat_map(|row| [row.min, row.max].map(|held| (off_median(row, held), held.rank)))
        .filter(|(off, _)| *off >= STANDS_OUT)
        .collect();
    extremes.sort_by(|a, b| b.0.total_cmp(&a.0));
    extremes.into_iter().map(|(_, holder)| holder)
}

/// The positions of a few GPUs that are worth a row each, however many the job had.
pub fn outlying_gpus(job: &Job) -> Vec<usize> {
    first_distinct(flagged(job).chain(extremes(&job.across_gpus()).map(|position| position as usize)))
}

/// `gpu18:2`, or just `2` in a log, which names no node.
pub fn short_name(gpu: &JobGpu) -> String {
    let colon = if gpu.node.is_empty() { "" } else { ":" };
    format!("{}{colon}{}", node_name(&gpu.node, 12), gpu.identity().label())
}

/// Nodes differ in how their names end, so a long name loses its start.
fn node_name(node: &str, width: usize) -> String {
    let backwards: String = plain(node).chars().rev().collect();
    cut(&backwards, width).chars().rev().collect()
}

pub fn of(job: &Job, full: bool) -> Vec<Table> {
    let flagged: BTreeSet<usize> = flagged(job).collect();
    let is_short = |rows: usize| full || rows <= SCREENFUL;
    let mut tables = Vec::new();
    // With one rank on each GPU, one table tells both stories.
    let pairs = one_rank_each(job).filter(|_| !full);
    if let (Some(ranks), [launch], true) = (&pairs, &job.launches[..], is_short(job.gpus.len())) {
        let mut order: Vec<usize> = (0..job.gpus.len()).collect();
        order.sort_by_key(|position| ranks[*position].identity().rank);
        return vec![gpu_table(job, &title(launch), &order, Some(ranks), &flagged)];
    }
    if is_short(job.gpus.len()) && !job.gpus.is_empty() {
        tables.push(gpu_table(job, "", &Vec::from_iter(0..job.gpus.len()), None, &flagged));
    } else if !job.gpus.is_empty() {
        let name = |position: u32| short_name(&job.gpus[position as usize]);
        tables.push(spread_table(
            &format!("Across {} GPUs", job.gpus.len()),
            "GPU",
            &job.across_gpus(),
            name,
        ));
        tables.push(gpu_table(
            job,
            "The GPUs that stand out",
            &outlying_gpus(job),
            pairs.as_deref(),
            &flagged,
        ));
    }

    let mut launches: Vec<(&Launch, &[JobRank])> = job.launches.iter().zip(job.ranks_by_launch()).collect();
    let hidden = if full { 0 } else { launches.len().saturating_sub(MAX_LAUNCHES) };
    if hidden > 0 {
        let longest = |ranks: &[JobRank]| {
            ranks.iter().map(|rank| rank.record.end.duration_since(rank.record.start)).max()
        };
        launches.sort_by_key(|(_, ranks)| std::cmp::Reverse(longest(ranks)));
        launches.truncate(MAX_LAUNCHES);
        launches.sort_by_key(|(_, ranks)| ranks[0].record.start);
    }
    for (launch, ranks) in launches {
        let is_flagged = |rank: &JobRank| {
            job.gpu_positions(&rank.node)
                .any(|position| flagged.contains(&position) && rank.uses(&job.gpus[position]))
        };
        let has_spread =
            !launch.reductions.is_empty() && ranks.len() > 1 && (full || ranks.len() > SCREENFUL);
        if has_spread {
            tables.push(spread_table(&title(launch), "rank", &launch.reductions, |rank| rank.to_string()));
        }
        let holders = extremes(&launch.reductions)
            .filter_map(|number| ranks.iter().position(|rank| rank.identity().rank == Some(number)));
        let (heading, shown) = match (is_short(ranks.len()), has_spread) {
            (true, _) => {
                (if has_spread { String::new() } else { title(launch) }, Vec::from_iter(0..ranks.len()))
            }
            (false, true) if pairs.is_some() => continue,
            (false, true) => (
                "The ranks that stand out".to_owned(),
                first_distinct((0..ranks.len()).filter(|at| is_flagged(&ranks[*at])).chain(holders)),
            ),
            (false, false) => {
                (format!("{}; the first {MAX_OUTLIERS}", title(launch)), Vec::from_iter(0..MAX_OUTLIERS))
            }
        };
        let shown: Vec<&JobRank> = shown.into_iter().map(|at| &ranks[at]).collect();
        tables.push(Table::new(&heading, rank_columns(job, &shown)).marking(|row| is_flagged(shown[row])));
    }
    tables.retain(|table| table.rows() > 0);
    if hidden > 0 {
        let launches = if hidden == 1 { "launch" } else { "launches" };
        let remark = format!("... and {hidden} shorter {launches}, which --full shows");
        tables.push(Table { remark, ..Table::default() });
    }
    tables
}

fn first_distinct(positions: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut distinct = BTreeSet::new();
    for position in positions {
        if distinct.len() == MAX_OUTLIERS {
            break;
        }
        distinct.insert(position);
    }
    distinct.into_iter().collect()
}

/// Each GPU's rank, if the job had one launch that paired them off.
fn one_rank_each(job: &Job) -> Option<Vec<&JobRank>> {
    let is_paired = |rank: &JobRank| rank.identity().rank.is_some() && rank.identity().gpus.len() == 1;
    if job.launches.len() != 1 || job.ranks.len() != job.gpus.len() || !job.ranks.iter().all(is_paired) {
        return None;
    }
    job.gpus.iter().map(|gpu| job.ranks_on(gpu).next()).collect()
}

fn title(launch: &Launch) -> String {
    let place = match launch.step.as_deref() {
        Some("batch") => "Batch script".to_owned(),
        Some(step) => format!("Step {step}"),
        None => "Command".to_owned(),
    };
    match &launch.launcher {
        Some(launcher) => format!("{place}, {launcher}, {}", human::count(launch.ranks, "rank")),
        None => format!("{place}, processes that used a GPU"),
    }
}

fn gib(bytes: f64) -> String {
    format!("{:.1}", bytes / GIB)
}

fn node_column<'a>(nodes: impl Iterator<Item = &'a String>) -> Column {
    Column::left("Node", nodes.map(|node| (!node.is_empty()).then(|| node_name(node, 16)))).expendable(1)
}

fn gpu_table(
    job: &Job,
    title: &str,
    positions: &[usize],
    ranks: Option<&[&JobRank]>,
    flagged: &BTreeSet<usize>,
) -> Table {
    let gpus: Vec<&JobGpu> = positions.iter().map(|position| &job.gpus[*position]).collect();
    let ranks: Vec<Option<&JobRank>> = positions.iter().map(|position| Some(ranks?[*position])).collect();
    let of_gpu = |upper, lower, value: &dyn Fn(&Figures) -> Option<String>| {
        Column::right(upper, lower, gpus.iter().map(|gpu| value(gpu.figures())))
    };
    let of_rank = |upper, lower, value: &dyn Fn(&JobRank) -> Option<String>| {
        Column::right(upper, lower, ranks.iter().map(|rank| value((*rank)?)))
    };
    let whole = |value: f64| format!("{value:.0}");
    let most_energy = gpus.iter().filter_map(|gpu| gpu.figures().total(metrics::ENERGY)).fold(0.0, f64::max);
    let (energy_unit, joules_each) = if most_energy >= 3.6e6 { ("kWh", 3.6e6) } else { ("Wh", 3600.0) };
    let time = |seconds: f64| if seconds > 0.0 { human::duration(seconds) } else { "0".to_owned() };
    let hot = |figures: &Figures| {
        [metrics::SW_THERMAL, metrics::HW_THERMAL]
            .iter()
            .filter_map(|reason| figures.total(reason))
            .reduce(f64::max)
    };
    // Among GPUs that are all at their power cap, that column would not tell the hot one.
    let hides_heat = gpus.iter().any(|gpu| gpu.figures().total(metrics::POWER_CAP) > Some(0.0))
        && gpus.iter().any(|gpu| hot(gpu.figures()) > Some(0.0));
    let remark = |gpu: &&JobGpu| match &gpu.record.gpu {
        held if held.has_event(EventKind::Lost) => Some("lost".to_owned()),
        held => held.shared.then(|| "shared".to_owned()),
    };
    let has_remarks = gpus.iter().any(|gpu| remark(gpu).is_some());
    let columns = vec![
        of_rank("", "Rank", &|rank| Some(rank.identity().rank?.to_string())).expendable(1),
        node_column(gpus.iter().map(|gpu| &gpu.node)),
        Column::right("", "GPU", gpus.iter().map(|gpu| Some(gpu.identity().label()))),
        Column::right("GPU", "busy", gpus.iter().map(|gpu| gpu.busy()?.mean.map(human::percent))),
        of_gpu("mean", "SM", &|figures| figures.mean(metrics::SM_ACTIVE).map(human::percent)).expendable(2),
        of_gpu("peak", "GiB", &|figures| figures.max(metrics::GPU_MEMORY).map(gib)),
        of_gpu("mean", "MHz", &|figures| figures.mean(metrics::SM_CLOCK).map(|hertz| whole(hertz / 1e6)))
            .expendable(5),
        of_gpu("mean", "W", &|figures| figures.mean(metrics::POWER).map(whole)).expendable(6),
        of_gpu("peak", "°C", &|figures| figures.max(metrics::TEMPERATURE).map(whole)).expendable(7),
        of_gpu("", energy_unit, &|figures| {
            Some(human::number(figures.total(metrics::ENERGY)? / joules_each))
        }),
        of_rank("mean", "Cores", &|rank| rank.mean_cores().map(|cores| format!("{cores:.1}"))).expendable(3),
        of_rank("peak", "RAM", &|rank| rank.figures().max(metrics::MEMORY).map(short_bytes)).expendable(3),
        Column::right("clock", "lowered", gpus.iter().map(|gpu| gpu.slowed_seconds().map(time)))
            .expendable(4),
        of_gpu("by", "heat", &|figures| hot(figures).filter(|_| hides_heat).map(time)).expendable(4),
        Column::left("", gpus.iter().map(|gpu| has_remarks.then(|| remark(gpu).unwrap_or_default())))
            .expendable(1),
    ];
    Table::new(title, columns).marking(|row| flagged.contains(&positions[row]))
}

/// `27G`, `340M`
fn short_bytes(bytes: f64) -> String {
    match bytes / GIB {
        gib if gib >= 9.95 => format!("{gib:.0}G"),
        gib if gib >= 0.975 => format!("{gib:.1}G"),
        gib => format!("{:.0}M", gib * 1024.0),
    }
}

fn rank_columns(job: &Job, ranks: &[&JobRank]) -> Vec<Column> {
    let column = |upper, lower, value: &dyn Fn(&JobRank) -> Option<String>| {
        Column::right(upper, lower, ranks.iter().map(|rank| value(rank)))
    };
    let gpus = |rank: &JobRank| {
        let label = |uuid: &String| {
            job.gpus_of(&rank.node).iter().find(|gpu| gpu.identity().uuid.as_ref() == Some(uuid))
        };
        let mut labels: Vec<_> = rank
            .identity()
            .gpus
            .iter()
            .map(|uuid| label(uuid).map_or("other".to_owned(), |gpu| gpu.identity().label()))
            .collect();
        labels.sort();
        (!labels.is_empty()).then(|| cut(&labels.join(","), 15))
    };
    vec![
        column("", "Rank", &|rank| Some(rank.identity().rank?.to_string())),
        node_column(ranks.iter().map(|rank| &rank.node)),
        Column::left("Process", ranks.iter().map(|rank| Some(plain(&rank.identity().process)))).expendable(3),
        column("", "GPU", &gpus).expendable(1),
        column("its own", "kernels", &|rank| rank.figures().mean(metrics::UTILIZATION).map(human::percent))
            .expendable(1),
        column("peak", "GiB", &|rank| rank.figures().max(metrics::GPU_MEMORY).map(gib)).expendable(1),
        column("CPU", "time", &|rank| rank.figures().total(metrics::CPU_TIME).map(human::duration)),
        column("mean", "Cores", &|rank| rank.mean_cores().map(|cores| format!("{cores:.1}"))).expendable(2),
        column("peak", "RAM", &|rank| rank.figures().max(metrics::MEMORY).map(short_bytes)),
        column("", "Ran", &|rank| Some(human::duration(rank.seconds()))).expendable(4),
    ]
}

/// `+26%`, or `x40` where percent would be hard to read.
fn imbalance(ratio: f64) -> String {
    if ratio < 9.0 { format!("+{:.0}%", ratio * 100.0) } else { format!("x{:.0}", ratio + 1.0) }
}

fn spread_table(title: &str, holder: &str, rows: &[Reduction], name: impl Fn(u32) -> String) -> Table {
    let label = |metric: &Metric, statistic| {
        if statistic == "max" { format!("{} peak", metric.label) } else { metric.label.to_owned() }
    };
    let mut columns = vec![Column::left("", rows.iter().map(|row| Some(label(row.of, row.statistic))))];
    type Pick = fn(&Reduction) -> Held;
    let picks: [(&str, Pick, u8); 3] =
        [("Min", |row| row.min, 1), ("Median", |row| row.median, 3), ("Max", |row| row.max, 1)];
    for (heading, pick, order) in picks {
        columns.push(Column::right(
            "",
            heading,
            rows.iter().map(|row| Some(human::quantity(row.of, pick(row).value))),
        ));
        columns
            .push(Column::left(holder, rows.iter().map(|row| Some(name(pick(row).rank)))).expendable(order));
    }
    columns.push(
        Column::right("max over", "mean", rows.iter().map(|row| Some(imbalance(row.imbalance))))
            .expendable(2),
    );
    columns.push(Column::right("", "Of", rows.iter().map(|row| Some(row.ranks.to_string()))));
    Table::new(title, columns)
}
