//! `--full`: every figure of every node and GPU, with its source and coverage.

use model::metrics::{Metric, Scope, human};
use model::{Figure, Figures, Job, JobGpu, Origin};

use crate::table::{Column, Table};

pub fn tables(job: &Job) -> Vec<Table> {
    let mut tables = Vec::new();
    for node in job.nodes.iter().filter(|_| job.info.origin != Origin::Import) {
        let shared =
            if node.shared { ", shared: fabric and energy figures are the whole node's" } else { "" };
        tables.push(figures(&format!("Node {}{shared}", node.name), &node.metrics, |metric| {
            metric.scope != Scope::Gpu
        }));
    }
    for gpu in &job.gpus {
        let table = figures(&gpu.name(), gpu.figures(), |metric| {
            metric.scope == Scope::Gpu && metric.applies_to(gpu.identity().vendor)
        });
        tables.push(Table { remark: inventory(gpu), ..table });
    }
    tables
}

fn inventory(gpu: &JobGpu) -> String {
    let identity = gpu.identity();
    let target = format!("{} ", crate::vendor::terms(identity.vendor).target);
    let facts = [
        ("", identity.model.clone()),
        ("", identity.uuid.clone()),
        ("minor ", identity.minor.map(|minor| minor.to_string())),
        ("PCI ", identity.pci_address.clone()),
        ("serial ", identity.serial.clone()),
        ("VBIOS ", identity.vbios.clone()),
        (&target, identity.compute_capability.clone()),
        ("driver ", identity.driver_version.clone()),
        ("power limit ", gpu.record.gpu.power_limit().map(human::watts)),
        ("share of the board ", (gpu.record.share < 1.0).then(|| human::percent(gpu.record.share))),
    ];
    facts
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}{}", value?)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// An unavailable metric has a row too, of dashes.
fn figures(title: &str, figures: &Figures, keep: impl Fn(&Metric) -> bool) -> Table {
    let metrics: Vec<&Metric> = Metric::reported().filter(|metric| keep(metric)).collect();
    let column = |upper, lower, cell: &dyn Fn(&Metric, &Figure) -> Option<String>| {
        let cell = |metric: &&Metric| cell(metric, figures.get(metric)?);
        Column::right(upper, lower, metrics.iter().map(cell))
    };
    let statistic = |heading, pick: fn(&Figure) -> Option<f64>| {
        column("", heading, &|metric, figure| {
            if metric.is_total() { Some(String::new()) } else { Some(human::quantity(metric, pick(figure)?)) }
        })
    };
    let columns = vec![
        Column::left("", metrics.iter().map(|metric| Some(metric.label.to_owned()))),
        column("Mean or", "total", &|metric, figure| {
            Some(human::quantity(metric, figure.total.or(figure.mean)?))
        }),
        statistic("Min", |figure| figure.min).expendable(1),
        statistic("p50", |figure| figure.p50).expendable(2),
        statistic("p95", |figure| figure.p95).expendable(1),
        statistic("Max", |figure| figure.max),
        column("", "Source", &|_, figure| Some(figure.source.name().to_owned())),
        column("", "Covers", &|_, figure| Some(human::percent(figure.coverage))),
    ];
    Table::new(title, columns)
}
