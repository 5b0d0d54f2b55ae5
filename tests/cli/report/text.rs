//! The layout of the text report, and what it sends to a terminal.

use super::live::{self, JOB};
use super::log::*;
use super::*;
use crate::node::Node;
use crate::support::*;

#[test]
fn the_example_log_gives_its_golden_report() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/simulated-4gpu.csv");
    let report = Node::with_gpus(0).gpuacct(&["import", example]).out();
    // The first line has the caller's name. The ID must never change, or a log saved again would count twice.
    let (first, rest) = report.split_once('\n').unwrap();
    assert!(first.starts_with("Log simulated-4gpu.csv  log-t38rw9"), "{first}");
    assert_eq!(rest, include_str!("simulated-4gpu.txt"), "\n{rest}");
}

#[test]
fn a_thousand_gpus_fit_a_screen() {
    let log = Log::at([0, 5, 10, 15, 20], 1024, |gpu, _| match gpu {
        700 => HOT,
        33 => Row { gib: 79, ..busy(66) },
        _ => busy(66),
    });
    let text = log.text();
    assert!(text.lines().count() < 60, "{text}");
    for part in
        ["Across 1024 GPUs", "GPU clock 1000 MHz 700 1500 MHz", " 33 66% 79.0 ", "! 700 100% 60.0 1000 "]
    {
        assert_has(&unwrapped(&text), part);
    }
    let full = log.import(&["--full"]).out();
    assert_fits(&full);
    assert_eq!(full.lines().filter(|line| line.starts_with("GPU ")).count(), 1024);
}

#[test]
fn long_wide_and_hostile_names_stay_within_80_columns_as_plain_text() {
    let mut node = live::node(2);
    node.name = "a-node-with-a-name-that-goes-on-and-on-well-past-any-sensible-length-0017";
    node.configure(&format!("advice.link = \"https://example.edu/{}\"", "x".repeat(120)));
    node.gpu(1, &format!("name {}\nutil 100\nsm_clock 900\nreasons 0x20", "模型".repeat(15)));
    let _ranks = live::rank_on_each(&node, 2);
    let long = "計算".repeat(50);
    live::start(&node, 2, &[("SLURM_JOB_ACCOUNT", &long), ("SLURM_JOB_PARTITION", "\x1b[2Jgpu\r\n\u{202e}")]);
    node.epilog(JOB);
    for options in [&[][..], &["--full"]] {
        let text = live::text(&node, options);
        assert_has(&text, "NODE FAULT");
        assert_has(&text, "\\u{1b}[2Jgpu\\r\\n\\u{202e}");
        assert_has(&text, "h-0017 ");
    }
}

#[test]
fn colour_is_only_for_a_terminal_that_wants_it() {
    let log = Log::hour(2, |gpu, _| if gpu == 0 { HOT } else { WORKING });
    let piped = log.text();
    assert!(!piped.contains('\x1b'));
    let on_xterm = || {
        let mut command = log.import(&[]);
        command.env("TERM", "xterm");
        command
    };
    let coloured = on_terminal(on_xterm());
    assert_has(&coloured, "\x1b[31mNODE FAULT");
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), piped);
    for (name, value) in [("NO_COLOR", "1"), ("TERM", "dumb")] {
        let mut command = on_xterm();
        command.env(name, value);
        assert_eq!(on_terminal(command), piped);
    }
}

#[test]
fn a_jobs_name_cannot_drive_the_terminal() {
    let node = live::node(1);
    let cgroup = format!("{}/step_0/user/task_0", crate::node::job_cgroup(JOB));
    let name = "\x1b]0;x\x07\x1b[5m";
    let _task = node.task(&cgroup, &[("SLURM_PROCID", "0"), ("SLURM_JOB_NAME", name)], "exec sleep 600");
    assert_eq!(live::run(&node, 1)["name"], name);
    let shown = on_terminal(node.gpuacct(&["report", &JOB.to_string()]));
    assert_has(&shown, "Job 42  \\u{1b}]0;x\\u{7}\\u{1b}[5m  alice");
    assert!(!shown.contains("\x1b]") && !shown.contains("\x1b[5m") && !shown.contains('\x07'));
}

#[test]
fn a_gap_is_blank_in_a_sparkline_and_idleness_is_not() {
    let text =
        Log::at((0..=20).chain(40..=60), 1, |_, minute| if minute < 30 { IDLE } else { busy(100) }).text();
    let line = text.lines().rfind(|line| line.starts_with("  GPU busy")).unwrap();
    let mut cells: Vec<char> = line.chars().skip(22).take(48).collect();
    cells.dedup();
    assert_eq!(cells, ['_', ' ', '█'], "{line}");
}

#[test]
fn an_idle_gpus_power_is_no_full_bar_with_or_without_a_limit() {
    for limit in [Some(400), None] {
        let text = Log::hour(1, |_, _| Row { limit, ..IDLE }).text();
        let line = text.lines().rfind(|line| line.starts_with("  Power")).unwrap();
        assert!(line.chars().skip(22).take(48).all(|cell| "▁▂".contains(cell)), "{line}");
    }
}
