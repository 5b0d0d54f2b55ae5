//! Section 7: the metrics, from the catalogue, and the findings, from the tables of their page.

use model::metrics::{Metric, Scope};

use super::page::Page;

const FINDINGS: &str = include_str!("../../docs/findings.md");

pub fn page() -> Page {
    let mut page = Page::new("gpuacct-metrics", "7", "what gpuacct measures, and what it concludes");
    page.section("DESCRIPTION")
        .paragraph(
            "A metric has one name in JSON, CSV and `gpuacct list -o`, and with `gpuacct_` in front in \
             Prometheus. The name ends in its unit, and ratios run from 0 to 1. A metric that could not be \
             read is absent, never zero.",
        )
        .paragraph(
            "A figure is a total, or a time-weighted mean with its minimum, median, 95th percentile and \
             maximum. Its `source` is `counter` (a difference of counters), `sampled` or `estimated`, and \
             its `coverage` is the share of the run that it rests on.",
        )
        .section("METRICS");
    for (scope, heading) in
        [(Scope::Gpu, "GPUs"), (Scope::Host, "Hosts"), (Scope::NodeWide, "The whole node")]
    {
        page.subsection(heading);
        for metric in Metric::reported().filter(|metric| metric.scope == scope) {
            let kind = if metric.is_total() { "total" } else { "mean" };
            let ranks = if metric.is_per_rank() { ", also for each rank" } else { "" };
            page.entry(&format!("`{}` ({kind}{ranks})", metric.name), metric.help);
        }
    }
    findings(&mut page);
    page.see_also("`gpuacct`(1), `gpuacct-report`(1), `gpuacct.toml`(5)")
}

fn findings(page: &mut Page) {
    page.section("FINDINGS").paragraph(
        "Each finding has a code, and an owner whose problem it is. Thresholds are keys of the `[advice]` \
         table, shown with their defaults.",
    );
    let described = &FINDINGS[FINDINGS.find("## Events").unwrap_or_default()..];
    for block in without_links(described).split("\n\n").take_while(|block| *block != "## Site settings") {
        if block.starts_with('#') {
            page.subsection(block.trim_start_matches(['#', ' ']));
        } else if block.starts_with('|') {
            table(page, block);
        } else if let Some(items) = block.strip_prefix("- ") {
            for item in items.split("\n- ") {
                page.bullet(item);
            }
        } else {
            page.paragraph(block);
        }
    }
}

/// Each row is an entry for its first cell, or for the one above if that is empty. Of three cells, the
/// second is a finding's owner.
fn table(page: &mut Page, rows: &str) {
    let mut rows = rows.lines().map(|row| Vec::from_iter(row[1..row.len() - 1].split('|').map(str::trim)));
    let headings = rows.next().unwrap_or_default();
    let mut term = "";
    for cells in rows.skip(1) {
        term = if cells[0].is_empty() { term } else { cells[0] };
        match cells[1..] {
            [text] => page.entry(term, text),
            [owner, text] => page.entry(&format!("{term} ({owner})"), text),
            _ => {
                let labelled =
                    headings.iter().zip(cells).skip(1).map(|(name, cell)| format!("{name}: {cell}."));
                page.entry(term, &Vec::from_iter(labelled).join(" "))
            }
        };
    }
}

/// Keeps the words of each `[words](target)`.
fn without_links(markdown: &str) -> String {
    let mut text = markdown.to_owned();
    while let Some(middle) = text.find("](")
        && let (Some(start), Some(length)) = (text[..middle].rfind('['), text[middle..].find(')'))
    {
        text.replace_range(middle..=middle + length, "");
        text.remove(start);
    }
    text
}
