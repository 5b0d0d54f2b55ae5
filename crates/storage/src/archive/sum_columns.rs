//! How [`Sums`] lie in the table `sums`, for writing and for reading.

use jiff::Timestamp;
use model::TimeClass;
use model::sums::{Amounts, Demand, Labels, Scheduled, Sums, Waits};

use super::sql::{Row, Value, text};
use crate::StorageError;

/// What a query may ask for beyond the cluster and the flags, which it always gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    User,
    Account,
    Partition,
    Name,
    Node,
    Model,
    Finding,
    Demand,
    Waits,
}

/// The columns of [`Labels`], in the order of [`values`] and [`read`].
const LABELS: [(&str, Option<Detail>); 15] = [
    ("cluster", None),
    ("has_gpus", None),
    ("is_hooked", None),
    ("lacks_nodes", None),
    ("uid", Some(Detail::User)),
    ("user_name", Some(Detail::User)),
    ("account", Some(Detail::Account)),
    ("partition_name", Some(Detail::Partition)),
    ("job_name", Some(Detail::Name)),
    ("node", Some(Detail::Node)),
    ("model", Some(Detail::Model)),
    ("finding", Some(Detail::Finding)),
    ("needed_gigabytes", Some(Detail::Demand)),
    ("card_gigabytes", Some(Detail::Demand)),
    ("is_busy", Some(Detail::Demand)),
];

/// The columns that follow, each with the function that joins many rows' values.
const FIGURES: [(&str, &str); 21] = [
    ("start_time", "min"),
    ("end_time", "max"),
    ("allocated_gpu_seconds", "sum"),
    ("used_gpu_seconds", "sum"),
    ("idle_gpu_seconds", "sum"),
    ("unmeasured_gpu_seconds", "sum"),
    ("gpu_energy_joules", "sum"),
    ("metered_gpu_seconds", "sum"),
    ("working_gpu_seconds", "sum"),
    ("starved_gpu_seconds", "sum"),
    ("waiting_gpu_seconds", "sum"),
    ("throttled_gpu_seconds", "sum"),
    ("startup_gpu_seconds", "sum"),
    ("paused_gpu_seconds", "sum"),
    ("tail_gpu_seconds", "sum"),
    ("unused_gpu_seconds", "sum"),
    ("suspended_gpu_seconds", "sum"),
    ("slurm_start", "min"),
    ("slurm_end", "max"),
    ("slurm_gpu_seconds", "sum"),
    ("host_energy_joules", "sum"),
];

/// How many columns [`read`] takes.
pub(super) const READ_COLUMNS: usize = LABELS.len() + FIGURES.len() + 6;

fn stored_names() -> impl Iterator<Item = &'static str> {
    LABELS.iter().map(|(name, _)| *name).chain(FIGURES.iter().map(|(name, _)| *name))
}

/// The columns that [`values`] fills.
pub(super) fn names() -> Vec<&'static str> {
    stored_names().chain(["queue_seconds", "attempt"]).collect()
}

pub(super) fn values(sums: &Sums) -> Vec<Value> {
    let Sums { labels, amounts, scheduled, waits, .. } = sums;
    let mut values: Vec<Value> = vec![text(&labels.cluster).into()];
    values.extend([labels.has_gpus, labels.is_hooked, labels.lacks_nodes].map(Value::from));
    values.push(labels.uid.into());
    let Labels { user, account, partition, name, node, model, finding, demand, .. } = labels;
    values.extend(
        [user, account, partition, name, node, model, finding].map(|it| it.as_deref().map(text).into()),
    );
    values
        .extend([demand.map(|it| it.needed_gigabytes), demand.map(|it| it.card_gigabytes)].map(Value::from));
    values.push(demand.map(|it| it.is_busy).into());
    values.extend([sums.start, sums.end].map(|time| time.as_millisecond().into()));
    values.extend([amounts.allocated, amounts.used, amounts.idle, amounts.unmeasured].map(Value::from));
    values.extend([amounts.joules, Some(amounts.metered)].map(Value::from));
    values.extend(TimeClass::measured().map(|class| amounts.time[class].into()));
    values.push(scheduled.map(|it| it.start.as_millisecond()).into());
    values.push(scheduled.map(|it| it.end.as_millisecond()).into());
    values.extend(
        [scheduled.map(|it| it.gpu_seconds), Some(amounts.host_joules), waits.mean_seconds()]
            .map(Value::from),
    );
    values.push(sums.attempt.into());
    values
}

/// What to select for [`read`] to get single rows.
pub(super) fn of_rows() -> String {
    let stored = Vec::from_iter(stored_names()).join(", ");
    format!("{stored}, CAST(1 AS BIGINT), CAST(1 AS BIGINT), attempt, NULL, queue_seconds, queue_seconds")
}

/// What to select, and what to group by, for [`read`] to get rows that are added up.
pub(super) fn of_groups(details: &[Detail]) -> (String, String) {
    let labels = LABELS.map(|(name, detail)| detail.is_none_or(|it| details.contains(&it)).then_some(name));
    let figures = FIGURES.map(|(name, join)| format!("{join}({name})")).join(", ");
    let waits = if details.contains(&Detail::Waits) {
        "count(queue_seconds), sum(queue_seconds), max(queue_seconds)"
    } else {
        "NULL, NULL, NULL"
    };
    let selected = labels.map(|name| name.unwrap_or("NULL")).join(", ");
    (
        format!("{selected}, {figures}, count(nullif(is_first, 0)), count(*), NULL, {waits}"),
        Vec::from_iter(labels.into_iter().flatten()).join(", "),
    )
}

pub(super) fn read(row: &Row) -> Result<Sums, StorageError> {
    let time = |column| -> Result<_, StorageError> {
        let time = row.get::<Option<i64>>(column)?.map(Timestamp::from_millisecond).transpose();
        time.map_err(|error| StorageError::Damaged(error.to_string()))
    };
    let demand = Option::zip(row.get(12)?, row.get(13)?).zip(row.get(14)?);
    let labels = Labels {
        cluster: row.get(0)?,
        has_gpus: row.get(1)?,
        is_hooked: row.get(2)?,
        lacks_nodes: row.get(3)?,
        is_running: false,
        uid: row.get(4)?,
        user: row.get(5)?,
        account: row.get(6)?,
        partition: row.get(7)?,
        name: row.get(8)?,
        node: row.get(9)?,
        model: row.get(10)?,
        finding: row.get(11)?,
        demand: demand.map(|((needed_gigabytes, card_gigabytes), is_busy)| Demand {
            needed_gigabytes,
            card_gigabytes,
            is_busy,
        }),
    };
    let mut amounts = Amounts {
        allocated: row.get(17)?,
        used: row.get(18)?,
        idle: row.get(19)?,
        unmeasured: row.get(20)?,
        joules: row.get(21)?,
        metered: row.get(22)?,
        host_joules: row.get(35)?,
        ..Amounts::default()
    };
    for (column, class) in (23..).zip(TimeClass::measured()) {
        amounts.time[class] = row.get(column)?;
    }
    let scheduled = time(32)?.zip(time(33)?).zip(row.get(34)?);
    let waited: Option<f64> = row.get(40)?;
    let waits = Waits {
        attempts: row.get::<Option<u32>>(39)?.unwrap_or(waited.is_some().into()).into(),
        seconds: waited.unwrap_or(0.0),
        longest_seconds: row.get::<Option<_>>(41)?.unwrap_or(0.0),
    };
    Ok(Sums {
        labels,
        jobs: row.get::<u32>(36)?.into(),
        runs: row.get::<u32>(37)?.into(),
        attempt: row.get::<Option<_>>(38)?.unwrap_or(0),
        start: time(15)?.unwrap_or_default(),
        end: time(16)?.unwrap_or_default(),
        amounts,
        scheduled: scheduled.map(|((start, end), gpu_seconds)| Scheduled { start, end, gpu_seconds }),
        waits,
    })
}
