//! Installed against allocated and working GPUs. People get GPU-hours, and programs GPU-seconds.

use analysis::capacity::{Capacity, Fit, Load};
use analysis::sums::{MEMORY_HEADROOM, SLOWED_BUSY};
use anstyle::Style;
use model::TimeClass;
use model::metrics::human;
use model::text::json_text;
use serde_json::{Value, json};

use crate::TableFormat;
use crate::overview::{
    BOLD, Fields, Lines, csv_table, fields, hours_beside, number, object, page, period_in_words, titled,
    wrapped,
};
use crate::table::Column;
use crate::vendor::short_model;

/// One line of a table. It has no label if it is of the whole period.
#[derive(Clone, Copy)]
struct Line<'a> {
    label: Option<&'a str>,
    model: Option<&'a str>,
    load: &'a Load,
}

impl Line<'_> {
    fn fits(&self) -> Vec<Fit> {
        self.model.map(|model| self.load.fits(model)).unwrap_or_default()
    }

    fn of_installed(&self, seconds: f64) -> Option<f64> {
        Some(seconds / self.load.installed_gpu_seconds.filter(|installed| *installed > 0.0)?)
    }

    fn of_allocated(&self, seconds: f64) -> Option<f64> {
        Some(seconds / Some(self.load.amounts.allocated).filter(|allocated| *allocated > 0.0)?)
    }

    fn working(&self) -> Option<f64> {
        (!self.load.amounts.is_unmeasured()).then_some(self.load.amounts.time[TimeClass::Working])
    }

    fn longest_wait(&self) -> Option<f64> {
        self.load.waits.mean_seconds().and(Some(self.load.waits.longest_seconds))
    }

    fn fields(&self) -> Fields {
        let Load { amounts, waits, .. } = self.load;
        fields([
            ("period", json!(self.label)),
            ("model", json!(self.model)),
            ("installed_gpus", number(self.load.installed_gpus)),
            ("installed_gpu_seconds", number(self.load.installed_gpu_seconds)),
            ("allocated_gpu_seconds", number(Some(amounts.allocated))),
            ("working_gpu_seconds", number(self.working())),
            ("unmeasured_gpu_seconds", number(Some(amounts.unmeasured))),
            ("allocated_ratio", number(self.of_installed(amounts.allocated))),
            ("working_ratio", number(self.working().and_then(|seconds| self.of_installed(seconds)))),
            ("queued_attempts", json!(waits.attempts)),
            ("mean_queue_seconds", number(waits.mean_seconds())),
            ("max_queue_seconds", number(self.longest_wait())),
            ("sized_gpu_seconds", number(Some(self.load.sized_gpu_seconds()))),
        ])
    }

    fn fit_fields(&self, fit: Option<&Fit>) -> Fields {
        fields([
            ("smaller_gpu", json!(fit.map(|fit| &fit.name))),
            ("smaller_gpu_kind", json!(fit.map(|fit| if fit.is_slice { "slice" } else { "card" }))),
            ("smaller_gpu_memory_bytes", number(fit.map(|fit| f64::from(fit.gigabytes) * 1e9))),
            ("fits_ratio", number(fit.and_then(|fit| self.of_allocated(fit.gpu_seconds)))),
            ("fits_lightly_ratio", number(fit.and_then(|fit| self.of_allocated(fit.light_gpu_seconds)))),
        ])
    }
}

fn over_time(capacity: &Capacity) -> impl Iterator<Item = Line<'_>> {
    capacity.over_time.iter().map(|((label, model), load)| Line {
        label: Some(label),
        model: model.as_deref(),
        load,
    })
}

fn models(capacity: &Capacity) -> impl Iterator<Item = Line<'_>> {
    capacity.models.iter().map(|(model, load)| Line { label: None, model: model.as_deref(), load })
}

fn total(capacity: &Capacity) -> Line<'_> {
    Line { label: None, model: None, load: &capacity.total }
}

/// `selection` says in words whose GPUs these are, and is empty for all.
pub fn render(capacity: &Capacity, selection: &str, format: TableFormat, colour: bool) -> String {
    match format {
        TableFormat::Text => text(capacity, selection, colour),
        TableFormat::Csv => csv(capacity),
        TableFormat::Json => json_text(&json(capacity)),
    }
}

fn json(capacity: &Capacity) -> Value {
    let with_fits = |line: Line| {
        let fits = line.fits().iter().map(|fit| object(line.fit_fields(Some(fit)))).collect();
        object([line.fields(), fields([("fits", fits)])].concat())
    };
    object(fields([
        ("version", json!(1)),
        ("start", json!(capacity.period.since)),
        ("end", json!(capacity.period.until)),
        ("rows", over_time(capacity).map(with_fits).collect()),
        ("models", models(capacity).map(with_fits).collect()),
        ("total", object(total(capacity).fields())),
    ]))
}

fn csv(capacity: &Capacity) -> String {
    let row = |scope: &str, line: Line, fit: Option<&Fit>| {
        [fields([("scope", scope.into())]), line.fields(), line.fit_fields(fit)].concat()
    };
    let mut rows = Vec::from_iter(over_time(capacity).map(|line| row("period", line, None)));
    rows.extend(models(capacity).map(|line| row("model", line, None)));
    for line in models(capacity) {
        rows.extend(line.fits().iter().map(|fit| row("fit", line, Some(fit))));
    }
    let total = row("total", total(capacity), None);
    csv_table(&total, rows.into_iter().chain([total.clone()]))
}

fn model_name(line: &Line) -> Option<String> {
    line.model.map(|model| short_model(model).to_owned())
}

fn load_columns(capacity: &Capacity, lines: &[Line]) -> Vec<Column> {
    let column = |upper, lower, cell: &dyn Fn(&Line) -> Option<String>| {
        Column::right(upper, lower, lines.iter().map(cell))
    };
    let hours = |seconds| Some(hours_beside(capacity.total.amounts.allocated, seconds));
    let share = |line: &Line, seconds| line.of_installed(seconds).map(human::percent);
    vec![
        column("", "GPUs", &|line| Some(((line.load.installed_gpus? * 10.0).round() / 10.0).to_string()))
            .expendable(1),
        column("Allocated", "GPU-hours", &|line| hours(line.load.amounts.allocated)),
        column("", "of all", &|line| share(line, line.load.amounts.allocated)).expendable(1),
        column("Working", "GPU-hours", &|line| hours(line.working()?)),
        column("", "of all", &|line| share(line, line.working()?)).expendable(1),
        column("Queue", "mean", &|line| line.load.waits.mean_seconds().map(human::duration)).expendable(1),
        column("", "longest", &|line| line.longest_wait().map(human::duration)).expendable(2),
    ]
}

fn fit_table(capacity: &Capacity) -> Lines {
    let rows = models(capacity)
        .flat_map(|line| line.fits().into_iter().enumerate().map(move |(at, fit)| (line, at, fit)));
    let rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return Lines::new();
    }
    let name = |fit: &Fit| match (fit.is_slice, fit.vendor) {
        (true, model::Vendor::Amd) => format!("{} partition, {} GB", fit.name, fit.gigabytes),
        (true, _) => format!("MIG {}", fit.name),
        (false, _) => format!("{}, {} GB", fit.name, fit.gigabytes),
    };
    let shares = |seconds: fn(&Fit) -> f64| {
        rows.iter().map(move |(line, _, fit)| line.of_allocated(seconds(fit)).map(human::percent))
    };
    let columns = vec![
        Column::left(
            "Model",
            rows.iter().map(|(line, at, _)| if *at == 0 { model_name(line) } else { Some(String::new()) }),
        ),
        Column::left("Smaller GPU", rows.iter().map(|(.., fit)| Some(name(fit)))),
        Column::right("Fits in", "memory", shares(|fit| fit.gpu_seconds)),
        Column::right(
            "And is under",
            &format!("{} busy", human::percent(SLOWED_BUSY)),
            shares(|fit| fit.light_gpu_seconds),
        ),
    ];
    titled(Some("Share of the allocated GPU-hours that would have fitted a smaller GPU"), columns)
}

fn notes(capacity: &Capacity) -> Vec<String> {
    let (load, whole) = (&capacity.total, total(capacity));
    let notable =
        |line: Line, seconds| line.of_allocated(seconds).filter(|share| *share >= 0.005).map(human::percent);
    let unmeasured = Vec::from_iter(models(capacity).filter_map(|line| {
        let share = notable(line, line.load.amounts.unmeasured)?;
        Some(format!("{share} of the time on {}", model_name(&line).unwrap_or("unknown models".to_owned())))
    }));
    let has_jobs = load.amounts.allocated > 0.0;
    let notes = [
        (!has_jobs).then(|| "No job that held a GPU is recorded.".to_owned()),
        load.installed_gpus.map(|_| "\"Of all\" is of the GPUs that Slurm has now, as if they had been there and up throughout.".to_owned()),
        (!unmeasured.is_empty()).then(|| format!("Not measured, and so not counted as working: {}.", human::list(unmeasured, 9))),
        (has_jobs && load.waits.attempts == 0).then(|| "Waits in the queue are known once `gpuacct collect` has asked sacct.".to_owned()),
        (load.sized_gpu_seconds() > 0.0).then(|| format!("A job fits where {MEMORY_HEADROOM} times its peak of GPU memory does. A busy one would run slower there.")),
        notable(whole, load.amounts.allocated - load.sized_gpu_seconds()).map(|share| {
            format!("Not counted as fitting: {share} of the time, in jobs that had a slice or a shared GPU, never worked, still run, or whose memory is unknown.")
        }),
    ];
    notes.into_iter().flatten().collect()
}

fn text(capacity: &Capacity, selection: &str, colour: bool) -> String {
    let whose = if selection.is_empty() { "All GPUs".to_owned() } else { format!("GPUs of {selection}") };
    let subtitle = format!("{whose} {}", period_in_words(capacity.period));
    let mut sections =
        vec![[wrapped(BOLD, "", "GPU capacity"), wrapped(Style::new(), "", &subtitle)].concat()];
    if !capacity.models.is_empty() {
        let lines = Vec::from_iter(models(capacity).chain([total(capacity)]));
        let names = models(capacity).map(|line| model_name(&line)).chain([Some("Total".to_owned())]);
        sections.push(titled(
            None,
            [Column::left("Model", names)].into_iter().chain(load_columns(capacity, &lines)).collect(),
        ));
    }
    let lines = Vec::from_iter(over_time(capacity));
    if lines.iter().any(|line| line.label != lines[0].label) {
        let unit = format!("{:?}", capacity.unit);
        let keys = [
            Column::left(&unit, lines.iter().map(|line| line.label.map(str::to_owned))),
            Column::left("Model", lines.iter().map(model_name)),
        ];
        // The number of GPUs is the same at all times.
        let columns = keys.into_iter().chain(load_columns(capacity, &lines).into_iter().skip(1));
        sections.push(titled(Some(&format!("By {}", unit.to_lowercase())), columns.collect()));
    }
    sections.push(fit_table(capacity));
    sections.push(notes(capacity).iter().flat_map(|note| wrapped(Style::new(), "", note)).collect());
    page(sections, colour)
}
