//! One troubled card in words: what to do next, and what a ticket or a warranty claim needs.

use analysis::health::{Card, Incident, ReasonCode, Verdict};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use model::Vendor;
use model::metrics::human;

const JOBS_NAMED: usize = 8;
const EVENTS_NAMED: usize = 6;
/// The XID of a GPU that no longer answers on PCIe.
const FALLEN_OFF_THE_BUS: u64 = 79;

pub struct Ticket {
    pub verdict: Verdict,
    /// `GPU 2 on gpu18`
    pub place: String,
    /// Each label that has anything to say, with its entries.
    pub topics: Vec<(&'static str, Vec<String>)>,
}

/// What to do about a card's gravest reason. A reboot clears the driver's log, so saving that comes first.
pub fn next_step(card: &Card) -> Option<&'static str> {
    let Some(reason) = card.reasons.first() else {
        return (card.verdict == Verdict::Unknown)
            .then_some("Run `gpuacct doctor` on its node, to see why nothing of the card is read.");
    };
    let is_current = reason.verdict == Verdict::Faulty;
    // A reset helps neither a card without spare rows nor one that the driver cannot reach.
    let has = |code| card.reasons.iter().any(|reason| reason.code == code);
    let is_off_the_bus = card.incidents.iter().any(|incident| incident.xid == Some(FALLEN_OFF_THE_BUS));
    let code = match reason.code {
        _ if has(ReasonCode::RemapFailed) => ReasonCode::RemapFailed,
        _ if is_off_the_bus => ReasonCode::Lost,
        code => code,
    };
    let own_tools = if card.identity.vendor == Vendor::Amd { step_for_amd(code) } else { None };
    Some(own_tools.unwrap_or(match code {
        ReasonCode::Lost => {
            "Drain the node, run nvidia-bug-report.sh, and then power-cycle it. If the card drops out again, \
             check its seating and power cables, and then claim the warranty."
        }
        ReasonCode::HardwareXid => {
            "Drain the node, run nvidia-bug-report.sh, reset the GPU, and run `dcgmi diag -r 3`. If that fails \
             or the XID returns, claim the warranty."
        }
        ReasonCode::RemapFailed => {
            "Take the card out of service, run nvidia-bug-report.sh, and claim the warranty: its memory \
             cannot be repaired any further."
        }
        ReasonCode::MemoryErrors | ReasonCode::ResetPending => {
            "Drain the node, run nvidia-bug-report.sh, and reset the GPU, so that it replaces the bad memory. \
             Then run `dcgmi diag -r 3`. If that fails or errors return, claim the warranty."
        }
        ReasonCode::LinkErrors => {
            "Drain the node, reset its GPUs, and look at `nvidia-smi nvlink -e`. If errors return, have the \
             card and its NVLink connectors reseated."
        }
        ReasonCode::CorrectedErrors => {
            "It can stay in service. Run `dcgmi diag -r 3` when the node is next free, and reseat the card \
             if the errors are a link's."
        }
        ReasonCode::Thermal if is_current => {
            "Drain the node, and check its fans, its airflow and the card's heat sink. If the card stays \
             hotter than its neighbours, claim the warranty."
        }
        ReasonCode::Thermal | ReasonCode::Hot => {
            "It can stay in service. Check the node's fans, airflow and inlet temperature."
        }
        ReasonCode::PowerBrake => {
            "Check the node's power supplies, the card's power cables and the BMC's event log."
        }
        ReasonCode::PowerLimit => {
            "Unless the lower limit is meant, set it to that of its peers with `nvidia-smi -pl`."
        }
        ReasonCode::PowerCapped => {
            "Compare `nvidia-smi -q -d POWER` with its neighbours, and run `dcgmi diag -r 3` when the node is next free."
        }
        ReasonCode::UnclearXid | ReasonCode::Resets => {
            "Run `dcgmi diag -r 3` when the node is next free. If it passes, suspect the driver or a library \
             that those jobs share."
        }
        ReasonCode::Unresponsive => {
            "Look for NVRM messages in the node's kernel log at those times, and reboot it if `nvidia-smi` hangs."
        }
    }))
}

/// The steps that name a vendor's tools, with AMD's. RVS is the ROCm Validation Suite.
fn step_for_amd(code: ReasonCode) -> Option<&'static str> {
    Some(match code {
        ReasonCode::Lost => {
            "Drain the node, save its kernel log, and then power-cycle it. If the card drops out again, check \
             its seating and power cables, and then claim the warranty."
        }
        ReasonCode::MemoryErrors => {
            "Drain the node, save its kernel log and `amd-smi bad-pages`, and reset the GPU. Then run the memory \
             tests of `rvs`. If they fail or errors return, claim the warranty."
        }
        ReasonCode::LinkErrors => {
            "Drain the node, save its kernel log, and reset its GPUs. If XGMI errors return, have the card reseated."
        }
        ReasonCode::CorrectedErrors => {
            "It can stay in service. Run `rvs` when the node is next free, and reseat the card if the errors \
             are a link's."
        }
        ReasonCode::PowerLimit => {
            "Unless the lower limit is meant, set it to that of its peers with `amd-smi set --power-cap`."
        }
        ReasonCode::PowerCapped => {
            "Compare `amd-smi metric --power` with its neighbours, and run `rvs` when the node is next free."
        }
        ReasonCode::Resets => {
            "Run `rvs` when the node is next free. If it passes, suspect the driver or a library that those jobs share."
        }
        ReasonCode::Unresponsive => {
            "Look for amdgpu messages in the node's kernel log at those times, and reboot it if `amd-smi` hangs."
        }
        _ => return None,
    })
}

/// With its zone, because a vendor will read it beside the node's logs.
fn moment(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T %Z").to_string()
}

fn event(card: &Card, incident: &Incident) -> String {
    let code = incident.xid.map(|code| format!("XID {code}, ")).unwrap_or_default();
    let repeats = if incident.count > 1 { format!(", {} times", incident.count) } else { String::new() };
    let other_driver =
        incident.driver_version.as_ref().filter(|own| Some(*own) != card.identity.driver_version.as_ref());
    let driver = other_driver.map(|version| format!(", under driver {version}")).unwrap_or_default();
    format!("{}: {code}{}{repeats}{driver}", moment(incident.time), incident.meaning)
}

/// The first event and the newest ones, unless all are wanted.
fn events(card: &Card, full: bool) -> Vec<String> {
    let mut lines = Vec::from_iter(card.incidents.iter().map(|incident| event(card, incident)));
    if !full && lines.len() > EVENTS_NAMED {
        let hidden = 1..lines.len() + 2 - EVENTS_NAMED;
        lines.splice(hidden.clone(), [format!("... {} more, which --full shows", hidden.len())]);
    }
    lines
}

fn listed(parts: &[(&str, &Option<String>)]) -> String {
    Vec::from_iter(parts.iter().filter_map(|(what, value)| Some(format!("{what}{}", value.as_ref()?))))
        .join(", ")
}

impl Ticket {
    pub fn of(card: &Card, full: bool) -> Self {
        let identity = &card.identity;
        let node = if card.node.is_empty() { String::new() } else { format!(" on {}", card.node) };
        let board = [
            ("", &identity.model),
            ("serial ", &identity.serial),
            ("PCI ", &identity.pci_address),
            ("", &identity.uuid),
        ];
        let software = [("last seen with driver ", &identity.driver_version), ("VBIOS ", &identity.vbios)];
        let when = card.troubled.map(|span| match span.from == span.to {
            true => moment(span.from),
            false => format!("between {} and {}", moment(span.from), moment(span.to)),
        });
        let jobs = Vec::from_iter(card.affected.iter().map(|job| job.job_id.clone()));
        let jobs = match jobs.len() {
            0 => String::new(),
            1 => format!("job {}", jobs[0]),
            count => {
                format!("{count} jobs: {}", human::list(jobs, if full { usize::MAX } else { JOBS_NAMED }))
            }
        };
        let peak = card.peak_temperature.map(|celsius| format!("{celsius:.0} °C"));
        let mut topics = vec![
            ("Why", card.reasons.iter().map(|reason| reason.message.clone()).collect()),
            ("Next", Vec::from_iter(next_step(card).map(str::to_owned))),
            ("Card", vec![listed(&board), listed(&software)]),
            ("When", Vec::from_iter(when)),
            ("Events", events(card, full)),
            ("Hottest", Vec::from_iter(peak)),
            ("Affected", vec![jobs]),
        ];
        topics.iter_mut().for_each(|(_, entries)| entries.retain(|entry| !entry.is_empty()));
        topics.retain(|(_, entries)| !entries.is_empty());
        Self { verdict: card.verdict, place: format!("GPU {}{node}", identity.label()), topics }
    }

    pub fn banner(&self) -> String {
        self.verdict.name().to_uppercase()
    }
}
