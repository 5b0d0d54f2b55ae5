//! The fields that `-o` knows by name.

use config::Per;
use jiff::Timestamp;
use model::{Printed, Severity, metrics};

use super::row::Row;
use super::value::{Value, scaled};
use crate::present;

/// sacct's fields, in the order in which it tries abbreviations. Those added since 22.05 come
/// last, so that `s` stays Start.
pub const SACCT_NAMES: &str = "\
    Account AdminComment AllocCPUS AllocNodes AllocTRES AssocID AveCPU AveCPUFreq AveDiskRead AveDiskWrite \
    AvePages AveRSS AveVMSize BlockID Cluster Comment Constraints ConsumedEnergy ConsumedEnergyRaw \
    Container CPUTime CPUTimeRAW DBIndex DerivedExitCode Elapsed ElapsedRaw Eligible End ExitCode Flags \
    GID Group JobID JobIDRaw JobName Layout MaxDiskRead MaxDiskReadNode MaxDiskReadTask MaxDiskWrite \
    MaxDiskWriteNode MaxDiskWriteTask MaxPages MaxPagesNode MaxPagesTask MaxRSS MaxRSSNode MaxRSSTask \
    MaxVMSize MaxVMSizeNode MaxVMSizeTask McsLabel MinCPU MinCPUNode MinCPUTask NCPUS NNodes NodeList \
    NTasks Partition Priority QOS QOSRAW Reason ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin \
    ReqCPUS ReqMem ReqNodes ReqTRES Reservation ReservationId Reserved ResvCPU ResvCPURAW Start State \
    Submit SubmitLine Suspended SystemComment SystemCPU Timelimit TimelimitRaw TotalCPU TRESUsageInAve \
    TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin TRESUsageInMinNode \
    TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax TRESUsageOutMaxNode \
    TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot UID User \
    UserCPU WCKey WCKeyID WorkDir Extra FailedNode Licenses Planned PlannedCPU PlannedCPURAW QOSREQ \
    Restarts SegmentSize SLUID StdErr StdIn StdOut";

/// What becomes of a value that is wider than its column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overflow {
    /// It is cut and ends in `+`.
    Mark,
    /// It is cut.
    Clip,
    /// It pushes the rest of the row along.
    Spill,
}
use Overflow::{Clip, Mark, Spill};

pub type Cell = fn(&Row) -> Option<Value>;

/// Name, width (negative for left-aligned), overflow and value. The first three are sacct's
/// for the fields that it has.
pub const FIELDS: &[(&str, i16, Overflow, Cell)] = &[
    ("Account", 10, Mark, |row| said(row, |it| &it.account).or(text(row.job.info.account.as_ref()))),
    ("AllocCPUS", 10, Spill, |row| cpus(row).map(Value::Number)),
    ("AllocNodes", 10, Mark, nodes),
    ("AllocTRES", 10, Mark, |row| Some(Value::Resources(words(row, |it| &it.at_start.resources)?))),
    ("Cluster", 10, Mark, |row| text(Some(&row.job.info.cluster))),
    ("Constraints", 19, Mark, |row| said(row, |it| &it.constraints)),
    ("CPUTime", 10, Spill, |row| Some(Value::Seconds(cpus(row)? * elapsed(row).floor()))),
    ("CPUTimeRAW", 10, Spill, |row| Some(Value::Number(cpus(row)? * elapsed(row).floor()))),
    ("DerivedExitCode", 15, Mark, |row| text(row.final_facts()?.worst_step_exit_code.as_ref())),
    ("Elapsed", 10, Spill, |row| Some(Value::Seconds(elapsed(row)))),
    ("ElapsedRaw", 10, Spill, |row| Some(Value::Number(elapsed(row).floor()))),
    ("Eligible", 19, Clip, |row| {
        said_time(row.accounting()?.eligible, words(row, |it| &it.at_start.eligible))
    }),
    ("End", 19, Clip, |row| Some(row.end().map_or(Value::Worded("Unknown".to_owned(), None), Value::Time))),
    ("ExitCode", 8, Mark, |row| {
        text(row.job.info.exit_code.as_ref()).or(said(row, |it| &it.exit_code).filter(|_| row.is_running()))
    }),
    ("GID", 6, Spill, |row| said_number(row, |it| &it.gid)),
    ("Group", 9, Mark, |row| said(row, |it| &it.group)),
    ("JobID", -12, Mark, |row| said(row, |it| &it.id).or(text(Some(row.job.info.display_id())))),
    ("JobIDRaw", -12, Mark, |row| text(Some(&row.job.info.job_id))),
    ("JobName", 10, Mark, |row| row.job.info.name.clone().map(Value::Name)),
    ("NCPUS", 10, Spill, |row| cpus(row).map(Value::Number)),
    ("NNodes", 8, Mark, nodes),
    ("NodeList", 15, Mark, |row| {
        let listed = || text(Some(row.job.node_names()));
        text(row.node()).or_else(|| said(row, |it| &it.at_start.node_list)).or_else(listed)
    }),
    ("Partition", 10, Mark, |row| said(row, |it| &it.partition).or(text(row.job.info.partition.as_ref()))),
    ("Priority", 10, Spill, |row| said_number(row, |it| &it.priority)),
    ("QOS", 10, Mark, |row| said(row, |it| &it.qos)),
    ("ReqCPUS", 8, Spill, |row| said_number(row, |it| &it.at_start.requested_cpus)),
    ("ReqMem", 10, Mark, |row| words(row, |it| &it.at_start.requested_memory).map(Value::Memory)),
    ("ReqNodes", 8, Mark, |row| said_number(row, |it| &it.at_start.requested_nodes)),
    ("ReqTRES", 10, Mark, |row| words(row, |it| &it.at_start.requested_resources).map(Value::Resources)),
    ("Reservation", 20, Mark, |row| said(row, |it| &it.reservation)),
    ("Restarts", 8, Spill, |row| Some(Value::Number(row.job.info.attempt.into()))),
    ("Start", 19, Clip, |row| Some(Value::Time(row.start()))),
    ("State", 10, Mark, |row| text(Some(row.state_text()))),
    ("Submit", 19, Clip, |row| said_time(row.accounting()?.submit, words(row, |it| &it.at_start.submit))),
    ("Timelimit", 10, Mark, |row| {
        Some(Value::Worded(
            words(row, |it| &it.time_limit)?,
            row.job.time_limit_seconds.map(|limit| limit as f64),
        ))
    }),
    ("TimelimitRaw", 10, Mark, |row| said_number(row, |it| &it.time_limit_minutes)),
    ("TotalCPU", 10, Mark, |row| row.figures().total(metrics::CPU_TIME).map(Value::CpuSeconds)),
    ("UID", 6, Spill, |row| {
        said_number(row, |it| &it.uid).or(row.job.info.uid.map(|uid| Value::Number(uid.into())))
    }),
    ("User", 9, Mark, |row| text(row.job.info.user.as_ref())),
    ("WCKey", 10, Mark, |row| words(row, |it| &it.workload_key).map(Value::Name)),
    ("Attempt", 7, Spill, |row| Some(Value::Number(row.job.info.attempt.into()))),
    ("Busy", 5, Mark, |row| row.figures().busy()?.mean.map(Value::Ratio)),
    ("Finding", -17, Mark, |row| finding(row, Severity::Note)),
    ("Findings", -30, Mark, |row| joined(row.findings().map(|finding| finding.code.name()))),
    ("GPUs", 5, Mark, |row| Some(Value::Gpus(row.gpus().fold(0.0, |sum, (_, gpu)| sum + gpu.record.share)))),
    ("GPU", 5, Mark, |row| joined(row.gpus().map(|(_, gpu)| gpu.identity().label()))),
    ("GPUHours", 8, Mark, gpu_hours),
    ("GPU-h", 5, Mark, gpu_hours),
    ("GPUMem", 9, Mark, |row| row.figures().max(metrics::GPU_MEMORY).map(Value::Bytes)),
    ("HostMem", 9, Mark, |row| row.figures().max(metrics::MEMORY).map(Value::Bytes)),
    ("kWh", 7, Mark, |row| row.figures().total(metrics::ENERGY).map(|joules| Value::Tenths(joules / 3.6e6))),
    ("Launch", 6, Mark, |row| Some(Value::Name(row.rank()?.identity().launch.clone()))),
    ("Model", 20, Mark, |row| joined(row.gpus().filter_map(|(_, gpu)| gpu.identity().model.clone()))),
    ("PID", 7, Spill, |row| Some(Value::Number(row.rank()?.identity().pid.into()))),
    ("Process", 15, Mark, |row| Some(Value::Name(row.rank()?.identity().process.clone()))),
    ("Ranks", 6, Spill, |row| Some(Value::Number(row.rank_count() as f64))),
    ("Rank", 5, Spill, |row| Some(Value::Number(row.rank()?.identity().rank?.into()))),
    ("SMActive", 8, Mark, |row| row.figures().mean(metrics::SM_ACTIVE).map(Value::Ratio)),
    ("Status", 8, Mark, |row| text(Some(row.job.status.name()))),
    ("UUID", 40, Mark, |row| joined(row.gpus().filter_map(|(_, gpu)| gpu.identity().uuid.clone()))),
    ("SLUID", 14, Mark, |row| text(row.job.info.sluid.as_ref())),
    ("BusyNow", 7, Mark, |row| row.now()?.busy_ratio.map(Value::Ratio)),
    ("IdleFor", 10, Spill, |row| row.now()?.idle_seconds.map(Value::Seconds)),
    ("DataAge", 10, Spill, |row| Some(Value::Seconds(row.now()?.data_age_seconds))),
    ("MaxGPUMem", 9, Mark, |row| model::fullest_memory(row.gpus().map(|(_, gpu)| gpu)).map(Value::Bytes)),
];

fn text(text: Option<impl ToString>) -> Option<Value> {
    text.map(|text| Value::Text(text.to_string()))
}

/// Each different item once.
fn joined(items: impl Iterator<Item = String>) -> Option<Value> {
    let mut seen = std::collections::HashSet::new();
    let different: Vec<String> = items.filter(|item| seen.insert(item.clone())).collect();
    (!different.is_empty()).then(|| Value::Text(different.join(",")))
}

/// Picks one of the scheduler's texts.
type PrintedField = fn(&Printed) -> &Option<String>;

/// sacct's text. An empty one is known to be empty, and so is no dash.
fn words(row: &Row, field: PrintedField) -> Option<String> {
    field(row.printed()?).clone()
}

fn said(row: &Row, field: PrintedField) -> Option<Value> {
    words(row, field).map(Value::Text)
}

fn said_number(row: &Row, field: PrintedField) -> Option<Value> {
    let text = words(row, field)?;
    let number = text.parse::<u64>().ok().map(|number| number as f64).or(scaled(&text));
    Some(Value::Worded(text, number))
}

fn said_time(time: Option<Timestamp>, words: Option<String>) -> Option<Value> {
    time.map(Value::Time).or_else(|| Some(Value::Worded(words?, None)))
}

fn nodes(row: &Row) -> Option<Value> {
    said_number(row, |it| &it.at_start.nodes).or(Some(Value::Number(row.job.info.nodes_expected.into())))
}

fn cpus(row: &Row) -> Option<f64> {
    let count = match row.per {
        Per::Job => row.accounting().and_then(|facts| facts.cpus).or(row.job.cpus()),
        Per::Node => row.job.nodes[row.position].cpus,
        Per::Gpu | Per::Rank => None,
    };
    count.map(f64::from)
}

fn elapsed(row: &Row) -> f64 {
    let slurms = row.whole().and_then(|row| row.final_facts()?.elapsed_seconds);
    slurms.map_or_else(|| row.seconds(), |seconds| seconds as f64)
}

/// Ranks may share a GPU, so none of its time is one rank's.
fn gpu_hours(row: &Row) -> Option<Value> {
    let seconds = row.gpus().fold(0.0, |sum, (_, gpu)| sum + gpu.gpu_seconds());
    (row.per != Per::Rank).then_some(Value::Tenths(seconds / 3600.0))
}

pub fn serious_finding(row: &Row) -> Option<Value> {
    finding(row, Severity::Warning)
}

/// The first finding that is at least so serious, or else the job's standing.
fn finding(row: &Row, least: Severity) -> Option<Value> {
    let job = row.job;
    let is_unmeasurable = !job.gpus.is_empty()
        && job.gpus.iter().all(|gpu| {
            gpu.identity().mig.is_some()
                && gpu.identity().vendor == model::Vendor::Nvidia
                && gpu.busy().is_none()
        });
    text(Some(match row.findings().find(|finding| finding.severity <= least) {
        Some(finding) => finding.code.name(),
        None if job.not_judged.is_none()
            && let Some(state) = present::concern(job) =>
        {
            state.to_owned()
        }
        None if job.not_judged.is_none() && job.worked_little => "fair".to_owned(),
        None if job.not_judged.is_none() => "ok".to_owned(),
        None if is_unmeasurable => "not judged (MIG)".to_owned(),
        None => "not judged".to_owned(),
    }))
}
