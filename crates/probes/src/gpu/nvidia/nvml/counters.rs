//! Reads the metrics that NVML offers as fields, in one call where the driver allows it.
//!
//! A driver may refuse a field and answer it later, so no refusal is final.

use std::collections::BTreeMap;

use model::metrics::{Metric, Values};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::raw::{self, FieldKey};
use super::recipes::{self, Recipe, Source};
use super::{MAX_COUNT, at_most};

/// The fields that answered.
type Answers = BTreeMap<FieldKey, i64>;

/// One board's counters. Each metric keeps the first recipe that answers. Another recipe would count
/// from another base, and the step between the two would look like a burst of errors.
#[derive(Default)]
pub struct Counters {
    chosen: Vec<Reader>,
}

/// A recipe, and what each of its fields last answered.
struct Reader {
    recipe: Recipe,
    terms: BTreeMap<FieldKey, Term>,
}

/// One of the fields that make up a metric.
struct Term {
    /// The first value of a field that began to answer later than the others. It is left out of
    /// the metric, which would otherwise jump by all that the field had ever counted.
    base: i64,
    last: i64,
}

impl Counters {
    /// Adds the metrics to `values`. Without `with_counters`, it reads only gauges that have answered before.
    pub fn read(&mut self, device: &Device, values: &mut Values, with_counters: bool) {
        let mut untried = if with_counters { recipes::candidates(device) } else { Vec::new() };
        untried.retain(|recipe| !self.has_chosen(recipe.metric));
        let is_due = |recipe: &Recipe| with_counters || !recipe.metric.is_total();
        let chosen = self.chosen.iter().map(|reader| &reader.recipe);
        let answers = fetch(device, chosen.chain(&untried).filter(|recipe| is_due(recipe)));
        for reader in self.chosen.iter_mut().filter(|reader| is_due(&reader.recipe)) {
            values.put(reader.recipe.metric, reader.read(device, &answers));
        }
        for recipe in untried {
            if self.has_chosen(recipe.metric) {
                continue;
            }
            let mut reader = Reader { recipe, terms: BTreeMap::new() };
            if let Some(value) = reader.read(device, &answers) {
                values.set(reader.recipe.metric, value);
                self.chosen.push(reader);
            }
        }
    }

    fn has_chosen(&self, metric: &Metric) -> bool {
        self.chosen.iter().any(|reader| reader.recipe.metric == metric)
    }
}

impl Reader {
    /// Returns the metric's value, or `None` if none of its fields answered. A refused field keeps
    /// its last value, because a sum without it would look like a reset.
    fn read(&mut self, device: &Device, answers: &Answers) -> Option<i64> {
        let (keys, combine) = match &self.recipe.source {
            Source::Fields(keys, combine) => (keys, combine),
            Source::Call(call) => return at_most(MAX_COUNT, call(device)?),
        };
        keys.iter().find(|key| answers.contains_key(key))?;
        let is_first = self.terms.is_empty();
        for (key, value) in keys.iter().filter_map(|key| Some((*key, *answers.get(key)?))) {
            let base = if is_first { 0 } else { value };
            let term = self.terms.entry(key).or_insert(Term { base, last: value });
            // A field that has been reset counts from zero.
            if value < term.last {
                term.base = 0;
            }
            term.last = value;
        }
        let value = |key| self.terms.get(key).map_or(0, |term| term.last - term.base);
        combine(&keys.iter().map(value).collect::<Vec<_>>())
    }
}

/// Asks for the recipes' fields. One field, or ECC beside NVLink on a GB200, can fail the whole
/// call or every field in it. Each recipe then gets a call of its own.
fn fetch<'a>(device: &Device, recipes: impl Iterator<Item = &'a Recipe>) -> Answers {
    let groups: Vec<&[FieldKey]> = recipes
        .filter_map(|recipe| match &recipe.source {
            Source::Fields(keys, _) => Some(&keys[..]),
            Source::Call(_) => None,
        })
        .collect();
    let mut keys = groups.concat();
    keys.sort_unstable();
    keys.dedup();
    match ask(device, &keys) {
        Ok(answers) if !answers.is_empty() || groups.len() < 2 => answers,
        // Smaller calls would fare no better, and each might take as long.
        Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::GpuLost | NvmlError::Timeout) => Answers::new(),
        _ => groups.into_iter().flat_map(|keys| ask(device, keys).unwrap_or_default()).collect(),
    }
}

fn ask(device: &Device, keys: &[FieldKey]) -> Result<Answers, NvmlError> {
    if keys.is_empty() {
        return Ok(Answers::new());
    }
    let results = keys.iter().zip(raw::fields(device, keys)?);
    Ok(results.filter_map(|(key, result)| Some((*key, at_most(MAX_COUNT, result.ok()?)?))).collect())
}
