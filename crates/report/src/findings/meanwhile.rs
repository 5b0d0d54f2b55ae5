//! Words for what a job did on its hosts while its GPUs lost time.

use model::evidence::Meanwhile;
use model::metrics::human::{bytes, list};

/// Traffic under this many bytes a second is only logging, and is not mentioned.
const NOTABLE_RATE: f64 = (1 << 20) as f64;
/// With fewer cores than this in use, the job was asleep.
const ASLEEP_CORES: f64 = 0.1;

/// What the job was most likely doing.
#[derive(Clone, Copy, PartialEq)]
pub enum Doing {
    Writing,
    Reading,
    Computing,
    Nothing,
}

pub fn cores(meanwhile: &Meanwhile) -> f64 {
    meanwhile.host.cpu_seconds / meanwhile.seconds
}

pub fn doing(meanwhile: &Meanwhile) -> Doing {
    let Meanwhile { seconds, host } = meanwhile;
    if host.written_bytes.max(host.read_bytes) >= NOTABLE_RATE * seconds {
        if host.written_bytes > host.read_bytes { Doing::Writing } else { Doing::Reading }
    } else if cores(meanwhile) >= ASLEEP_CORES {
        Doing::Computing
    } else {
        Doing::Nothing
    }
}

/// ` Meanwhile the job wrote 41 GiB and kept 1.0 cores busy.` The amounts are for one of `times` occasions.
pub fn sentence(meanwhile: &Meanwhile, times: u64) -> String {
    let Meanwhile { seconds, host } = meanwhile;
    let amount = |total: f64| (total >= NOTABLE_RATE * seconds).then(|| bytes(total / times as f64));
    let cpu = match cores(meanwhile) {
        ..ASLEEP_CORES => "used almost no CPU".to_owned(),
        0.9..1.15 => "kept one core busy".to_owned(),
        cores => format!("kept {cores:.1} cores busy"),
    };
    let written = amount(host.written_bytes).map(|bytes| format!("wrote {bytes}"));
    let read = amount(host.read_bytes).map(|bytes| format!("read {bytes}"));
    let deeds = list(written.into_iter().chain(read).chain([cpu]).collect(), 3);
    let fabric = amount(host.fabric_bytes).map(|bytes| format!(", and {bytes} crossed the fabric"));
    format!(
        " {} the job {deeds}{}.",
        if times > 1 { "Each time" } else { "Meanwhile" },
        fabric.unwrap_or_default()
    )
}
