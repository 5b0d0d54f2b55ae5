//! One table for events and timelines alike. A cell that does not apply to a row is empty.

use std::io::{self, Write};

use model::instrumentation::{TracedEvent, TracedProcess};

use super::{Device, TraceWriter, counter_name, event_name, nanoseconds, timestamp};
use crate::csv::{line, optional, optional_text, text};

const COLUMNS: [&str; 19] = [
    "time",
    "start_seconds",
    "duration_seconds",
    "node",
    "type",
    "name",
    "gpu",
    "value",
    "launch",
    "rank",
    "pid",
    "thread",
    "component",
    "component_rank",
    "grid",
    "put_index",
    "date",
    "action",
    "unfinished",
];

pub struct Csv<W> {
    out: W,
    origin_ns: i64,
}

impl<W: Write> Csv<W> {
    pub fn begin(mut out: W, origin_ns: i64) -> io::Result<Self> {
        out.write_all(line(COLUMNS).as_bytes())?;
        Ok(Self { out, origin_ns })
    }

    /// `rest` follows the node, and may stop short.
    fn row(&mut self, (start_ns, end_ns): (i64, i64), node: &str, rest: &[String]) -> io::Result<()> {
        let seconds = |nanoseconds: i64| format!("{:.9}", nanoseconds as f64 / 1e9);
        let first = [
            format!("{:.9}", timestamp(start_ns)),
            seconds(start_ns - self.origin_ns),
            seconds(end_ns - start_ns),
            text(node),
        ];
        let cells = first.iter().chain(rest).map(String::as_str).chain(std::iter::repeat(""));
        self.out.write_all(line(cells.take(COLUMNS.len())).as_bytes())
    }
}

impl<W: Write> TraceWriter for Csv<W> {
    fn device(&mut self, device: &Device) -> io::Result<()> {
        let gpu = optional(device.gpu.map(|gpu| gpu.identity().label()));
        for (metric, buckets) in &device.timelines {
            for bucket in buckets {
                let rest = ["counter".to_owned(), counter_name(metric), gpu.clone(), optional(bucket.mean)];
                self.row((bucket.start_ns, bucket.end_ns), device.node, &rest)?;
            }
        }
        for event in device.events() {
            let rest =
                ["gpu_event".to_owned(), text(&event_name(event)), gpu.clone(), event.count.to_string()];
            self.row((nanoseconds(event.time), nanoseconds(event.time)), device.node, &rest)?;
        }
        Ok(())
    }

    fn process(&mut self, process: &TracedProcess, mut events: Vec<TracedEvent>) -> io::Result<()> {
        events.sort_by_key(|event| event.start_ns);
        let (own_component, component_rank) = process.component.clone().unwrap_or_default();
        for event in &events {
            let details = &event.details;
            let rest = [
                details.kind.to_owned(),
                text(&details.field),
                String::new(),
                String::new(),
                optional_text(&process.launch),
                optional(process.rank),
                process.pid.to_string(),
                event.thread.to_string(),
                text(if details.component.is_empty() { &own_component } else { &details.component }),
                optional(component_rank),
                text(&details.grid),
                optional(details.put_index),
                text(&details.date),
                text(&details.action),
                event.end_ns.is_none().to_string(),
            ];
            self.row((event.start_ns, process.end_of(event)), &process.node, &rest)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
