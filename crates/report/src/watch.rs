//! One screen of the live view of a node's GPUs.

use model::GpuIdentity;
use model::metrics::{self, Metric, Values, human};
use model::text::plain;

use crate::table::{self, Column, DASH, WIDTH};

/// The twelve profiling metrics, in three letters each.
const SHORT_NAMES: [&str; 12] =
    ["GR", "SM", "Occ", "F16", "F32", "F64", "Int", "Ten", "HMA", "IMA", "DFA", "Mem"];

pub struct Device {
    pub identity: GpuIdentity,
    /// The jobs that hold it.
    pub jobs: Vec<JobLabel>,
    pub values: Values,
    pub error: Option<String>,
}

pub struct JobLabel {
    pub id: String,
    pub user: Option<String>,
}

impl Device {
    fn show(&self, metric: &Metric) -> Option<String> {
        Some(human::quantity(metric, metric.unit.to_base(self.values.get(metric)? as f64)))
    }

    fn job_names(&self, with_owners: bool) -> Option<String> {
        let name = |JobLabel { id, user }: &JobLabel| match user.as_ref().filter(|_| with_owners) {
            Some(user) => format!("{id} ({user})"),
            None => id.clone(),
        };
        (!self.jobs.is_empty()).then(|| plain(&self.jobs.iter().map(name).collect::<Vec<_>>().join(",")))
    }

    fn reasons(&self) -> Option<String> {
        self.values.get(metrics::CLOCK_REASONS).map(metrics::reason_names)
    }

    /// What stands in place of the values of a GPU that could not be read.
    fn failure(&self) -> Option<String> {
        let jobs = self.job_names(false).map(|jobs| format!("job {jobs}: ")).unwrap_or_default();
        Some(jobs + &plain(self.error.as_ref()?))
    }

    fn is_profiled(&self) -> bool {
        metrics::PROFILING.iter().any(|metric| self.values.get(metric).is_some())
    }
}

pub fn screen(title: &str, devices: &[Device], full: bool) -> String {
    let mut lines = vec![plain(title)];
    if full {
        devices.iter().for_each(|device| lines.extend(block(device)));
    } else {
        let gpu = || Column::left("GPU", devices.iter().map(|device| Some(device.identity.label())));
        let metric =
            |heading, metric| Column::right("", heading, devices.iter().map(|device| device.show(metric)));
        let state = vec![
            gpu(),
            Column::left("Job", devices.iter().map(|device| device.job_names(false))),
            metric("Busy", metrics::UTILIZATION),
            metric("Memory", metrics::GPU_MEMORY),
            metric("Power", metrics::POWER),
            metric("Temp", metrics::TEMPERATURE),
            metric("Clock", metrics::SM_CLOCK),
            Column::left("Clock reasons", devices.iter().map(Device::reasons)),
        ];
        let (headings, rows) = table::render(state, WIDTH);
        let indent = headings[0].find("Job").unwrap_or(0);
        let rows = rows.into_iter().zip(devices).map(|(row, device)| match device.failure() {
            Some(failure) => table::cut(&format!("{:<indent$}{failure}", device.identity.label()), WIDTH),
            None => row,
        });
        lines.extend([vec![String::new()], headings, rows.collect(), vec![String::new()]].concat());
        if devices.iter().any(Device::is_profiled) {
            let profile = SHORT_NAMES.into_iter().zip(metrics::PROFILING).map(|(name, of)| metric(name, of));
            let (headings, rows) = table::render(std::iter::once(gpu()).chain(profile).collect(), WIDTH);
            lines.extend([headings, rows].concat());
        } else if devices.iter().any(|device| metrics::SM_ACTIVE.applies_to(device.identity.vendor)) {
            lines.push(
                "No profiling metrics: they need a Hopper or newer GPU, or DCGM (gpu.dcgm).".to_owned(),
            );
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Cuts a screen to a terminal's size. One that scrolled could not be redrawn in place.
pub fn clip(screen: &str, rows: usize, columns: usize) -> String {
    let mut lines: Vec<String> = screen.lines().map(str::to_owned).collect();
    // The cursor needs the last row.
    if lines.len() >= rows {
        let hidden = lines.split_off(rows.saturating_sub(2)).len();
        lines.push(format!("{hidden} more lines; enlarge the window, or pipe the output."));
    }
    // A line that is cut loses its colours, or it would lose the code that ends them.
    let fit = |line: String| {
        let is_whole = textwrap::core::display_width(&line) <= columns;
        table::cut(&crate::coloured_if(is_whole, line), columns) + "\n"
    };
    lines.into_iter().map(fit).collect()
}

/// The lines of one device in the full view.
fn block(device: &Device) -> Vec<String> {
    let identity = &device.identity;
    if let Some(failure) = device.failure() {
        return vec![String::new(), table::cut(&format!("GPU {}  {failure}", identity.label()), WIDTH)];
    }
    let model = plain(identity.model.as_deref().unwrap_or(DASH));
    let job = device.job_names(true).map_or("no job".to_owned(), |jobs| format!("job {jobs}"));
    let basics = [
        metrics::UTILIZATION,
        metrics::GPU_MEMORY,
        metrics::POWER,
        metrics::TEMPERATURE,
        metrics::SM_CLOCK,
        metrics::MEMORY_CLOCK,
    ];
    let cell = |metric: &Metric| {
        format!("  {:<15} {:>8}", metric.label, device.show(metric).as_deref().unwrap_or(DASH))
    };
    let cells: Vec<String> = basics
        .into_iter()
        .chain(metrics::PROFILING)
        .filter(|metric| metric.applies_to(identity.vendor))
        .map(cell)
        .collect();
    let mut lines =
        vec![String::new(), table::cut(&format!("GPU {}  {model}  {job}", identity.label()), WIDTH)];
    lines.extend(cells.chunks(3).map(<[String]>::concat));
    let options = textwrap::Options::new(WIDTH)
        .initial_indent("  Clock reasons   ")
        .subsequent_indent("                  ");
    lines.push(textwrap::fill(device.reasons().as_deref().unwrap_or(DASH), options));
    lines
}
