//! The rows of `nvidia-smi dmon`.

use std::time::{Duration, SystemTime};

use super::*;

const MIB: f64 = 1_048_576.0;
/// Headings, units, and a row in which `@` is the index and `WWW` the watts.
const OLD: [&str; 3] = [
    " gpu   pwr  temp    sm   mem   enc   dec  mclk  pclk",
    " Idx     W     C     %     %     %     %   MHz   MHz",
    "   @   WWW    61    75    30     0     0  1215  1410",
];
const NEW: [&str; 3] = [
    " gpu    pwr  gtemp  mtemp     sm    mem    enc    dec    jpg    ofa   mclk   pclk ",
    " Idx      W      C      C      %      %      %      %      %      %    MHz    MHz ",
    "   @    WWW     61      -     75     30      0      0      -      -   1215   1410 ",
];
/// What `-o` puts before each of those, in which `TIME` is the time of day.
const PLAIN: [&str; 3] = ["#", "#", " "];
const DATE_AND_TIME: [&str; 3] =
    ["#Date       Time       ", "#YYYYMMDD   HH:MM:SS   ", " 20260314   TIME   "];
const TIME: [&str; 3] = ["#Time       ", "#HH:MM:SS   ", " TIME   "];
const DATE: [&str; 3] = ["#Date       ", "#YYYYMMDD   ", " 20260314   "];

/// Eleven rounds of two GPUs at 100 W and 250 W, two seconds apart from 23:59:00 and `from` seconds.
/// The header comes again every four rounds.
fn log(start: [&str; 3], layout: [&str; 3], from: u32) -> String {
    let [headings, units, row] = [0, 1, 2].map(|part| format!("{}{}\n", start[part], layout[part]));
    let round = |round: u32| {
        let time = jiff::civil::time(23, 59, 0, 0) + Duration::from_secs((from + 2 * round).into());
        let row = row.replace("TIME", &time.to_string());
        let rows =
            [("0", "100"), ("1", "250")].map(|(index, watts)| row.replace('@', index).replace("WWW", watts));
        if round.is_multiple_of(4) { format!("{headings}{units}{}", rows.concat()) } else { rows.concat() }
    };
    (0..=10).map(round).collect()
}

/// Imports a file that was last changed at 00:30 on 15 March 2026.
fn import_old(node: &Node, log: &str, options: &[&str]) -> Value {
    node.write("old.log", log);
    let file = std::fs::File::open(node.path("old.log")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_773_534_600)).unwrap();
    node.gpuacct(&["import", "old.log", "--format", "json"]).args(options).json()[0].take()
}

#[test]
fn old_and_new_layouts_give_the_same_figures() {
    let node = Node::with_gpus(0);
    let new = log(DATE_AND_TIME, NEW, 0);
    let commas = new.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(", ") + "\n").collect();
    let quoted =
        |line: &str| Vec::from_iter(line.split_whitespace().map(|cell| format!("{cell:?}"))).join(";");
    let spreadsheet = new.lines().map(|line| quoted(line).replace("\"-\"", "") + "\n").collect();
    let headless =
        new.lines().filter(|line| !line.starts_with('#')).map(|line| format!("{line}\n")).collect();
    let names = ["--columns", "date,time,gpu,pwr,gtemp,mtemp,sm,mem,enc,dec,jpg,ofa,mclk,pclk"];
    for (log, options) in [
        (log(DATE_AND_TIME, OLD, 0), &[][..]),
        (new.replace('\n', "\r\n"), &[]),
        (new.trim_end().to_owned(), &[]),
        (commas, &[]),
        (spreadsheet, &[]),
        (headless, &names),
        (new, &[]),
    ] {
        let job = import(&node, &log, options);
        assert_eq!(
            (joules(&job), &job["start"]),
            (vec![2000.0, 5000.0], &"2026-03-14T23:59:00Z".into()),
            "{log}"
        );
        let gpu = &job["gpus"][1];
        let names = [
            "utilization_ratio",
            "memory_busy_ratio",
            "temperature_celsius",
            "sm_clock_hertz",
            "memory_clock_hertz",
        ];
        assert_eq!(
            names.map(|name| figure(gpu, &format!("gpu_{name}"), "max")),
            [0.75, 0.3, 61.0, 1410e6, 1215e6]
        );
        assert!(gpu["metrics"].get("gpu_memory_temperature_celsius").is_none());
        assert_eq!(notes(&job).lines().count(), 1);
        assert_has(&notes(&job), "passed over: dec");
    }
}

#[test]
fn without_times_the_interval_and_the_start_are_guesses_that_options_settle() {
    let node = Node::with_gpus(0);
    for (prefix, start, how) in [
        (PLAIN, "2026-03-15T00:30:00Z", "the file's last change"),
        (DATE, "2026-03-14T00:00:00Z", "midnight"),
    ] {
        let job = import_old(&node, &log(prefix, NEW, 0), &[]);
        assert_eq!((joules(&job), &job["start"]), (vec![1000.0, 2500.0], &start.into()));
        assert_has(&notes(&job), "taken to be 1s apart");
        assert_has(&notes(&job), &format!("so it starts at {how}"));
    }
    let job = import(&node, log(PLAIN, OLD, 0), &["--log-interval", "2s", "--log-start", "2026-01-02 03:04"]);
    assert_eq!((joules(&job), &job["start"]), (vec![2000.0, 5000.0], &"2026-01-02T03:04:00Z".into()));
    assert_eq!(notes(&job), "columns of the log that were passed over: dec and enc\n");
}

#[test]
fn times_without_dates_run_on_past_midnight() {
    let node = Node::with_gpus(0);
    let log = log(TIME, NEW, 50);
    let job = import_old(&node, &log, &[]);
    assert_eq!([&job["start"], &job["end"]], ["2026-03-14T23:59:50Z", "2026-03-15T00:00:10Z"]);
    assert_eq!(joules(&job), [2000.0, 5000.0]);
    assert_has(&notes(&job), "no dates, so it is taken to begin on 2026-03-14");
    let job = import_old(&node, &log, &["--log-start", "2025-12-31"]);
    assert_eq!(job["end"], "2026-01-01T00:00:10Z");
    assert!(!notes(&job).contains("no dates"));
}

#[test]
fn any_selection_of_columns_is_read_by_its_headings() {
    let layout = [
        " gpu  pviol  tviol     fb   bar1  sbecc  dbecc    pci  rxpci  txpci  smutil      nvlrx",
        " Idx      %   bool     MB     MB   errs   errs   errs   MB/s   MB/s   GPM:%  GPM:MiB/s",
        "   @      0      0   9000      5      7      -      0    WWW     10      40         50",
    ];
    let log = log(DATE_AND_TIME, layout, 0).replacen("   7   ", "   4   ", 1);
    let job = import(&Node::with_gpus(0), log, &[]);
    let gpu = &job["gpus"][0];
    assert_eq!(figure(gpu, "gpu_memory_used_bytes", "max"), 9000.0 * MIB);
    assert_near(figure(gpu, "gpu_sm_active_ratio", "mean"), 0.4, 1e-9);
    let totals =
        ["ecc_corrected_errors", "pcie_receive_bytes", "pcie_transmit_bytes", "nvlink_receive_bytes"];
    assert_eq!(
        totals.map(|name| figure(gpu, &format!("gpu_{name}"), "total").round()),
        [3.0, 2000.0 * MIB, 200.0 * MIB, 1000.0 * MIB]
    );
    assert!(gpu["metrics"].get("gpu_energy_joules").is_none());
    assert_has(&notes(&job), "taken as MiB/s");
    assert_has(&notes(&job), "passed over: bar1, pviol and tviol");
}

#[test]
fn a_row_that_is_cut_is_left_out_and_the_next_dmon_may_have_other_columns() {
    let node = Node::with_gpus(0);
    let first = log(DATE_AND_TIME, NEW, 0);
    let cut = first.strip_suffix("10 \n").unwrap();
    for (log, energy, note) in [
        (cut.to_owned(), [2000.0, 4500.0], "line 28 of the log is cut short"),
        (format!("{cut}\0\0\0"), [2000.0, 4500.0], "zero bytes"),
        (
            cut.to_owned() + &log(DATE_AND_TIME, OLD, 22),
            [4200.0, 10_500.0],
            "line 28 of the log is cut short",
        ),
        (
            format!("{first}Terminated\n1 of 2 a b c d e f g h i j k\n"),
            [2000.0, 5000.0],
            "hold no readings: 2",
        ),
    ] {
        let job = import(&node, log, &[]);
        assert_eq!(joules(&job), energy);
        assert_eq!(figure(&job["gpus"][1], "gpu_sm_clock_hertz", "min"), 1410e6);
        assert_has(&notes(&job), note);
    }
    let misnamed = refusal(&node, first.replace("pclk", "pclk more"), &[]);
    assert_has(&misnamed, "no readings; lines of the log that are cut short and were left out: 22");
}
