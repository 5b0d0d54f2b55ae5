use gpuacct_format::rank::Value;

use super::recording::{Waiting, quietly, statistic};
use super::with_program;

#[test]
fn a_group_is_copied_and_read_at_exit() {
    let recording = with_program("statistics");
    assert_eq!(quietly(&mut recording.command("./statistics", &["exits"])), "11");
    let file = recording.rank();
    let rows = file.groups[1].statistics.iter().map(|row| (row.name.as_str(), row.flags, row.value));
    let expected = [
        ("progress", 0x2, Value::Missing),
        ("steps", 0x7000, Value::Integer(7)),
        ("residual", 0x1, Value::Double(0.25)),
        ("huge", 0x8000, Value::Integer(u64::MAX - 1)),
        ("untold", 0, Value::Missing),
    ];
    assert_eq!((&*file.groups[1].heading, rows.collect::<Vec<_>>()), ("Memory", expected.to_vec()));
    assert_eq!(file.timers, []);
}

#[test]
fn groups_are_selected_by_heading_or_by_a_word_of_it() {
    let recording = with_program("statistics");
    for (selection, added) in [
        ("SOLVER", "10"),
        ("p2p+memory", "01"),
        ("mq|ocean solver", "10"),
        ("x.y:all", "11"),
        ("sol,none", "00"),
    ] {
        let mut command = recording.command("./statistics", &["exits"]);
        assert_eq!(quietly(command.env("GPUACCT_STATS", selection)), added, "{selection}");
    }
    assert_eq!(recording.ranks().iter().map(|file| file.groups.len()).sum::<usize>(), 5);
}

#[test]
fn closing_takes_the_last_values() {
    let recording = with_program("statistics");
    quietly(&mut recording.command("./statistics", &["closes"]));
    assert_eq!(statistic(&recording.rank(), "steps"), Value::Integer(3));
}

#[test]
fn a_killed_rank_has_the_values_of_its_last_timer_call() {
    for (refresh, expected) in [("", Value::Integer(10)), ("off", Value::Missing)] {
        let recording = with_program("statistics");
        Waiting::start(recording.command("./statistics", &["hangs"]).env("GPUACCT_STATS_REFRESH", refresh))
            .kill();
        assert_eq!(statistic(&recording.rank(), "steps"), expected);
    }
}

#[test]
fn what_is_refused_is_explained() {
    let recording = with_program("statistics");
    quietly(&mut recording.command("./statistics", &["refused"]));
    let expected = [
        "a statistics group was refused: its version is 2, not 1",
        "a statistics group was refused: its count is -4",
        "a statistics group was refused: it lacks names or a callback",
        "there are no PSM2 statistics: the program does not export psmi_stats_register",
    ];
    assert_eq!(recording.rank().problems, expected);
}

#[test]
fn a_launched_client_selects_for_itself_and_is_not_called_at_exit() {
    let recording = with_program("statistics");
    assert_eq!(
        quietly(recording.command("./statistics", &["launches"]).env("GPUACCT_STATS", "mq")),
        "1 0 mq\n"
    );
    assert_eq!(statistic(&recording.rank(), "steps"), Value::Integer(5));
}
