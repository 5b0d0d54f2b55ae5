//! Chrome's trace format: `X` slices, `C` counters, `i` instants and `M` names.
//!
//! Times are microseconds since the origin, because a double cannot hold the epoch's nanoseconds.

use std::collections::BTreeMap;
use std::io::{self, Write};

use model::instrumentation::{EventDetails, TracedEvent, TracedProcess};
use model::text::{json_line, plain};
use serde_json::{Value, json};

use super::{Device, TraceWriter, counter_name, event_name, nanoseconds, timestamp};

/// Beyond so many events at once, the last lane takes the rest and viewers may drop some.
const MAX_LANES: usize = 1024;

pub struct Chrome<W> {
    out: W,
    origin_ns: i64,
    is_first: bool,
    /// Real pids repeat from node to node, so processes and threads are numbered afresh.
    last_id: u64,
}

fn microseconds(nanoseconds: i64) -> f64 {
    nanoseconds as f64 / 1e3
}

impl<W: Write> Chrome<W> {
    pub fn begin(mut out: W, origin_ns: i64) -> io::Result<Self> {
        let about = json!({ "origin": timestamp(origin_ns) });
        write!(out, r#"{{"displayTimeUnit":"ms","otherData":{about},"traceEvents":["#)?;
        Ok(Self { out, origin_ns, is_first: true, last_id: 0 })
    }

    fn put(&mut self, event: &Value) -> io::Result<()> {
        let comma = if std::mem::take(&mut self.is_first) { "" } else { "," };
        write!(self.out, "{comma}\n{}", json_line(event))
    }

    fn time(&self, wall_ns: i64) -> f64 {
        microseconds((wall_ns - self.origin_ns).max(0))
    }

    /// Starts a process, or a thread of the given one, and returns its number.
    fn track(&mut self, process: Option<u64>, name: &str) -> io::Result<u64> {
        self.last_id += 1;
        let (id, what) = (self.last_id, if process.is_some() { "thread" } else { "process" });
        for (key, args) in
            [("name", json!({ "name": plain(name) })), ("sort_index", json!({ "sort_index": id }))]
        {
            let (name, pid) = (format!("{what}_{key}"), process.unwrap_or(id));
            self.put(&json!({
                "ph": "M", "cat": "__metadata", "name": name, "ts": 0, "pid": pid, "tid": id, "args": args
            }))?;
        }
        Ok(id)
    }

    fn slice(
        &mut self,
        ids: (u64, u64),
        (kind, name): (&str, &str),
        span_ns: (i64, i64),
        args: &Value,
    ) -> io::Result<()> {
        let (ts, dur) = (self.time(span_ns.0), microseconds(span_ns.1 - span_ns.0));
        self.put(&json!({
            "ph": "X", "cat": kind, "name": name, "ts": ts, "dur": dur, "pid": ids.0, "tid": ids.1, "args": args
        }))
    }
}

impl<W: Write> TraceWriter for Chrome<W> {
    fn device(&mut self, device: &Device) -> io::Result<()> {
        let pid = self.track(None, &device.gpu.map_or(format!("Node {}", device.node), |gpu| gpu.name()))?;
        for (metric, buckets) in &device.timelines {
            let (name, mut gaps) = (counter_name(metric), None);
            for stretch in buckets.chunk_by(|a, b| a.mean.is_none() && b.mean.is_none()) {
                let (first, last) = (&stretch[0], &stretch[stretch.len() - 1]);
                if let Some(mean) = first.mean {
                    // By way of its digits, or 0.9 would become 0.8999999761581421.
                    let args = json!({ "mean": mean.to_string().parse::<f64>().ok() });
                    let ts = self.time(first.start_ns);
                    self.put(&json!({ "ph": "C", "cat": "gpuacct", "name": name, "ts": ts, "pid": pid, "tid": pid, "args": args }))?;
                } else {
                    // A counter cannot be unknown: viewers hold its last value.
                    let tid = gaps.map_or_else(|| self.track(Some(pid), &name), Ok)?;
                    gaps = Some(tid);
                    self.slice((pid, tid), ("gap", "not read"), (first.start_ns, last.end_ns), &json!({}))?;
                }
            }
        }
        for event in device.events() {
            let (name, ts) = (event_name(event), self.time(nanoseconds(event.time)));
            let args = json!({ "count": event.count });
            self.put(&json!({ "ph": "i", "s": "p", "cat": "gpu_event", "name": name, "ts": ts, "pid": pid, "tid": pid, "args": args }))?;
        }
        Ok(())
    }

    fn process(&mut self, process: &TracedProcess, mut events: Vec<TracedEvent>) -> io::Result<()> {
        let pid = self.track(None, &process_name(process))?;
        let track_of =
            |event: &TracedEvent| (event.thread != process.pid, event.thread, !event.details.is_timer);
        events
            .sort_by_key(|event| (track_of(event), event.start_ns, std::cmp::Reverse(process.end_of(event))));
        for track in events.chunk_by(|a, b| track_of(a) == track_of(b)) {
            let thread = if track[0].thread == process.pid {
                "main".to_owned()
            } else {
                format!("thread {}", track[0].thread)
            };
            let title = if track[0].details.is_timer { thread } else { format!("{thread}, events") };
            let (mut lanes, mut tids) = (Lanes::default(), BTreeMap::new());
            for event in track {
                let span_ns = (event.start_ns, process.end_of(event));
                let lane = lanes.place(span_ns);
                let tid = match (tids.get(&lane), lane) {
                    (Some(tid), _) => *tid,
                    (None, 0) => self.track(Some(pid), &title)?,
                    (None, _) => self.track(Some(pid), &format!("{title} (overlapping, {lane})"))?,
                };
                tids.insert(lane, tid);
                self.slice(
                    (pid, tid),
                    (event.details.kind, &slice_name(&event.details)),
                    span_ns,
                    &arguments(event),
                )?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        writeln!(self.out, "\n]}}")?;
        self.out.flush()
    }
}

/// Slices of one track must nest, so an event that outlasts the one it began in moves aside.
#[derive(Default)]
struct Lanes {
    /// For each lane, the ends of its open slices, the innermost last.
    open: Vec<Vec<i64>>,
}

impl Lanes {
    /// Spans must come in order of their start, the longer first.
    fn place(&mut self, (start_ns, end_ns): (i64, i64)) -> usize {
        let fits = |ends: &mut Vec<i64>| {
            while ends.pop_if(|open_until| *open_until <= start_ns).is_some() {}
            ends.last().is_none_or(|open_until| end_ns <= *open_until)
        };
        let lane = self.open.iter_mut().position(fits).unwrap_or(self.open.len().min(MAX_LANES - 1));
        self.open.resize(self.open.len().max(lane + 1), Vec::new());
        self.open[lane].push(end_ns);
        lane
    }
}

/// `rank 5 on gpu18 (ocean 1), launch 0`
fn process_name(process: &TracedProcess) -> String {
    let who = process.rank.map_or(format!("pid {}", process.pid), |rank| format!("rank {rank}"));
    let component = match &process.component {
        Some((name, Some(rank))) => format!(" ({name} {rank})"),
        Some((name, None)) => format!(" ({name})"),
        None => String::new(),
    };
    let launch = process.launch.as_ref().map(|launch| format!(", launch {launch}")).unwrap_or_default();
    format!("{who} on {}{component}{launch}", process.node)
}

fn slice_name(details: &EventDetails) -> String {
    if details.is_timer || details.kind == "region" {
        details.field.clone()
    } else {
        format!("{} {}", details.kind, details.field).trim_end().to_owned()
    }
}

fn arguments(event: &TracedEvent) -> Value {
    let EventDetails { is_timer, field, component, grid, put_index, date, action, .. } = &*event.details;
    let texts =
        [("field", field), ("component", component), ("grid", grid), ("date", date), ("action", action)];
    let given = texts.into_iter().filter(|(_, text)| !is_timer && !text.is_empty());
    let others = [
        put_index.map(|index| ("put_index", json!(index))),
        event.end_ns.is_none().then(|| ("unfinished", json!(true))),
    ];
    given.map(|(key, text)| (key, json!(text))).chain(others.into_iter().flatten()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn the_slices_of_a_lane_nest(spans in proptest::collection::vec((0..40i64, 0..20i64), 0..30)) {
            let mut spans: Vec<_> = spans.into_iter().map(|(start, length)| (start, start + length)).collect();
            spans.sort_by_key(|(start, end)| (*start, -end));
            let mut lanes = Lanes::default();
            let placed: Vec<_> = spans.iter().map(|span| (lanes.place(*span), *span)).collect();
            for (position, (lane, outer)) in placed.iter().enumerate() {
                for (_, inner) in placed[position + 1..].iter().filter(|(other, _)| other == lane) {
                    prop_assert!(inner.1 <= outer.1 || inner.0 >= outer.1, "{outer:?} and {inner:?}");
                }
            }
        }
    }
}
