//! The largest values that a real GPU can give. Drivers mark a missing value with a number near
//! the top of its type.

pub const MAX_COUNT: i64 = 1 << 62;
pub const MAX_BYTES: i64 = 1 << 46;
pub const MAX_MILLIWATTS: i64 = 20_000_000;
pub const MAX_MEGAHERTZ: i64 = 50_000;
pub const MAX_CELSIUS: i64 = 200;

pub fn at_most(limit: i64, value: impl TryInto<i64>) -> Option<i64> {
    value.try_into().ok().filter(|value| (0..=limit).contains(value))
}

pub fn permille(percent: impl TryInto<i64>) -> Option<i64> {
    at_most(100, percent).map(|percent| percent * 10)
}
