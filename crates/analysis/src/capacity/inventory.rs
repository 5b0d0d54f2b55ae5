//! Which model the scheduler's GPUs are. It knows at most a name that the site made up, so this goes by
//! what jobs found on each node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use model::sums::Sums;
use model::{InstalledGpus, names_model};

use super::Model;

/// By cluster and node: each model that a job had there, and when it was last held.
#[derive(Default)]
pub struct SeenModels(HashMap<(String, String), BTreeMap<Model, Timestamp>>);

impl SeenModels {
    pub fn add(&mut self, row: &Sums) {
        let place = (row.labels.cluster.clone(), row.labels.node.clone().unwrap_or_default());
        let last = self.0.entry(place).or_default().entry(row.labels.model.clone()).or_insert(row.end);
        *last = row.end.max(*last);
    }

    pub fn clusters(&self) -> BTreeSet<String> {
        self.0.keys().map(|(cluster, _)| cluster.clone()).collect()
    }

    /// Counts the installed boards of each model. Those whose model is not found go by the scheduler's name.
    pub fn count(&self, installed: &[(String, InstalledGpus)]) -> BTreeMap<Model, f64> {
        let mut kinds_on_node = HashMap::<_, usize>::new();
        for (cluster, gpus) in installed.iter().filter(|(_, gpus)| gpus.compute_slices.is_none()) {
            *kinds_on_node.entry((cluster, &gpus.node)).or_default() += 1;
        }
        let seen_on_node = |(cluster, gpus): &(String, InstalledGpus)| {
            let seen = self.0.get(&(cluster.clone(), gpus.node.clone()))?;
            let is_only_kind = kinds_on_node.get(&(cluster, &gpus.node)) <= Some(&1);
            let named = seen.iter().filter_map(|(model, last)| {
                let model = model.as_ref()?;
                Some((gpus.kind.as_ref().is_some_and(|kind| names_model(kind, model)), last, model))
            });
            named.filter(|(is_named, ..)| *is_named || is_only_kind).max().map(|(.., model)| model)
        };
        let found = Vec::from_iter(installed.iter().map(seen_on_node));
        // A node that no job used is like the others whose GPUs have the same name.
        let mut by_kind = HashMap::<_, BTreeSet<_>>::new();
        for ((cluster, gpus), model) in installed.iter().zip(&found) {
            by_kind.entry((cluster, &gpus.kind)).or_default().extend(*model);
        }
        let mut counts = BTreeMap::new();
        for ((cluster, gpus), model) in installed.iter().zip(found) {
            let alike = Some(&by_kind[&(cluster, &gpus.kind)])
                .filter(|models| gpus.kind.is_some() && models.len() == 1);
            let model = model.or(alike.and_then(|models| models.first().copied())).or(gpus.kind.as_ref());
            let slices_of_board =
                if model.is_some_and(|model| names_model("A30", model)) { 4.0 } else { 7.0 };
            let share = gpus.compute_slices.map_or(1.0, |slices| f64::from(slices) / slices_of_board);
            *counts.entry(model.cloned()).or_default() += share * f64::from(gpus.count);
        }
        counts
    }
}
