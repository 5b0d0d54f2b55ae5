//! Renders the table of timers for `gpuacct_print_timers`.

use std::cmp::Reverse;
use std::fmt::Write;

use gpuacct_format::rank;

use crate::recorder::Recorder;
use crate::system;

pub fn render(recorder: &Recorder) -> String {
    let Some(file) = recorder.file().and_then(|file| rank::read(file.snapshot().as_slice()).ok()) else {
        return "gpuacct: nothing is recorded outside a job; try `gpuacct run -- PROGRAM`\n".into();
    };
    let mut timers = file.timers_at(system::now());
    timers.sort_by_key(|timer| Reverse(timer.inclusive_ns));
    let process = &file.process;
    let owner = process.rank.map_or(format!("process {}", process.pid), |rank| format!("rank {rank}"));
    let component =
        process.component.as_deref().map(|name| format!("{} ", printable(name))).unwrap_or_default();
    let mut text = format!("Timers of {component}{owner}\n");
    let _ = writeln!(
        text,
        "{:>12}  {:>14}  {:>14}  {:>14}  Name",
        "Calls", "Inclusive s", "Exclusive s", "Bytes"
    );
    for timer in timers {
        let [inclusive, exclusive] = [timer.inclusive_ns, timer.exclusive_ns].map(|time| time as f64 / 1e9);
        let bytes = if timer.bytes == 0 { "-".into() } else { timer.bytes.to_string() };
        let calls = timer.calls;
        let name = printable(&timer.name);
        let _ = writeln!(text, "{calls:>12}  {inclusive:>14.6}  {exclusive:>14.6}  {bytes:>14}  {name}");
    }
    let dropped = process.dropped;
    let losses = [(dropped.names, "names"), (dropped.calls, "calls"), (dropped.threads, "threads")];
    for (count, what) in losses.into_iter().filter(|(count, _)| *count > 0) {
        let _ = writeln!(text, "There was no room for {count} {what}.");
    }
    text
}

fn printable(name: &str) -> String {
    name.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}
