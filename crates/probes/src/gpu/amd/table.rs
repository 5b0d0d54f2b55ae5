//! The binary file `gpu_metrics`, in which the firmware gives all of a card's sensors and counters.
//!
//! It is little-endian, and begins with its size (u16), format (u8) and revision (u8). No revision
//! extends another, so each has its own layout. A value of all ones is absent.

/// Each field, by the number that names it in revision 1.9.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    HotspotCelsius = 0,
    MemoryCelsius = 1,
    Watts = 3,
    BusyPercent = 4,
    MemoryBusyPercent = 5,
    /// In units of 2⁻¹⁶ J.
    Energy = 7,
    /// Counts the firmware's cycles. A residency counts those in which one limit held the clocks down.
    Ticks = 9,
    ProchotResidency = 10,
    PowerResidency = 11,
    SocketHeatResidency = 12,
    RegulatorHeatResidency = 13,
    MemoryHeatResidency = 14,
    /// Gains the busy percentage in each tick, or in each millisecond where there are no ticks.
    BusySum = 20,
    MemoryBusySum = 21,
    PcieReplays = 25,
    /// These two have a value for each link.
    XgmiReadKibibytes = 29,
    XgmiWrittenKibibytes = 30,
    /// This and the last two have a value for each die.
    Megahertz = 33,
    MemoryMegahertz = 37,
    DieBusyPercent = 40,
    DieBusySum = 43,
    /// Only in revision 1.3, so its number is one that 1.9 cannot hold.
    ThrottleBits = 1024,
}

use Field::*;

/// The revisions with a fixed layout, and the size of each.
const FIXED: [(u8, usize); 6] = [(3, 120), (4, 288), (5, 360), (6, 1664), (7, 2208), (8, 3872)];
const SELF_DESCRIBING: u8 = 9;

/// Each field with the bytes of one value, the number of values, and its offset in each of the
/// [`FIXED`] revisions. The offset is 0 where that revision lacks it.
#[rustfmt::skip]
const LAYOUTS: [(Field, usize, usize, [usize; 6]); 21] = [
    (HotspotCelsius,         2, 1, [  6,   4,   4,   4,   4,   4]),
    (MemoryCelsius,          2, 1, [  8,   6,   6,   6,   6,   6]),
    (Watts,                  2, 1, [ 22,  10,  10,  10,  10,  10]),
    (BusyPercent,            2, 1, [ 16,  12,  12,  12,  12,  12]),
    (MemoryBusyPercent,      2, 1, [ 18,  14,  14,  14,  14,  14]),
    (Energy,                 8, 1, [ 24,  24,  88,  16,  24,  24]),
    (Ticks,                  4, 1, [  0,   0,   0,  32,  40,  40]),
    (ProchotResidency,       4, 1, [  0,   0,   0,  36,  44,  44]),
    (PowerResidency,         4, 1, [  0,   0,   0,  40,  48,  48]),
    (SocketHeatResidency,    4, 1, [  0,   0,   0,  44,  52,  52]),
    (RegulatorHeatResidency, 4, 1, [  0,   0,   0,  48,  56,  56]),
    (MemoryHeatResidency,    4, 1, [  0,   0,   0,  52,  60,  60]),
    (BusySum,                4, 1, [ 80,  56, 120,  68,  76,  76]),
    (MemoryBusySum,          4, 1, [ 84,  60, 124,  72,  80,  80]),
    (PcieReplays,            8, 1, [  0,  88, 152, 104, 112, 112]),
    (XgmiReadKibibytes,      8, 8, [  0, 104, 176, 128, 136, 136]),
    (XgmiWrittenKibibytes,   8, 8, [  0, 168, 240, 192, 200, 200]),
    (Megahertz,              2, 1, [ 54,   0,   0,   0,   0,   0]),
    (Megahertz,              2, 8, [  0, 240, 312, 264, 296, 296]),
    (MemoryMegahertz,        2, 1, [ 58, 280, 352, 304, 336, 336]),
    (ThrottleBits,           8, 1, [112,   0,   0,   0,   0,   0]),
];

/// From 1.6 on there are eight entries for partitions, each with room for eight dies. For each such
/// revision: the offset of the first entry, an entry's size, and where in it the sums begin.
const PARTITIONS: [(u8, usize, usize, usize); 3] =
    [(6, 312, 168, 104), (7, 344, 232, 104), (8, 344, 440, 120)];

/// One value of a field, with the size at which it wraps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub number: u64,
    all_ones: u64,
}

impl Value {
    /// A counter's increase, across at most one wrap.
    pub fn since(self, earlier: Self) -> u64 {
        self.number.wrapping_sub(earlier.number) & self.all_ones
    }
}

/// Where the values of one field lie.
#[derive(Clone, Copy)]
struct Place {
    field: u64,
    offset: usize,
    width: usize,
    count: usize,
}

pub struct Table {
    pub revision: u8,
    bytes: Vec<u8>,
    /// In the order of their fields.
    places: Vec<Place>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TableError {
    #[error("gpu_metrics {format}.{revision} of {size} bytes is unknown to this release")]
    Unknown { format: u8, revision: u8, size: usize },
    #[error("gpu_metrics is incomplete")]
    Incomplete,
}

impl Table {
    pub fn decode(mut bytes: Vec<u8>) -> Result<Self, TableError> {
        let &[low, high, format, revision] = bytes.first_chunk().ok_or(TableError::Incomplete)?;
        let size = usize::from(u16::from_le_bytes([low, high]));
        if bytes.len() < size {
            return Err(TableError::Incomplete);
        }
        bytes.truncate(size);
        let mut places = match (format, FIXED.iter().position(|known| *known == (revision, size))) {
            (1, Some(column)) => fixed_places(revision, column),
            (1, None) if revision == SELF_DESCRIBING => {
                described_places(&bytes).ok_or(TableError::Incomplete)?
            }
            _ => return Err(TableError::Unknown { format, revision, size }),
        };
        places.sort_by_key(|place| place.field);
        Ok(Self { revision, bytes, places })
    }

    /// A field's values, without the absent ones.
    pub fn values(&self, field: Field) -> impl Iterator<Item = Value> + '_ {
        let first = self.places.partition_point(|place| place.field < field as u64);
        let places = self.places[first..].iter().take_while(move |place| place.field == field as u64);
        let cells =
            places.flat_map(|place| self.bytes[place.offset..].chunks_exact(place.width).take(place.count));
        cells
            .map(|cell| Value { number: little_endian(cell), all_ones: u64::MAX >> (64 - 8 * cell.len()) })
            .filter(|value| value.number != value.all_ones)
    }

    pub fn numbers(&self, field: Field) -> impl Iterator<Item = u64> + '_ {
        self.values(field).map(|value| value.number)
    }

    pub fn number(&self, field: Field) -> Option<u64> {
        self.numbers(field).next()
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn fixed_places(revision: u8, column: usize) -> Vec<Place> {
    let place = |field: Field, offset, width, count| Place { field: field as u64, offset, width, count };
    let present = LAYOUTS.iter().filter(|(.., offsets)| offsets[column] > 0);
    let mut places: Vec<_> = present
        .map(|(field, width, count, offsets)| place(*field, offsets[column], *width, *count))
        .collect();
    for (_, first, size, sums) in PARTITIONS.into_iter().filter(|(own, ..)| *own == revision) {
        for entry in (first..).step_by(size).take(8) {
            places.extend([place(DieBusyPercent, entry, 4, 8), place(DieBusySum, entry + sums, 8, 8)]);
        }
    }
    places
}

/// Walks through revision 1.9: a count, and then that many descriptors, each followed by its values.
/// A descriptor has the number of values in bits 0-9, the field in 10-19, and the type in 20-23.
fn described_places(bytes: &[u8]) -> Option<Vec<Place>> {
    let mut places = Vec::new();
    let mut offset = 8;
    for _ in 0..little_endian(bytes.get(4..8)?) {
        let descriptor = little_endian(bytes.get(offset..offset + 8)?);
        offset += 8;
        // The types are u8, s8, u16, s16 and so on. A negative value reads as an impossibly large one.
        let width = *[1, 2, 4, 8].get((descriptor >> 21 & 0x7) as usize)?;
        let count = (descriptor & 0x3ff) as usize;
        places.push(Place { field: descriptor >> 10 & 0x3ff, offset, width, count });
        offset += width * count;
    }
    (offset <= bytes.len()).then_some(places)
}
