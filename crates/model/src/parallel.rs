//! Sharing the work on a job of many nodes among a few cores.

use std::thread;

/// Fewer nodes than this are done sooner than a thread starts.
const LEAST_SHARE: usize = 16;
/// A login node has many users.
const MAX_THREADS: usize = 8;

/// Maps an item for each node, and keeps their order.
pub fn map<T: Send, U: Send>(items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
    map_for(items.len(), items, work)
}

/// The same for other items, whose work grows with the number of nodes.
pub fn map_for<T: Send, U: Send>(nodes: usize, items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
    let wanted = (nodes / LEAST_SHARE).min(MAX_THREADS);
    if wanted < 2 {
        return items.into_iter().map(work).collect();
    }
    let helpers = thread::available_parallelism().map_or(1, usize::from).min(wanted) - 1;
    let queue = std::sync::Mutex::new(items.into_iter().enumerate());
    let take_turns = || {
        let next = || queue.lock().ok()?.next();
        std::iter::from_fn(next).map(|(place, item)| (place, work(item))).collect::<Vec<_>>()
    };
    let mut done = thread::scope(|scope| {
        // A user at their limit of processes gets fewer helpers, or none.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let helpers: Vec<_> = (0..helpers).filter_map(spawn).collect();
        let mut done = take_turns();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_cached_key(|(place, _)| *place);
    done.into_iter().map(|(_, result)| result).collect()
}
