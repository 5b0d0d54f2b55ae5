//! A small ordered map in one allocation.
//!
//! The sampler wakes with cold caches, and then a tree's nodes cost it more than its arithmetic.
//! The crates for this do not fit: `vecmap-rs` does not sort its keys, and `litemap` writes an empty
//! map as `[]`, which would change the stored checkpoints.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Stored like a `BTreeMap`. Inserting is linear, except at the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortedMap<K, V>(Vec<(K, V)>);

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + Ord, V> SortedMap<K, V> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self(Vec::with_capacity(capacity))
    }

    pub fn clone_with_room(&self, room: usize) -> Self
    where
        V: Copy,
    {
        let mut entries = Vec::with_capacity(self.0.len() + room);
        entries.extend_from_slice(&self.0);
        Self(entries)
    }

    fn position(&self, key: K) -> Result<usize, usize> {
        match self.0.last() {
            Some((last, _)) if *last == key => Ok(self.0.len() - 1),
            Some((last, _)) if *last < key => Err(self.0.len()),
            _ => self.0.binary_search_by_key(&key, |(key, _)| *key),
        }
    }

    pub fn get(&self, key: K) -> Option<&V> {
        Some(&self.0[self.position(key).ok()?].1)
    }

    pub fn or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        let position = self.position(key).unwrap_or_else(|position| {
            // These maps soon stop growing, so doubling would mostly be waste.
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(2 + self.0.len() / 4);
            }
            self.0.insert(position, (key, V::default()));
            position
        });
        &mut self.0[position].1
    }

    pub fn remove(&mut self, key: K) {
        if let Ok(position) = self.position(key) {
            self.0.remove(position);
        }
    }

    /// In ascending order of key.
    pub fn entries(&self) -> &[(K, V)] {
        &self.0
    }
}

impl<K: Serialize, V: Serialize> Serialize for SortedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>> Deserialize<'de> for SortedMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(BTreeMap::deserialize(deserializer)?.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn it_behaves_and_is_stored_as_a_tree(changes in prop::collection::vec((-9..9i8, any::<Option<u8>>()), 0..60)) {
            let (mut map, mut tree) = (SortedMap::default(), BTreeMap::new());
            for (key, value) in changes {
                prop_assert_eq!(map.get(key), tree.get(&key));
                match value {
                    Some(value) => (*map.or_default(key), _) = (value, tree.insert(key, value)),
                    None => (_, _) = (map.remove(key), tree.remove(&key)),
                }
            }
            let stored = serde_json::to_string(&map).unwrap();
            prop_assert_eq!(&stored, &serde_json::to_string(&tree).unwrap());
            prop_assert_eq!(serde_json::from_str::<SortedMap<i8, u8>>(&stored).unwrap(), map);
        }
    }
}
