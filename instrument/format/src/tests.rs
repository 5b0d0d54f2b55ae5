//! Tests the readers on files that are built word by word, both intact and damaged. The command-line tests
//! read what the library really writes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::layout::rank::{self as records, group, statistic, tally, thread, timer};
use crate::layout::trace::{chunk, event, text};
use crate::layout::{self, NONE, header};
use crate::rank::{Value, flags};
use crate::{Error, rank, trace};

fn word(text: &str) -> u64 {
    text.bytes().rev().fold(0, |word, byte| word << 8 | u64::from(byte))
}

fn file(magic: u64, body: &[Vec<u64>]) -> Vec<u64> {
    let mut words = [vec![0; header::WORDS], body.concat()].concat();
    let used = words.len() as u64;
    words[..=header::STEP].copy_from_slice(&[magic, layout::VERSION, used, 70, 3, 8, 3, NONE]);
    words
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A rank file whose main thread is in outer, inner, and outer again.
fn rank_file() -> Vec<u64> {
    let record = |kind, fields: &[u64]| [&[records::tag(kind, fields.len() + 1)], fields].concat();
    let double = u64::from(flags::DOUBLE);
    let body = [
        record(thread::KIND, &[70, 3, 900, 5, 100, 9, 400, 5, 900]),
        record(timer::KIND, &[5, 1, word("outer")]),
        record(timer::KIND, &[9, 4, word("inner")]),
        record(tally::KIND, &[5, 2, 0, 300, 0]),
        record(tally::KIND, &[9, 1, 0, 500, 64]),
        record(tally::KIND, &[9, 4, 50, 50, 36]),
        record(group::KIND, &[0, word("solver")]),
        record(statistic::KIND, &[0, NONE - 1, word("big")]),
        record(statistic::KIND, &[double, 0.5f64.to_bits(), word("half")]),
        record(statistic::KIND, &[double, f64::INFINITY.to_bits(), word("infinite")]),
        record(statistic::KIND, &[0, NONE, word("missing")]),
    ];
    file(records::MAGIC, &body)
}

/// A buffer with a finished put and an open get, and a copy of it with the given sequence number.
fn trace_file(copied: u64) -> Vec<u64> {
    let (put, get) = (event::tag(8, 0, 70, 2), event::tag(6, 0, 70, -1));
    let entries = vec![text::tag(9, 3), word("sst"), put, 10, 20, 9, get, 30, 0, 9];
    let head = |kind, sequence| vec![kind, 15, 15, 0, sequence];
    file(layout::trace::MAGIC, &[head(chunk::BUFFER, 1), entries.clone(), head(chunk::COPY, copied), entries])
}

#[test]
fn open_regions_add_their_time_once() {
    let file = rank::read(bytes(&rank_file()).as_slice()).unwrap();
    let figures = |timer: &rank::Timer| (timer.calls, timer.inclusive_ns, timer.exclusive_ns, timer.bytes);
    assert_eq!(
        file.timers_at(1000).iter().map(figures).collect::<Vec<_>>(),
        [(2, 900, 400, 0), (5, 650, 550, 100)]
    );
    assert_eq!(file.threads[0].tid, file.process.pid);
    assert_eq!((file.process.rank, file.process.step), (Some(3), None));
    let values: Vec<_> = file.groups[0].statistics.iter().map(|statistic| statistic.value).collect();
    assert_eq!(values, [Value::Integer(NONE - 1), Value::Double(0.5), Value::Missing, Value::Missing]);
}

#[test]
fn an_open_range_adds_its_time() {
    let record = |kind, fields: &[u64]| [&[records::tag(kind, fields.len() + 1)], fields].concat();
    let body = [
        record(timer::KIND, &[5, 2, word("train")]),
        record(records::open_event::KIND, &[9, 70, 400, word("train")]),
    ];
    let timers = rank::read(bytes(&file(records::MAGIC, &body)).as_slice()).unwrap().timers_at(1000);
    assert_eq!((timers[0].inclusive_ns, timers[0].exclusive_ns), (600, 600));
}

#[test]
fn a_writer_killed_within_a_flush_repeats_nothing() {
    let events = |copied| {
        let bytes = bytes(&trace_file(copied));
        let events = trace::read(bytes.as_slice()).unwrap().1.map(Result::unwrap);
        events.map(|event| (event.field, event.end_ns, event.put_index)).collect::<Vec<_>>()
    };
    let (put, get) = (("sst".to_owned(), Some(20), Some(2)), ("sst".to_owned(), None, None));
    assert_eq!(events(1), [put.clone(), get.clone()]);
    assert_eq!(events(0), [put.clone(), put, get]);
}

#[test]
fn a_cut_copy_leaves_the_buffer_readable() {
    let bytes = bytes(&trace_file(1));
    let events: Vec<_> = trace::read(&bytes[..bytes.len() - 9]).unwrap().1.collect();
    assert!(matches!(events[..], [Ok(_), Ok(_), Err(Error::Truncated)]), "{events:?}");
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut words = rank_file();
    words[header::VERSION] = 7;
    let error = rank::read(bytes(&words).as_slice()).unwrap_err();
    assert_eq!(error.to_string(), "it has format version 7, and this gpuacct reads up to version 1");
    assert!(matches!(rank::read(bytes(&trace_file(0)).as_slice()), Err(Error::Foreign("rank"))));
}

#[test]
fn every_truncation_of_a_rank_file_is_noticed() {
    let bytes = bytes(&rank_file());
    for length in 0..bytes.len() {
        assert!(matches!(rank::read(&bytes[..length]), Err(Error::Truncated)), "{length}");
    }
}

fn damaged(mut words: Vec<u64>, changes: &[(usize, u64)]) -> Vec<u8> {
    let length = words.len();
    for (at, word) in changes {
        words[at % length] = *word;
    }
    bytes(&words)
}

fn changes() -> impl Strategy<Value = Vec<(usize, u64)>> {
    let tag = (0..10u32, 0..30usize).prop_map(|(kind, words)| records::tag(kind, words));
    prop::collection::vec((0..1000usize, prop_oneof![any::<u64>(), 0..40u64, Just(NONE), tag]), 0..12)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_rank_file_is_refused_or_consistent(changes in changes(), now: u64) {
        if let Ok(file) = rank::read(damaged(rank_file(), &changes).as_slice()) {
            prop_assert!(file.timers_at(now).iter().all(|timer| timer.exclusive_ns <= timer.inclusive_ns));
        }
    }

    #[test]
    fn a_damaged_trace_ends_with_at_most_one_error(changes in changes(), cut in 0..400usize) {
        let bytes = damaged(trace_file(0), &changes);
        if let Ok((_, events)) = trace::read(&bytes[..bytes.len() - cut]) {
            let events: Vec<_> = events.collect();
            prop_assert!(events.len() <= 7 && events.iter().rev().skip(1).all(Result::is_ok));
            prop_assert!(events.iter().flatten().all(|event| event.end_ns.is_none_or(|end| end >= event.start_ns)));
        }
    }
}
