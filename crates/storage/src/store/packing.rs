//! Integers in as few bits as their spread needs.
//!
//! Noisy readings compress badly, but they lie close together. So a block holds each number's distance
//! from the least, in units of their common divisor. All arithmetic wraps, so any `i64` survives.

use serde::{Deserialize, Serialize};

/// Short enough that one outlier widens few neighbours.
const BLOCK_LENGTH: usize = 60;

#[derive(Default, Serialize, Deserialize)]
pub struct Packed {
    blocks: Vec<Block>,
    #[serde(skip)]
    pending: Vec<i64>,
}

#[derive(Serialize, Deserialize)]
struct Block {
    /// If this is set, it is the first value, and the numbers are the differences between values.
    first: Option<i64>,
    count: u8,
    least: i64,
    unit: u64,
    width: u8,
    /// Lowest bit first.
    bits: Vec<u8>,
}

impl Packed {
    pub fn push(&mut self, value: i64) {
        self.pending.push(value);
        if self.pending.len() == BLOCK_LENGTH {
            self.flush();
        }
    }

    /// Packs the values that do not fill a block, without which they would not be serialised.
    pub fn flush(&mut self) {
        let Some(first) = self.pending.first() else {
            return;
        };
        let steps: Vec<i64> = self.pending.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        let (plain, stepped) = (Block::measure(None, &self.pending), Block::measure(Some(*first), &steps));
        self.blocks.push(if stepped.width < plain.width {
            stepped.fill(&steps)
        } else {
            plain.fill(&self.pending)
        });
        self.pending.clear();
    }

    pub fn values(&self) -> impl Iterator<Item = i64> {
        self.blocks.iter().flat_map(Block::values)
    }
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if a == 1 || b == 0 { a } else { common_divisor(b, a % b) }
}

impl Block {
    /// Makes an empty block with the unit and width that these numbers need.
    fn measure(first: Option<i64>, numbers: &[i64]) -> Self {
        let least = numbers.iter().copied().min().unwrap_or(0);
        let distances = numbers.iter().map(|number| number.abs_diff(least));
        let unit = distances.clone().fold(0, common_divisor).max(1);
        let width = (u64::BITS - (distances.max().unwrap_or(0) / unit).leading_zeros()) as u8;
        Self { first, count: numbers.len() as u8, least, unit, width, bits: Vec::new() }
    }

    fn fill(mut self, numbers: &[i64]) -> Self {
        self.bits.reserve_exact((numbers.len() * usize::from(self.width)).div_ceil(8));
        let (mut carry, mut carried) = (0u128, 0);
        for number in numbers {
            carry |= u128::from(number.abs_diff(self.least) / self.unit) << carried;
            carried += self.width;
            while carried >= 8 {
                self.bits.push(carry as u8);
                carry >>= 8;
                carried -= 8;
            }
        }
        self.bits.extend((carried > 0).then_some(carry as u8));
        self
    }

    fn values(&self) -> impl Iterator<Item = i64> {
        let width = self.width.min(64);
        let mut bytes = self.bits.iter();
        let mut latest = self.first;
        let (mut carry, mut carried) = (0u128, 0);
        let rest = (0..self.count).map_while(move |_| {
            while carried < width {
                carry |= u128::from(*bytes.next()?) << carried;
                carried += 8;
            }
            let units = (carry & ((1 << width) - 1)) as u64;
            carry >>= width;
            carried -= width;
            let number = self.least.wrapping_add_unsigned(units.wrapping_mul(self.unit));
            latest = latest.map(|value| value.wrapping_add(number));
            Some(latest.unwrap_or(number))
        });
        self.first.into_iter().chain(rest)
    }
}
