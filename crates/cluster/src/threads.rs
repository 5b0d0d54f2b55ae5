//! Spreading the work on many records over a few cores.

use std::sync::LazyLock;

use model::Mapper;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Fewer records are done sooner than threads start.
const MIN_RECORDS: usize = 32;
/// A login node has many users.
const MAX_THREADS: usize = 8;

/// Starts with the first large job or batch. `None` for a user who has reached their limit of processes.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    ThreadPoolBuilder::new().num_threads(cores.min(MAX_THREADS)).build().ok()
});

pub struct Threads;

impl Mapper for Threads {
    fn map<T: Send, U: Send>(&self, records: usize, items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
        match (records >= MIN_RECORDS).then(|| POOL.as_ref()).flatten() {
            Some(pool) => pool.install(|| items.into_par_iter().map(&work).collect()),
            None => items.into_iter().map(work).collect(),
        }
    }
}
