//! Logs in which a crash has left zero bytes.

use super::*;

/// The header, and a row a second at 150 W.
fn log(seconds: std::ops::RangeInclusive<u32>) -> String {
    let rows = seconds.map(|second| format!("{}, 0, 150.00 W\n", stamp(1000 * second)));
    format!("timestamp, index, power.draw [W]\n{}", rows.collect::<String>())
}

#[test]
fn a_tail_of_zeros_of_any_length_is_left_out_with_a_note() {
    let node = Node::with_gpus(0);
    for partial_line in ["", "2026/03/14 09:00:21.000, 0, 15"] {
        for zeros in [1, 700, 3 << 20] {
            let job = import(&node, log(0..=20) + partial_line + &"\0".repeat(zeros), &[]);
            assert_eq!(joules(&job), [3000.0]);
            assert_eq!(
                notes(&job),
                "stretches of zero bytes, as a writer that died leaves, whose readings are lost: 1, the first on line 23\n"
            );
        }
    }
}

#[test]
fn a_hole_is_a_gap_and_what_follows_it_is_read() {
    let node = Node::with_gpus(0);
    let later = log(90..=100);
    let header_and_rows = |from: usize| later[from..].to_owned();
    let other_order = (90..=100).map(|second| format!("150.00 W, 0, {}\n", stamp(1000 * second)));
    for after in [
        header_and_rows(0),
        header_and_rows(4),
        later.replace("timestamp, index, power.draw [W]", "9:01:29.000, 0, 150.00 W"),
        format!("power.draw [W], index, timestamp\n{}", other_order.collect::<String>()),
    ] {
        let job = import(&node, format!("{}2026/03{}{after}", log(0..=10), "\0".repeat(4096)), &[]);
        assert_eq!(
            ["total", "coverage"].map(|of| figure(&job, "gpu_energy_joules", of)),
            [3000.0, 0.2],
            "{after}"
        );
        assert_has(&notes(&job), "zero bytes");
    }
    assert_eq!(joules(&import(&node, "\0".repeat(4096) + &log(0..=20), &[])), [3000.0]);
}

#[test]
fn a_header_that_is_cut_short_is_not_taken_for_a_new_one() {
    let job = import(&Node::with_gpus(0), log(0..=20) + "timestamp, index, power.dra", &[]);
    assert_eq!(
        (joules(&job), notes(&job).as_str()),
        (vec![3000.0], "line 23 of the log is cut short and was left out\n")
    );
}
