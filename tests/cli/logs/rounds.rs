//! Logs whose rows name no GPU.

use super::*;
use crate::support::csv_rows;

const HEADER: &str = "timestamp, power.draw [W]\n";

/// 101 rounds, whose GPUs draw 200 W, 250 W and so on. Rounds are 200 ms apart, and their rows 1 ms,
/// except that each of the `slow` rows comes 300 ms after the one before.
fn rows(gpus: u32, slow: &[u32]) -> Vec<String> {
    let mut ms = 0;
    let row = |row: u32| {
        ms += match row % gpus {
            _ if slow.contains(&row) => 300,
            0 => 200,
            _ => 1,
        };
        format!("{}, {}.00 W\n", stamp(ms), 200 + 50 * (row % gpus))
    };
    (0..101 * gpus).map(row).collect()
}

fn log(rows: &[String]) -> String {
    format!("{HEADER}{}", rows.concat())
}

/// Each GPU's lowest and highest power.
fn extremes(job: &Value) -> Vec<[f64; 2]> {
    items(&job["gpus"])
        .iter()
        .map(|gpu| ["min", "max"].map(|of| figure(gpu, "gpu_power_watts", of)))
        .collect()
}

#[test]
fn a_slow_round_does_not_hide_a_gpu() {
    let node = Node::with_gpus(0);
    let job = import(&node, log(&rows(2, &[41])), &[]);
    // A hundred rounds of 201 ms, and 299 ms more.
    assert_eq!(joules(&job), [200.0 * 20.399, 250.0 * 20.399].map(f64::round));
    assert_has(&notes(&job), "its timestamps show 2 taking turns");
    assert_has(&notes(&job), "told apart by counting rows: 1, the first on line 42");

    let job = import(&node, log(&rows(8, &[3, 4, 100, 101, 109, 400, 407, 803])), &[]);
    assert_eq!(extremes(&job), Vec::from_iter((0..8).map(|gpu| [200.0 + 50.0 * f64::from(gpu); 2])));
    assert!(items(&job["gpus"]).iter().all(|gpu| figure(gpu, "gpu_power_watts", "samples") == 101.0));
}

#[test]
fn slow_rounds_that_run_into_each_other_keep_their_order() {
    // Rounds are due every second. Two in a row are late after their first row, which leaves
    // a burst as long as a round that is made of parts of two.
    let ms = |row: u32| match row {
        31..=33 => 10_900 + row,
        34 | 35 => 11_600 + row,
        _ => 1000 * (row / 3) + row % 3,
    };
    let rows = Vec::from_iter((0..90).map(|row| format!("{}, {} W\n", stamp(ms(row)), 200 + 50 * (row % 3))));
    let job = import(&Node::with_gpus(0), log(&rows), &[]);
    assert_eq!(extremes(&job), [[200.0; 2], [250.0; 2], [300.0; 2]]);
    assert_eq!(figure(&job["gpus"][0], "gpu_power_watts", "samples"), 30.0);
}

#[test]
fn rounds_that_lack_a_gpu_for_a_while_are_left_out() {
    let lacks = |row: usize| (80..240).contains(&row) && row % 8 == 2;
    let rows = Vec::from_iter(
        rows(8, &[]).into_iter().enumerate().filter(|(at, _)| !lacks(*at)).map(|(_, row)| row),
    );
    let job = import(&Node::with_gpus(0), log(&rows), &[]);
    assert_eq!(extremes(&job), Vec::from_iter((0..8).map(|gpu| [200.0 + 50.0 * f64::from(gpu); 2])));
    assert_has(&notes(&job), "which GPU they are of: 140, the first on line 82");
}

#[test]
fn slow_steps_at_even_distances_are_not_taken_for_rounds() {
    let slow = Vec::from_iter((21..202).step_by(20));
    let mut rows = rows(2, &slow);
    rows.truncate(200);
    assert_eq!(extremes(&import(&Node::with_gpus(0), log(&rows), &[])), [[200.0; 2], [250.0; 2]]);
}

#[test]
fn a_faint_rhythm_is_several_gpus_only_if_the_readings_take_turns_too() {
    let node = Node::with_gpus(0);
    let polled = |watts: &dyn Fn(u32) -> u32| {
        let row = |row: u32| format!("{}, {} W\n", stamp(20 * (row / 2) + 6 * (row % 2)), watts(row));
        import(&node, log(&Vec::from_iter((0..200).map(row))), &[])
    };
    assert_eq!(extremes(&polled(&|row| 100 + row / 10)), [[100.0, 119.0]]);
    assert_eq!(extremes(&polled(&|row| 100 + row / 10 + 50 * (row % 2))), [[100.0, 119.0], [150.0, 169.0]]);

    let untimed =
        import(&node, format!("power.draw\n{}", "100\n300\n200\n".repeat(5)), &["--log-interval", "1s"]);
    assert_has(&notes(&untimed), "taken to be of one, though its readings repeat every 3 rows");
}

#[test]
fn after_lost_rows_each_gpu_has_its_own_again() {
    let node = Node::with_gpus(0);
    let whole = rows(3, &[]);
    let with = |between: &str| format!("{}{between}{}", log(&whole[..31]), whole[60..].concat());
    for (damage, log, left_out) in [
        ("the start cut off", log(&whole[1..]), "2, the first on line 2"),
        ("killed and restarted", with(&format!("2026/03/14 09:00:02.2{HEADER}")), "1, the first on line 32"),
        ("a hole", with("\0\0\0\0.00 W\n"), "1, the first on line 32"),
    ] {
        for options in [&[][..], &["--gpu-count", "3"]] {
            let job = import(&node, &log, options);
            assert_eq!(extremes(&job), [[200.0; 2], [250.0; 2], [300.0; 2]], "{damage}");
            assert_has(&notes(&job), &format!("which GPU they are of: {left_out}"));
        }
    }
}

#[test]
fn a_count_that_changes_or_does_not_show_is_refused() {
    let node = Node::with_gpus(0);
    let mut one_lost = rows(2, &[]);
    let rest = one_lost.split_off(120);
    one_lost.extend(rest.into_iter().step_by(2));
    assert_has(
        &refusal(&node, log(&one_lost), &[]),
        "line 122: from here on its rows no longer come in rounds of 2",
    );

    let timed = |ms: &dyn Fn(u32) -> u32| {
        log(&Vec::from_iter((0..40).map(|row| format!("{}, 9 W\n", stamp(ms(row))))))
    };
    for unclear in [
        timed(&|row| 1000 * (row / 2)),
        timed(&|row| 60_000 * (row / 4)),
        timed(&|row| 7 + 5000 * (row / 2) + 700 * (row % 2)),
        timed(&|row| 7 + 160 * (row / 2) + 60 * (row % 2)),
        timed(&|row| 7 + row + 1000 * (2 * row).isqrt()),
    ] {
        assert_has(&refusal(&node, unclear, &[]), "--gpu-count");
    }
    let pauseless =
        Vec::from_iter((0..40).map(|row| format!("{}, {} W\n", stamp(7 * row), 100 + 50 * (row % 4))));
    assert_has(&refusal(&node, log(&pauseless), &[]), "--gpu-count");
    let two_models = "name, power.draw [W]\nTesla T4, 50\nTesla P4, 60\n";
    assert_has(
        &refusal(&node, two_models, &["--log-interval", "1s"]),
        "line 3: \"Tesla P4\" has the turn of",
    );
}

#[test]
fn without_timestamps_a_header_for_each_round_gives_the_count() {
    let node = Node::with_gpus(0);
    let round = "power.draw [W]\n100.00 W\n300.00 W\n";
    let job = import(&node, round.repeat(11), &["--log-interval", "2s"]);
    assert_eq!(joules(&job), [2000.0, 6000.0]);
    assert_has(&notes(&job), "its headers show 2 taking turns");

    let holed = format!("{0}power.draw [W]\n\0\0 W\n300.00 W\n{0}", round.repeat(3));
    assert_eq!(extremes(&import(&node, holed, &["--log-interval", "2s"])), [[100.0; 2], [300.0; 2]]);
}

#[test]
fn a_guess_is_in_every_format_and_in_a_replay() {
    let node = Node::with_gpus(0);
    node.write("log.csv", log(&rows(1, &[])));
    let guess = "the log names no GPUs; all of its rows are taken to be of one";
    let report = |format| node.gpuacct(&["import", "log.csv", "--format", format]).out();
    for format in ["text", "json", "html"] {
        assert_has(&report(format), guess);
    }
    assert_has(&csv_rows(&report("csv"))[0]["log_notes"], guess);
    let series = report("prometheus");
    assert_has(series.lines().find(|line| line.starts_with("gpuacct_log_note_info{")).unwrap(), guess);
    assert_has(&text(&node.gpuacct(&["run", "--replay", "log.csv", "true"]).exits(0).stderr), guess);
    assert_eq!(notes(&import(&node, log(&rows(1, &[])), &["--gpu-count", "1"])), "");
}

#[test]
fn the_text_report_folds_away_none_of_a_logs_notes() {
    let node = Node::with_gpus(0);
    node.write("log.csv", "power.draw, pstate\n100, P0\nNo devices were found\n9999, P0\n100, P0\n\0");
    let report = node.gpuacct(&["import", "log.csv", "--log-interval", "1s"]).out();
    assert_has(&report, "the log names no GPUs");
    assert_has(&report, "impossible values left out: 1");
}
