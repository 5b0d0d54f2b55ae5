//! Traced events. They never enter a record. Times are nanoseconds since the epoch.

use std::rc::Rc;

pub fn nanoseconds(time: jiff::Timestamp) -> i64 {
    time.as_nanosecond().clamp(0, i64::MAX.into()) as i64
}

/// Texts that the program did not give are empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EventDetails {
    pub kind: &'static str,
    /// Whether it is a timer's call. Those of one thread nest, where other events may overlap.
    pub is_timer: bool,
    /// The field, or a region's name.
    pub field: String,
    pub component: String,
    pub grid: String,
    pub put_index: Option<u32>,
    /// The model's date.
    pub date: String,
    pub action: String,
}

pub struct TracedEvent {
    pub details: Rc<EventDetails>,
    pub thread: u32,
    pub start_ns: i64,
    /// `None` if it never stopped.
    pub end_ns: Option<i64>,
}

pub struct TracedProcess {
    pub node: String,
    pub launch: Option<String>,
    pub rank: Option<u32>,
    pub pid: u32,
    /// Its component, and its rank within that.
    pub component: Option<(String, Option<u32>)>,
    /// How far an event that never stopped reaches.
    pub end_ns: i64,
}

impl TracedProcess {
    pub fn end_of(&self, event: &TracedEvent) -> i64 {
        event.end_ns.unwrap_or(self.end_ns).max(event.start_ns)
    }
}
