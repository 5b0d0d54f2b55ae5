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

proptest! {
    #![proptest_config(crate::seeded_cases())]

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
    fn damage_is_read_or_refused_and_time_never_runs_back(readings in readings(), changes in vec(any::<(Index, u8)>(), 1..6)) {
        let mut log = clean(&readings);
        for (at, byte) in changes {
            *at.get_mut(&mut log) = byte;
        }
        prop_assert!(read(&log).unwrap_or_default().is_sorted_by_key(|frame| frame.at_ms));
    }
}
