//! The comparison's tables, and what is said below them. Text and HTML share them.

use analysis::compare::{Numbers, Scaling, Subject};
use analysis::measure::ELAPSED;
use jiff::tz::TimeZone;
use model::Job;
use model::metrics::human::{self, duration, percent};
use model::text::plain;

use super::{Compared, sentences};
use crate::table::{Column, Table, cut};

/// Text shows so many of the largest differences, and as many regions.
pub const ROWS: usize = 12;
const LONGEST_NAME: usize = 28;

fn label(numbers: &Numbers) -> String {
    match &numbers.subject {
        Subject::Measure(measure) => measure.label.to_owned(),
        Subject::Class(class) => class.metric().label.to_owned(),
        Subject::Region(name) => format!("Region {name}"),
    }
}

fn cell(numbers: &Numbers, job: &Job, value: f64) -> String {
    match &numbers.subject {
        Subject::Measure(measure) => (measure.show)(value),
        // GPU time is shown for each GPU, so that the classes add up to the elapsed time.
        Subject::Class(_) => {
            let share = value / job.gpu_seconds;
            format!("{} ({})", duration(share * job.elapsed_seconds), percent(share))
        }
        Subject::Region(_) => duration(value),
    }
}

impl Compared<'_> {
    /// The figures that differ, but for the elapsed time. Regions have their own table where the jobs scale.
    fn differing(&self) -> impl Iterator<Item = &Numbers> {
        let has_own_table = |numbers: &Numbers| {
            self.comparison.scaling.is_some() && matches!(numbers.subject, Subject::Region(_))
        };
        self.comparison
            .numbers
            .iter()
            .filter(move |numbers| numbers.size > 0.0 && !numbers.is_of(&ELAPSED) && !has_own_table(numbers))
    }

    /// A column for each of these jobs. It has the `most` largest differences, and the elapsed time always.
    pub(crate) fn differences(&self, positions: &[usize], most: usize) -> Table {
        let elapsed = self.comparison.numbers.iter().filter(|numbers| numbers.is_of(&ELAPSED));
        let numbers = Vec::from_iter(elapsed.chain(self.differing().take(most)));
        let words = Vec::from_iter(self.comparison.words.iter().filter(|words| words.differ()));
        let has_names = self.jobs.iter().any(|job| job.info.name != self.jobs[0].info.name);

        let labels = has_names.then_some("Name").into_iter().chain(["Start"]).map(str::to_owned);
        let labels = labels.chain(numbers.iter().map(|numbers| label(numbers)));
        let labels = labels.chain(words.iter().map(|words| words.label.to_owned()));
        let of_job = |position: &usize| {
            let job = &self.jobs[*position];
            let start =
                job.start.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string();
            let own = has_names.then(|| job.info.name.clone()).into_iter().chain([Some(start)]);
            let figures = numbers.iter().map(|numbers| Some(cell(numbers, job, numbers.values[*position]?)));
            let facts = words.iter().map(|words| {
                Some(words.values[*position].as_ref()?.replace("NVIDIA ", "").replace("AMD Instinct ", ""))
            });
            Column::right("", &self.id(*position), own.chain(figures).chain(facts))
        };
        Table::new(
            "",
            [Column::left("", labels.map(Some))].into_iter().chain(positions.iter().map(of_job)).collect(),
        )
    }

    /// A table for each job against the smallest, if they differ in size and have regions.
    pub(crate) fn scaling(&self, most: usize) -> Vec<Table> {
        let Some(scaling) = self.comparison.scaling.as_ref().filter(|scaling| !scaling.regions.is_empty())
        else {
            return Vec::new();
        };
        scaling.larger().map(|job| self.scaling_of(scaling, job, most)).collect()
    }

    fn scaling_of(&self, scaling: &Scaling, job: usize, most: usize) -> Table {
        let regions = scaling.regions.iter().take(most).map(|region| (region.name.as_str(), &region.seconds));
        let rows = Vec::from_iter([("Whole job", &scaling.seconds)].into_iter().chain(regions));
        let cells = |cell: &dyn Fn(&[Option<f64>]) -> Option<String>| {
            Vec::from_iter(rows.iter().map(|row| cell(row.1)))
        };
        let time = |job: usize| {
            Column::right(
                &self.id(job),
                &sentences::size(scaling, job),
                cells(&|seconds| seconds[job].map(duration)),
            )
        };
        let columns = vec![
            Column::left("", rows.iter().map(|(name, _)| Some((*name).to_owned()))),
            time(scaling.base),
            time(job),
            Column::right(
                "",
                "Speed-up",
                cells(&|seconds| scaling.speed_up(seconds, job).map(human::number)),
            ),
            Column::right("", "Efficiency", cells(&|seconds| scaling.efficiency(seconds, job).map(percent))),
        ];
        let bottleneck = scaling.bottleneck().map(|region| region.name.as_str());
        Table::new("Scaling by region", columns).marking(|row| row > 0 && Some(rows[row].0) == bottleneck)
    }

    /// What the tables leave out: what is alike, what is unknown, and what there was no room for.
    pub(crate) fn remarks(&self, most: usize) -> Vec<String> {
        let (mut alike, mut unknown) = (Vec::new(), Vec::new());
        for words in self.comparison.words.iter().filter(|words| !words.differ()) {
            let list = if words.values.contains(&None) { &mut unknown } else { &mut alike };
            list.push(words.label.to_owned());
        }
        for numbers in self.comparison.numbers.iter().filter(|numbers| numbers.size == 0.0) {
            match numbers.subject {
                Subject::Class(_) => {}
                _ if numbers.values.contains(&None) => {
                    unknown.push(cut(&plain(&label(numbers)), LONGEST_NAME))
                }
                Subject::Measure(measure) => alike.push(measure.label.to_owned()),
                Subject::Region(_) => {}
            }
        }
        let listed = |title: &str, labels: Vec<String>, most: usize| {
            (!labels.is_empty()).then(|| format!("{title}: {}.", human::list(labels, most)))
        };
        let beyond = |count: usize| count.saturating_sub(most);
        let scaling = self.comparison.scaling.as_ref();
        let hidden =
            beyond(self.differing().count()) + beyond(scaling.map_or(0, |scaling| scaling.regions.len()));
        let remarks = [
            (hidden > 0).then(|| format!("--full shows {}.", human::count(hidden, "smaller difference"))),
            scaling
                .map(|_| "Speed-up and efficiency assume that the jobs solved the same problem.".to_owned()),
            listed("Alike", alike, usize::MAX),
            listed("Not known of every job", unknown, most),
        ];
        remarks.into_iter().flatten().collect()
    }
}
