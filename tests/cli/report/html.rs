//! What the HTML report holds. `tests/system/browser.rs` checks how a browser shows it.

use roxmltree::{Document, Node as Element, ParsingOptions};

use super::live::{self, JOB};
use super::log::*;
use super::*;
use crate::node::Node;
use crate::support::*;

fn parse(html: &str) -> Document<'_> {
    Document::parse_with_options(html, ParsingOptions { allow_dtd: true, ..Default::default() }).unwrap()
}

/// The elements of this name or class.
fn all<'a>(within: Element<'a, 'a>, name: &str) -> Vec<Element<'a, 'a>> {
    let has_class = |element: &Element| {
        element.attribute("class").is_some_and(|classes| classes.split(' ').any(|class| class == name))
    };
    within.descendants().filter(|element| element.has_tag_name(name) || has_class(element)).collect()
}

fn shown(element: Element) -> String {
    let texts = element.descendants().filter(Element::is_text).filter_map(|text| text.text());
    unwrapped(&texts.collect::<Vec<_>>().join(" "))
}

fn charts<'a>(page: Element<'a, 'a>) -> Vec<&'a str> {
    page.descendants().filter_map(|element| element.attribute("data-metric")).collect()
}

fn path<'a>(within: Element<'a, 'a>, class: &str) -> &'a str {
    all(within, class)[0].attribute("d").unwrap()
}

fn report(node: &Node) -> String {
    node.gpuacct(&["report", &JOB.to_string(), "--format", "html"]).out()
}

#[test]
fn the_page_leads_with_the_same_verdict_and_draws_what_it_tells() {
    let log = Log::hour(4, |gpu, minute| if gpu == 2 && minute > 30 { HOT } else { busy(100) });
    log.with("energy.price_per_kwh = 0.25\nadvice.link = \"https://example.edu/?a&b={code}\"");
    let html = log.import(&["--format", "html"]).out();
    let document = parse(&html);
    let page = document.root();
    assert_eq!(all(page, "verdict"), [all(page, "section")[0]]);
    for finding in items(&log.job()["findings"]) {
        for field in ["code", "headline", "message", "action", "admin_action"] {
            assert_has(&shown(all(page, "verdict")[0]), words(finding, field));
        }
    }
    assert_eq!(all(page, "a")[0].attribute("href"), Some("https://example.edu/?a&b=thermal-throttled"));
    assert_eq!(
        charts(page),
        [
            "gpu_utilization_ratio",
            "gpu_memory_used_bytes",
            "gpu_power_watts",
            "gpu_sm_clock_hertz",
            "gpu_temperature_celsius"
        ]
    );

    // The odd GPU's clock falls by a third of the chart's 200 units, half-way across its 1000.
    let clock = all(page, "chart")[3];
    assert_eq!(path(clock, "mean"), "M0 0H1000");
    assert!(path(clock, "odd").starts_with("M0 0H") && path(clock, "odd").ends_with("V67H1000"));
    let throttled_from = path(clock, "throttled")[1..].split(' ').next().unwrap();
    assert_near(throttled_from.parse().unwrap(), 500.0, 15.0);
    assert_eq!(path(all(page, "heat")[0], "slowed"), format!("M{throttled_from} 2H1000"));
    assert_eq!(shown(all(all(page, "tbody")[0], "marked")[0]), "2 100% 60.0 1254 300 90 300 29m30s");
    assert_has(&shown(all(page, "footer")[0]), "Cost 0.30 for the 1.20 kWh of GPUs");
}

#[test]
fn the_budget_is_a_bar_and_a_band_and_charts_have_scales_and_values() {
    let html = Log::hour(2, |_, minute| if (15..45).contains(&minute) { IDLE } else { busy(100) });
    let html = html.import(&["--format", "html"]).out();
    let document = parse(&html);
    let page = document.root();
    let parts = all(all(page, "stacked")[0], "i");
    assert_eq!(
        Vec::from_iter(parts.iter().filter_map(|part| part.attribute("title"))),
        ["Working 50%, 1.00 h", "Paused 50%, 1.00 h"]
    );
    let band = all(page, "band")[0];
    let blocks = path(band, "t-paused").split('z').filter(|block| block.contains(" 200V0H"));
    let edges: Vec<f64> = blocks
        .flat_map(|block| block.split(['M', 'H', ' ', 'V']).skip(1).step_by(3))
        .map(|x| x.parse().unwrap())
        .collect();
    assert_eq!(edges.len(), 2);
    assert_near(edges[0], 250.0, 20.0);
    assert_near(edges[1], 735.0, 20.0);
    assert_has(&shown(band), "From 09:00: Working 100%");

    assert_eq!(charts(page).len(), 4, "a cool GPU has no chart of its temperature");
    assert_eq!(shown(all(page, "scale-y")[3]), "400 W 200 W 0");
    assert_has(&shown(all(page, "chart")[2]), "From 09:00: 300 W");
}

#[test]
fn a_gap_is_left_in_lines_and_in_the_heat_map() {
    let html = Log::at((0..=20).chain(40..=60), 2, |_, _| busy(100)).import(&["--format", "html"]).out();
    let document = parse(&html);
    let line = path(all(document.root(), "chart")[0], "mean");
    let numbers: Vec<f64> =
        line.split(['M', 'H', ' ']).skip(1).map(|number| number.parse().unwrap()).collect();
    let [0.0, 0.0, left, right, 0.0, 1000.0] = numbers[..] else { panic!("{line}") };
    assert_near(left, 333.0, 10.0);
    assert_near(right, 667.0, 10.0);
    let rows = [0, 1].map(|row| format!("M0 {row}H{left}M{right} {row}H1000"));
    assert_eq!(path(all(document.root(), "heat")[0], "s9"), rows.concat());
}

#[test]
fn a_thousand_noisy_gpus_each_have_a_row_in_a_file_fit_to_mail() {
    let row =
        |gpu: u32, minute: u32| if gpu == 700 { IDLE } else { busy(20 + (gpu * 31 + minute * 17) % 80) };
    let html = Log::at((0..=60).step_by(4), 1024, row).import(&["--format", "html"]).out();
    assert!(html.len() < 1_500_000, "{} bytes", html.len());
    let document = parse(&html);
    let panels = all(all(document.root(), "dense")[0], "heat");
    assert_eq!(
        Vec::from_iter(panels.iter().filter_map(|panel| panel.attribute("viewBox"))),
        ["0 -0.5 1000 256"; 4]
    );
    assert_eq!(path(panels[2], "s0"), format!("M0 {}H1000", 700 - 512));
    assert_eq!(shown(all(all(document.root(), "rows")[0], "marked")[0]), "GPU 700");
    assert_eq!(all(all(document.root(), "details")[0], "tr").len(), 1 + 1024);
}

#[test]
fn a_job_shows_its_ranks_reductions_xids_and_attempts() {
    let node = live::node(2);
    (0..2).for_each(|gpu| node.gpu(gpu, "gpm 2 70"));
    let _ranks = live::rank_on_each(&node, 2);
    live::start(&node, 2, &[("SLURM_JOB_ACCOUNT", "<i a=\"\">&amp;\x1b")]);
    live::xid(&node, 1, 31);
    node.epilog(JOB);
    node.hook("prolog", JOB, "0").env("SLURM_JOB_RESTART_COUNT", "1").out();
    node.epilog(JOB);

    let html = report(&node);
    let document = parse(&html);
    let attempts = all(document.root(), "article");
    assert_eq!(attempts.len(), 2);
    assert!(charts(attempts[0]).contains(&"gpu_sm_active_ratio"));
    assert_has(&shown(all(all(attempts[0], "chart")[0], "event")[0]), "GPU 1 on n1: XID 31");
    for part in [
        "REQUEUED",
        "alice (<i a=\"\">&amp;\\u{1b})",
        "Step 0, srun, 2 ranks",
        "Median",
        "11 n1 sleep 1",
        "1 XID",
    ] {
        assert_has(&shown(attempts[0]), part);
    }
    assert_has(&shown(document.root()), "All 2 attempts");
}

#[test]
fn a_cpu_job_has_only_the_hosts_charts() {
    let node = live::node(0);
    live::cgroup(&node, "cpu.stat", "usage_usec 1000");
    live::cgroup(&node, "memory.stat", &format!("anon {GIB}"));
    live::run(&node, 0);
    let html = report(&node);
    let document = parse(&html);
    assert_eq!(charts(document.root()), ["cpu_seconds", "memory_used_bytes"]);
    assert!(all(document.root(), "heat").is_empty());
}

#[test]
fn a_job_without_data_shows_no_chart_and_no_zero() {
    let node = live::node(1);
    node.script("system init error 9");
    node.prolog(JOB, "0");
    node.run_for(JOB, 1.0);
    node.epilog(JOB);
    let html = report(&node);
    let document = parse(&html);
    assert!(all(document.root(), "svg").is_empty());
    assert_has(&shown(all(document.root(), "verdict")[0]), "NO ADVICE");
    assert_has(&shown(all(document.root(), "bars")[0]), "GPU busy - not measured");
}
