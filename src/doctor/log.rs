//! What hooks and the sampler have logged lately.

use jiff::{SignedDuration, Timestamp};
use model::metrics::human;
use sys::log;

use super::CheckContext;
use super::context::Age;
use super::finding::{ok, reaching, warning};

const RECENT: SignedDuration = SignedDuration::from_hours(24);
const MESSAGES_SHOWN: usize = 5;

/// Shows the newest messages. They are never a fault, because their cause may long be over.
pub fn check(context: &CheckContext) {
    let dir = &context.config.state_dir;
    reaching(dir.display());
    if !context.may_check("the log") {
        return;
    }
    let mend = format!("See gpuacct.log in {}, and syslog under the tag gpuacct", dir.display());
    match log::written_since(dir, Timestamp::now() - RECENT) {
        Err(error) => warning(format!("cannot read the log: {error}"), mend),
        Ok(lines) if lines.is_empty() => ok("hooks and the sampler have logged nothing in the last day"),
        Ok(lines) => {
            let mut newest: Vec<&(Timestamp, String)> = Vec::new();
            for line in lines.iter().rev() {
                if newest.len() < MESSAGES_SHOWN && newest.iter().all(|(_, shown)| *shown != line.1) {
                    newest.push(line);
                }
            }
            let shown: String =
                newest.iter().map(|(time, text)| format!("\n{} ago, {text}", Age::of(*time))).collect();
            warning(
                format!(
                    "the last day has {}; the newest:{shown}",
                    human::count(lines.len(), "logged message")
                ),
                mend,
            );
        }
    }
}
