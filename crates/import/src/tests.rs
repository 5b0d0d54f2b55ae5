//! Properties of the whole reader.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

const HEADINGS: [&str; 5] =
    ["timestamp", "index", "utilization.gpu [%]", "memory.used [MiB]", "power.draw [W]"];

fn read(log: &[u8]) -> Result<Vec<Frame>, LogError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), log).unwrap();
    let mut log = SmiLog::open(file.path(), &LogOptions::default())?;
    std::iter::from_fn(|| log.next_frame().transpose()).collect()
}

/// Percent, mebibytes and centiwatts of two GPUs, a second apart.
fn readings() -> impl Strategy<Value = Vec<(u32, u32, u32)>> {
    vec((0..=100u32, 0..90_000u32, 0..100_000u32), 4..20)
}

fn table(readings: &[(u32, u32, u32)], has_units: bool) -> Vec<[String; 5]> {
    let with = |number: String, unit| if has_units { format!("{number} {unit}") } else { number };
    let rows = readings.iter().enumerate().map(|(row, (busy, memory, power))| {
        [
            format!("2026/03/14 09:00:{:02}.250", row / 2),
            (row % 2).to_string(),
            with(busy.to_string(), "%"),
            with(memory.to_string(), "MiB"),
            with(format!("{}.{:02}", power / 100, power % 100), "W"),
        ]
    });
    std::iter::once(HEADINGS.map(str::to_owned)).chain(rows).collect()
}

fn clean(readings: &[(u32, u32, u32)]) -> Vec<u8> {
    table(readings, true).iter().map(|row| row.join(", ") + "\n").collect::<String>().into()
}

/// A log that names no GPUs, though each draws 100 W more than the one before. Steps within a round
/// take up to 4 ms. `slow` are the rows before which a step takes longer, and by how much.
fn unnamed(gpus: usize, rows: usize, interval_ms: i64, slow: &[(Index, i64)]) -> Vec<String> {
    let mut time = jiff::civil::date(2026, 3, 14).at(9, 0, 0, 7_000_000);
    let line = |row: usize| {
        let usual_ms =
            if row.is_multiple_of(gpus) { interval_ms + (row * 7 % 3) as i64 } else { (row * 7 % 5) as i64 };
        let more_ms = slow.iter().filter(|(at, _)| at.index(rows) == row).map(|(_, ms)| *ms).max();
        time += jiff::SignedDuration::from_millis(usual_ms + more_ms.unwrap_or(0));
        format!("{}, {} W\n", time.strftime("%Y/%m/%d %H:%M:%S%.3f"), 100 * (row % gpus + 1))
    };
    (0..rows).map(line).collect()
}

/// How many rows each GPU has. A row with another GPU's power is a failure.
fn rows_by_gpu(lines: &[String]) -> Vec<usize> {
    let mut counts = Vec::new();
    let frames = read(format!("timestamp, power.draw [W]\n{}", lines.concat()).as_bytes()).unwrap();
    for (subject, values) in frames.into_iter().flat_map(|frame| frame.rows) {
        let Subject::Gpu(gpu) = subject else { panic!("{subject:?}") };
        assert_eq!(values.get(metrics::POWER), Some(100_000 * (i64::from(gpu) + 1)));
        counts.resize(counts.len().max(gpu as usize + 1), 0);
        counts[gpu as usize] += 1;
    }
    counts
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..testkit::seeded_cases() })]

    #[test]
    fn slow_steps_neither_hide_a_gpu_nor_lose_a_row(
        gpus in select(&[1, 2, 2, 3, 4, 8, 8, 16][..]),
        interval_ms in select(&[20, 100, 200, 1000, 5000, 60_000][..]),
        slow in vec((any::<Index>(), 20..=650i64), 0..=10),
    ) {
        let rounds = 2100 / gpus;
        prop_assert_eq!(rows_by_gpu(&unnamed(gpus, rounds * gpus, interval_ms, &slow)), vec![rounds; gpus]);
    }

    #[test]
    fn lost_rows_give_no_gpu_anothers_readings(gpus in select(&[2, 3, 8][..]), from: Index, lost in 1..20usize) {
        let mut lines = unnamed(gpus, 40 * gpus, 1000, &[]);
        let from = from.index(lines.len() - 20);
        lines.drain(from..from + lost);
        let counts = rows_by_gpu(&lines);
        prop_assert!(counts.len() == gpus && counts.iter().sum::<usize>() > lines.len() - 2 * gpus, "{counts:?}");
    }
}

proptest! {
    #![proptest_config(testkit::seeded_cases())]

    #[test]
    fn any_mix_of_ways_to_save_a_log_gives_the_same_frames(
        readings in readings(),
        order in Just(Vec::from_iter(0..5usize)).prop_shuffle(),
        delimiter in select(&[",", ", ", ";", "\t"][..]),
        ending in select(&["\n", "\r\n", "\r", "\n\n"][..]),
        start in select(&["", "\u{feff}", "Tuesday's run"][..]),
        (has_units, is_quoted, repeats_header) in any::<(bool, bool, bool)>(),
    ) {
        let mut rows = table(&readings, has_units);
        if repeats_header {
            rows.insert(3, rows[0].clone());
        }
        let cell = |text: &String| {
            let is_number = text.starts_with(|c: char| c.is_ascii_digit());
            let text = if delimiter == ";" && is_number { text.replace('.', ",") } else { text.clone() };
            if is_quoted && delimiter != ", " { format!("\"{text}\"") } else { text }
        };
        let lines = rows.iter().map(|row| Vec::from_iter(order.iter().map(|at| cell(&row[*at]))).join(delimiter) + ending);
        let log = format!("{start}{ending}{}", lines.collect::<String>());
        prop_assert_eq!(read(log.as_bytes()).unwrap(), read(&clean(&readings)).unwrap(), "{}", log);
    }

    #[test]
    fn a_log_cut_anywhere_gives_only_its_whole_rows(readings in readings(), cut: Index) {
        let (log, least) = (clean(&readings), clean(&readings[..3]).len());
        let kept = &log[..least + cut.index(log.len() - least)];
        let whole = (3..=readings.len()).rfind(|rows| clean(&readings[..*rows]).len() - 1 <= kept.len()).unwrap();
        prop_assert_eq!(read(kept).unwrap(), read(&clean(&readings[..whole])).unwrap());
    }

    #[test]
    fn zeros_anywhere_cost_only_the_lines_that_they_touch(readings in readings(), from: Index, length in 1..150usize) {
        let (mut log, least) = (clean(&readings), clean(&readings[..3]).len());
        let from = least + from.index(log.len() - least);
        let to = log.len().min(from + length);
        let lines = log.split_inclusive(|byte| *byte == b'\n').scan(0, |end, line| {
            let start = std::mem::replace(end, *end + line.len());
            Some(if *end <= from || start > to { line } else { &[] })
        });
        let untouched = Vec::from_iter(lines).concat();
        log[from..to].fill(0);
        prop_assert_eq!(read(&log).unwrap(), read(&untouched).unwrap());
    }

    #[test]
    fn damage_is_read_or_refused_and_time_never_runs_back(readings in readings(), changes in vec(any::<(Index, u8)>(), 1..6)) {
        let mut log = clean(&readings);
        for (at, byte) in changes {
            *at.get_mut(&mut log) = byte;
        }
        prop_assert!(read(&log).unwrap_or_default().is_sorted_by_key(|frame| frame.at_ms));
    }
}
