//! The two stored forms of a chunk of frames. Both are zstd over postcard, so the order of the
//! fields here is the format.
//!
//! A staged chunk is written every few seconds, and lists its frames' rows as they are. A
//! sealed one is kept for weeks, and has a packed column for each subject and metric.

use std::collections::BTreeMap;
use std::ops::Range;

use model::metrics::MetricId;
use model::{Frame, Subject};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::packing::Packed;
use crate::StorageError;
use crate::codec::{compress, decompress};

/// Each frame's time and rows.
type Staged = Vec<(i64, Vec<(Subject, Vec<(MetricId, i64)>)>)>;

/// A sealed chunk. It is built a frame at a time, because all of its frames at once would be most of
/// the sampler's memory.
#[derive(Default, Serialize, Deserialize)]
pub struct Sealed {
    frames: usize,
    times_ms: Packed,
    subjects: BTreeMap<Subject, Table>,
}

#[derive(Default, Serialize, Deserialize)]
struct Table {
    /// The frames in which the subject has a row, the empty ones included.
    rows: Ranges,
    columns: BTreeMap<MetricId, (Ranges, Packed)>,
}

/// Ascending positions of frames.
#[derive(Default, Serialize, Deserialize)]
struct Ranges(Vec<Range<usize>>);

impl Ranges {
    fn push(&mut self, position: usize) {
        match self.0.last_mut().filter(|last| last.end == position) {
            Some(last) => last.end += 1,
            None => self.0.push(position..position + 1),
        }
    }

    fn positions(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().flatten()
    }
}

impl Sealed {
    pub fn push(&mut self, frame: &Frame) {
        self.times_ms.push(frame.at_ms);
        for (subject, values) in &frame.rows {
            let table = self.subjects.entry(*subject).or_default();
            table.rows.push(self.frames);
            for (metric, value) in values.iter() {
                let (ranges, packed) = table.columns.entry(metric).or_default();
                ranges.push(self.frames);
                packed.push(value);
            }
        }
        self.frames += 1;
    }

    /// Returns the stored form, or `None` if there is no frame.
    pub fn encode(mut self) -> Result<Option<Vec<u8>>, StorageError> {
        self.times_ms.flush();
        let columns = self.subjects.values_mut().flat_map(|table| table.columns.values_mut());
        columns.for_each(|(_, packed)| packed.flush());
        (self.frames > 0).then(|| to_bytes(&self)).transpose()
    }
}

pub fn encode_staged(frames: &[Frame]) -> Result<Vec<u8>, StorageError> {
    let rows = |frame: &Frame| {
        frame.rows.iter().map(|(subject, values)| (*subject, values.iter().collect())).collect()
    };
    to_bytes(&frames.iter().map(|frame| (frame.at_ms, rows(frame))).collect::<Staged>())
}

pub fn decode(bytes: &[u8], is_sealed: bool) -> Result<Vec<Frame>, StorageError> {
    if is_sealed {
        return unseal(from_bytes(bytes)?)
            .ok_or(StorageError::Damaged("a column is longer than its chunk".into()));
    }
    let frames = from_bytes::<Staged>(bytes)?.into_iter().map(|(at_ms, rows)| {
        let rows = rows.into_iter().map(|(subject, values)| (subject, values.into_iter().collect()));
        Frame { at_ms, rows: rows.collect() }
    });
    Ok(frames.collect())
}

fn unseal(chunk: Sealed) -> Option<Vec<Frame>> {
    let mut frames: Vec<_> =
        chunk.times_ms.values().map(|at_ms| Frame { at_ms, ..Frame::default() }).collect();
    for (subject, table) in chunk.subjects {
        for position in table.rows.positions() {
            frames.get_mut(position)?.rows.entry(subject).or_default();
        }
        for (metric, (ranges, packed)) in table.columns {
            for (position, value) in ranges.positions().zip(packed.values()) {
                frames.get_mut(position)?.rows.get_mut(&subject)?.extend([(metric, value)]);
            }
        }
    }
    Some(frames)
}

fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>, StorageError> {
    compress(|out| {
        postcard::to_io(value, out).map(drop).map_err(|error| StorageError::Damaged(error.to_string()))
    })
}

fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StorageError> {
    postcard::from_bytes(&decompress(bytes)?).map_err(|error| StorageError::Damaged(error.to_string()))
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    fn frame() -> impl Strategy<Value = Frame> {
        let subject = prop_oneof![
            Just(Subject::Node),
            (0..3u32).prop_map(Subject::Gpu),
            (0..3u32).prop_map(Subject::Rank)
        ];
        let value = prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX), -9..9i64];
        let values = vec(((0..6u16).prop_map(MetricId), value), 0..5).prop_map(|v| v.into_iter().collect());
        (any::<i64>(), btree_map(subject, values, 0..4)).prop_map(|(at_ms, rows)| Frame { at_ms, rows })
    }

    /// Each form, and whether it is the sealed one.
    fn encoded(frames: &[Frame]) -> [(Vec<u8>, bool); 2] {
        let mut sealed = Sealed::default();
        frames.iter().for_each(|frame| sealed.push(frame));
        [(encode_staged(frames).unwrap(), false), (sealed.encode().unwrap().unwrap(), true)]
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn any_frames_come_back_unchanged(frames in vec(frame(), 1..20)) {
            for (bytes, is_sealed) in encoded(&frames) {
                prop_assert_eq!(&decode(&bytes, is_sealed).unwrap(), &frames);
            }
        }

        #[test]
        fn long_gauges_and_counters_come_back_unchanged(
            base: i64, unit in 1..5_000_000i64, width in 0..40u32, noise in vec(any::<u64>(), 1..200),
        ) {
            let mut count = base;
            let frames: Vec<Frame> = (0..).zip(noise).map(|(at_ms, noise)| {
                let step = (noise % (1 << width)) as i64 * unit;
                count = count.wrapping_add(step);
                let values = [(MetricId(1), base.wrapping_sub(step)), (MetricId(2), count)];
                Frame { at_ms, rows: [(Subject::Node, values.into_iter().collect())].into() }
            }).collect();
            prop_assert_eq!(decode(&encoded(&frames)[1].0, true).unwrap(), frames);
        }

        #[test]
        fn a_cut_or_altered_chunk_gives_no_wrong_frames(
            frames in vec(frame(), 1..20), cut in 1..9usize, place: usize, flip in 1..=255u8,
        ) {
            for (mut bytes, is_sealed) in encoded(&frames) {
                prop_assert!(decode(&bytes[..bytes.len() - cut], is_sealed).is_err());
                let place = place % bytes.len();
                bytes[place] ^= flip;
                prop_assert!(decode(&bytes, is_sealed).ok().is_none_or(|read| read == frames));
            }
        }
    }
}
