//! Lets a caller run the work on a large job in parallel, while this crate starts no threads.

pub trait Mapper {
    /// Applies `work` to each item, and keeps their order. `nodes` is the size of the job, with
    /// which the work grows.
    fn map<T: Send, U: Send>(&self, nodes: usize, items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U>;
}

/// Does all the work in the calling thread.
pub struct Sequential;

impl Mapper for Sequential {
    fn map<T: Send, U: Send>(&self, _: usize, items: Vec<T>, work: impl Fn(T) -> U + Sync) -> Vec<U> {
        items.into_iter().map(work).collect()
    }
}
