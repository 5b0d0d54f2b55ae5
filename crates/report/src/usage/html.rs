//! Totals as a page for the head of a group: use over time, the period before, where the time went,
//! and the worst jobs.

use std::collections::HashMap;

use analysis::Span;
use analysis::calendar::Calendar;
use analysis::usage::{JobUse, Totals, Usage};
use askama::Template;
use jiff::tz::TimeZone;
use model::metrics::human;
use model::sums::Amounts;
use model::{GpuTime, TimeClass};

use super::Statement;
use super::quantity::Quantity;
use super::tables::{BUDGET_TITLE, COST_TITLE, WORST_TITLE};
use crate::findings::Verdicts;
use crate::html::{severity_class, time_class};
use crate::overview::period_in_words;
use crate::table::{Align, Column, DASH, Table};
use crate::text::budget;

/// The same jobs' totals at other times.
#[derive(Default)]
pub struct History {
    /// With one unit of the calendar as its only key.
    pub over_time: Option<Usage>,
    /// Of the period before, if the reader chose where this one starts.
    pub before: Option<Usage>,
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Page<'a> {
    title: String,
    subtitle: String,
    lead: String,
    tiles: Vec<Tile>,
    chart: Option<Chart>,
    budget: Vec<budget::Row>,
    totals: Table,
    /// For each row but the total: used, idle and unmeasured, in percent of the largest row.
    bars: Vec<[String; 3]>,
    budget_by_row: Option<Table>,
    cost: Option<Table>,
    worst: Vec<Worst<'a>>,
    notes: Vec<String>,
}

struct Tile {
    label: &'static str,
    figure: String,
    remark: String,
    before: Option<String>,
}

struct Chart {
    unit: &'static str,
    /// The GPU-hours of the highest column.
    top: String,
    columns: Vec<ChartColumn>,
    /// The labels of the first and the last column.
    ends: [String; 2],
    /// Those that some column shows.
    classes: Vec<TimeClass>,
}

struct ChartColumn {
    words: String,
    /// Each class with its height, in percent of the chart's.
    parts: Vec<(TimeClass, f64)>,
}

struct Worst<'a> {
    heading: String,
    figures: String,
    verdicts: Verdicts<'a>,
}

/// The budget, with what no other class has as unmeasured.
fn whole_budget(amounts: &Amounts) -> GpuTime {
    let mut time = amounts.time;
    time[TimeClass::Unmeasured] = (amounts.allocated - time.total()).max(0.0);
    time
}

impl Statement<'_> {
    pub(super) fn html(&self) -> String {
        let usage = self.usage;
        let largest =
            usage.rows.iter().map(|row| row.totals.amounts.allocated).fold(f64::MIN_POSITIVE, f64::max);
        let bar = |Amounts { used, idle, unmeasured, .. }: &Amounts| {
            [used, idle, unmeasured].map(|seconds| format!("{:.1}", seconds / largest * 100.0))
        };
        let table = |title, columns: Vec<Column>| {
            (!columns.is_empty())
                .then(|| Table::new(title, self.key_columns().into_iter().chain(columns).collect()))
        };
        let page = Page {
            title: self.title(),
            subtitle: self.subtitle(),
            lead: self.lead(),
            tiles: self.tiles(),
            chart: self.history.over_time.as_ref().and_then(|over_time| self.chart(over_time)),
            budget: budget::rows_of(&whole_budget(&usage.total.amounts), |class| {
                class.metric().help.to_owned()
            }),
            totals: table("", self.figure_columns()).unwrap_or_default(),
            bars: usage.rows.iter().map(|row| bar(&row.totals.amounts)).collect(),
            budget_by_row: table("Each row's share", self.budget_columns()),
            cost: table(COST_TITLE, self.cost_columns()),
            worst: usage.worst.iter().map(|job| self.worst(job)).collect(),
            notes: self.notes(),
        };
        crate::html::without_controls(&page)
    }

    /// The page in a few sentences.
    fn lead(&self) -> String {
        let Totals { jobs, amounts, .. } = &self.usage.total;
        let held =
            format!("{} held {}", human::count(*jobs as usize, "job"), human::gpu_time(amounts.allocated));
        let mut sentences = vec![match &self.history.before {
            None => format!("{held}."),
            Some(before) => {
                let period = period_in_words(before.period);
                match amounts.allocated / before.total.amounts.allocated {
                    ratio if !ratio.is_finite() => {
                        format!("{held}. None is recorded in the period before, {period}.")
                    }
                    ratio => format!("{held}, {} in the period before, {period}.", comparison(ratio)),
                }
            }
        }];
        sentences.extend(
            amounts
                .time
                .working_ratio()
                .map(|ratio| format!("Of the measured time, {} was work.", human::percent(ratio))),
        );
        sentences.extend(amounts.time.largest_loss().map(|class| {
            let label = class.metric().label.to_lowercase();
            format!("The largest loss was {label} time, at {}.", human::gpu_time(amounts.time[class]))
        }));
        sentences.join(" ")
    }

    fn tiles(&self) -> Vec<Tile> {
        let total = &self.usage.total;
        let share = |seconds: f64| match total.amounts.is_unmeasured() {
            true => "not measured".to_owned(),
            false => format!("GPU-hours, {} of allocated", human::percent(seconds / total.amounts.allocated)),
        };
        let show = |quantity, totals: &Totals| {
            let needs_readings = matches!(quantity, Quantity::Class(_) | Quantity::Idle);
            self.show(quantity, totals).filter(|_| !(needs_readings && totals.amounts.is_unmeasured()))
        };
        let tiles = [
            ("Allocated", Quantity::Allocated, "GPU-hours".to_owned()),
            ("Working", Quantity::Class(TimeClass::Working), share(total.amounts.time[TimeClass::Working])),
            ("Idle", Quantity::Idle, share(total.amounts.idle)),
            ("Energy", Quantity::Energy, "drawn by the GPUs".to_owned()),
            ("Charge", Quantity::Charge, "for the GPU time".to_owned()),
            (
                "CO2",
                Quantity::Co2,
                if total.amounts.host_joules > 0.0 { "with the hosts' energy" } else { "for that energy" }
                    .to_owned(),
            ),
        ];
        let before =
            self.history.before.as_ref().map(|before| &before.total).filter(|before| before.jobs > 0);
        let available =
            tiles.into_iter().filter(|(_, quantity, _)| self.quantities().any(|it| it == *quantity));
        let tile = |(label, quantity, remark)| Tile {
            label,
            figure: show(quantity, total).unwrap_or(DASH.to_owned()),
            remark,
            before: before.and_then(|before| show(quantity, before)),
        };
        available.map(tile).collect()
    }

    /// `None` for a period within one day.
    fn chart(&self, over_time: &Usage) -> Option<Chart> {
        let (unit, zone) = (over_time.keys[0].unit()?, TimeZone::system());
        let rows = over_time.rows.iter().filter_map(|row| Some((row.keys[0].as_ref()?, &row.totals.amounts)));
        let by_label: HashMap<_, _> = rows.collect();
        let top = by_label.values().map(|amounts| amounts.allocated).reduce(f64::max)?;
        let calendar = Calendar { units: vec![unit], zone: zone.clone() };
        let label = |part: Span| unit.label(part.from, &zone);
        let labels = Vec::from_iter(calendar.divide(over_time.period.span()?).map(label));
        let column = |label: &String| {
            let time = by_label.get(label).copied().map(whole_budget).unwrap_or_default();
            let working =
                time.working_ratio().map(|ratio| format!(", {} of them work", human::percent(ratio)));
            let parts = TimeClass::ALL.map(|class| (class, 100.0 * time[class] / top));
            ChartColumn {
                words: format!(
                    "{label}: {} GPU-hours{}",
                    self.hours(time.total()),
                    working.unwrap_or_default()
                ),
                parts: parts.into_iter().filter(|(_, height)| *height >= 0.05).collect(),
            }
        };
        let columns = Vec::from_iter(labels.iter().map(column));
        let is_shown =
            |class: &TimeClass| columns.iter().flat_map(|it| &it.parts).any(|(other, _)| other == class);
        let classes = TimeClass::ALL.into_iter().filter(is_shown).collect();
        let [first, .., last] = &labels[..] else { return None };
        Some(Chart {
            unit: over_time.keys[0].name(),
            top: self.hours(top),
            columns,
            ends: [first.clone(), last.clone()],
            classes,
        })
    }

    fn worst<'a>(&self, job: &'a JobUse) -> Worst<'a> {
        let (info, amounts) = (&job.attempt.info, &job.totals.amounts);
        let words = [Some(format!("Job {}", info.display_id())), info.name.clone(), job.user.clone()];
        let charge = self.show(Quantity::Charge, &job.totals).map(|charge| format!(", charged {charge}"));
        Worst {
            heading: Vec::from_iter(words.into_iter().flatten()).join(", "),
            figures: format!(
                "{} of {} GPU-hours idle{}",
                self.hours(amounts.idle),
                self.hours(amounts.allocated),
                charge.unwrap_or_default()
            ),
            verdicts: Verdicts::of(&job.attempt),
        }
    }
}

/// `12% more than`, `3.0 times as many as`.
fn comparison(ratio: f64) -> String {
    match ratio {
        2.0.. => format!("{ratio:.1} times as many as"),
        1.005.. => format!("{} more than", human::percent(ratio - 1.0)),
        0.995.. => "as many as".to_owned(),
        _ => format!("{} fewer than", human::percent(1.0 - ratio)),
    }
}
