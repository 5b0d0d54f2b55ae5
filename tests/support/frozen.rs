//! `tests/formats`: data as each released format version wrote it, and what it was read as then.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// A directory for each version.
pub fn versions() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    let dirs: Vec<_> = std::fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!dirs.is_empty());
    dirs
}

/// The report that was made of a job at the time.
pub fn report(version: &Path, job: u32) -> Value {
    serde_json::from_slice(&std::fs::read(version.join(format!("report-{job}.json"))).unwrap()).unwrap()
}

/// Every field of the old report must be in the new one, with its value. A later release may add
/// fields, and may judge a job differently.
#[track_caller]
pub fn assert_keeps(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(fields), _) => {
            let facts = fields.iter().filter(|(key, _)| !["findings", "not_judged"].contains(&key.as_str()));
            facts.for_each(|(key, old)| assert_keeps(old, &new[key], &format!("{place}.{key}")));
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..old.len()).for_each(|at| assert_keeps(&old[at], &new[at], &format!("{place}[{at}]")));
        }
        (Value::Number(old), Value::Number(new)) if old.is_f64() => {
            let (old, new) = (old.as_f64().unwrap(), new.as_f64().unwrap());
            assert!((old - new).abs() <= 1e-6 * old.abs(), "{place} was {old}, and is {new}");
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}
