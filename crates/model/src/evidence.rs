//! The figures behind each kind of finding. They are in base units, and times are Unix seconds.

use std::collections::BTreeMap;
use std::fmt;

use crate::activity::HostUse;
use crate::metrics::Metric;
use crate::{Code, Finding, Owner, Severity};

/// Declares a struct for each kind of finding, and the [`Evidence`] enum of them all.
///
/// The parentheses hold the finding's code, and its usual severity and owner. The fields before a
/// semicolon are `evidence` in the JSON, so they are never renamed. The rest serve only the wording.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident ($code:ident, $severity:ident, $owner:ident) {
        $($number:ident: $number_type:ty),* $(; $($(#[$detail_doc:meta])* $detail:ident: $type:ty,)*)?
    })*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Evidence { $($kind($kind)),* }

        impl Evidence {
            /// The numbers for programs, by name. An unknown one is left out.
            pub fn numbers(&self) -> Numbers {
                let mut numbers = Numbers::new();
                match self {
                    $(Self::$kind(own) => { $(own.$number.add_to(&mut numbers, stringify!($number));)* })*
                }
                numbers
            }
        }

        $($(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $kind { $(pub $number: $number_type,)* $($($(#[$detail_doc])* pub $detail: $type,)*)? }

        impl $kind {
            /// A finding about the whole job, with this kind's usual severity and owner.
            pub fn finding(self) -> Finding {
                Finding {
                    code: Code::$code, severity: Severity::$severity, owner: Owner::$owner,
                    evidence: Evidence::$kind(self), lost_gpu_seconds: None, meanwhile: None,
                    gpus: Vec::new(), ranks: Vec::new(), cause: None, caused_by: None, link: None,
                }
            }
        })*
    };
}

kinds! {
    GpuLost (GpuLost, Fault, Node) { lost_after_seconds: f64 }
    /// `totals` are the job's, by metric name. `errors` has a list for each of the finding's GPUs.
    HardwareErrors (HardwareErrors, Fault, Node) {
        totals: Numbers; errors: Vec<Vec<GpuError>>, fabric: Vec<FabricErrors>,
    }
    /// XIDs that either code or hardware can cause.
    UnclearErrors (HardwareErrors, Warning, Neither) {
        gpu_xid_errors: Option<f64>; errors: Vec<Vec<GpuError>>,
    }
    ApplicationErrors (ApplicationError, Fault, Job) {
        gpu_xid_errors: Option<f64>; errors: Vec<Vec<GpuError>>,
    }
    /// The figures are those of the finding's first GPU, which was throttled longest.
    Throttled (PowerCapped, Fault, Node) {
        throttled_seconds: f64, peak_celsius: Option<f64>, power_limit_watts: Option<f64>,
        lost_seconds: Option<f64>;
        reason: ThrottleReason, since: Option<f64>, clock: Option<f64>, peers_clock: Option<f64>,
        were_all_idle: bool,
        /// Where it made a GPU straggle, the number of GPUs that lost `lost_seconds` each.
        delayed_gpus: Option<usize>,
    }
    RoutineCapping (PowerCapped, Note, Neither) { capped_ratio: f64 }
    /// `node` is where the kernel counted a kill.
    OutOfMemory (OutOfMemory, Fault, Job) {
        oom_kills: Option<f64>, limit_bytes: Option<f64>; node: Option<String>,
    }
    Timeout (Timeout, Fault, Job) { limit_seconds: Option<f64>, elapsed_seconds: f64 }
    Failed (Failed, Fault, Job) { exit_code: Option<f64>, signal: Option<f64>, elapsed_seconds: f64 }
    GpuMapping (GpuMapping, Warning, Neither) { problems: f64; notes: Vec<NodeNote>, }
    /// Each figure is the highest among the finding's GPUs.
    ForeignProcesses (ForeignProcess, Warning, Neither) {
        foreign_seconds: f64, foreign_busy_ratio: Option<f64>, foreign_peak_bytes: Option<f64>
    }
    /// The numbers are of the GPUs that spun. The finding's GPUs are the odd ones, which did not.
    Stall (PossibleStall, Warning, Job) {
        stalled_seconds: f64, busy_ratio: f64, power_watts: f64, power_limit_watts: Option<f64>,
        working_watts: Option<f64>;
        since: f64, spinning_gpus: Vec<usize>, odd_busy_ratio: Option<f64>,
        /// Whether the job never got going again.
        is_hang: bool,
    }
    /// The numbers are means of the GPUs that spun. The finding's GPUs are those that they waited for.
    WaitingForPeer (WaitingForPeer, Warning, Job) {
        waiting_seconds: f64, waiting_gpus: f64, power_watts: Option<f64>, working_watts: Option<f64>;
        /// Whether the finding's GPUs rested meanwhile. If not, they worked on.
        is_resting: bool,
        rhythm: Option<Rhythm>,
    }
    /// `mpi_ratio` is the other ranks' share of their time in MPI, and `waiting_seconds` their excess.
    MpiWait (WaitingForPeer, Warning, Job) {
        mpi_ratio: f64, own_mpi_ratio: f64, waiting_seconds: f64; rank: u32, ranks: usize,
    }
    /// `crowded_gpu` is the position of a working GPU that several ranks shared.
    IdleGpus (IdleGpu, Warning, Job) {
        idle_gpus: f64, wasted_gpu_seconds: f64, busy_ratio: f64, held_bytes: Option<f64>;
        crowded_gpu: Option<usize>,
    }
    /// The ratios are means of `signal` while the others waited. `group` has the straggler too.
    Straggler (Straggler, Warning, Job) {
        lost_seconds: Option<f64>, waiting_seconds: f64, own_ratio: Option<f64>, peers_ratio: Option<f64>;
        since: f64, signal: &'static Metric, group: Vec<usize>, clocks: Option<Comparison>,
        /// False where only its clock sets it apart.
        is_busier: bool,
    }
    SlowRegion (SlowRegion, Warning, Job) {
        own_seconds: f64, median_seconds: f64; region: String, rank: u32, ranks: usize, is_mpi_timed: bool,
    }
    CpuBound (CpuBound, Warning, Job) {
        cores_used: f64, cores_allocated: f64, busy_ratio: f64;
        /// Whether it used all of its cores. If not, it had one busy thread for each GPU, or one in all.
        is_full: bool,
    }
    LowGpuUse (LowGpuUse, Warning, Job) {
        busy_ratio: f64, unused_gpu_seconds: f64, in_use_busy_ratio: f64;
        working_gpus: usize, held_gpu_seconds: f64,
    }
    /// Each phase is a mean over the GPUs that had one.
    IdlePhase (IdlePhase, Warning, Job) {
        idle_start_seconds: Option<f64>, idle_tail_seconds: Option<f64>, wasted_gpu_seconds: f64;
        /// How many GPUs had the start-up, and how many the tail.
        gpus: [usize; 2],
        /// Whether the GPUs' rests differed much in length.
        is_staggered: bool,
    }
    /// The numbers are of the GPU that paused most. `since` is the start of its longest pause.
    IdleGap (IdleGap, Warning, Job) { pauses: f64, paused_seconds: f64, longest_seconds: f64; since: f64, }
    /// The numbers are of the kind of pause that took most time. `other_pauses` were regular too.
    PeriodicPause (PeriodicPause, Warning, Job) {
        pauses: f64, pause_seconds: f64, period_seconds: f64; since: f64, other_pauses: u64,
    }
    /// `busy_ratio` is that of the slow stretch, and `before` what the job did on its hosts until then.
    Slowdown (Slowdown, Warning, Job) {
        busy_ratio: f64, usual_busy_ratio: f64, slow_seconds: f64; since: f64, before: Option<Meanwhile>,
    }
    /// The finding's GPUs are those with little to do.
    UnevenGpus (UnevenGpus, Warning, Job) { busy_ratio: f64, peers_busy_ratio: f64; peers: usize, }
    /// The numbers are of the finding's first GPU, which is the fullest.
    GpuMemoryGrowing (GpuMemoryGrowing, Warning, Job) {
        bytes_per_second: f64, first_bytes: f64, peak_bytes: f64, total_bytes: f64
    }
    GpuMemoryFull (GpuMemoryFull, Note, Job) { peak_bytes: f64, total_bytes: f64; has_failed: bool, }
    ShallowGpuUse (ShallowGpuUse, Warning, Job) { busy_ratio: f64, sm_active_ratio: f64 }
    LowCpuUse (LowCpuUse, Warning, Job) { cores_used: f64, cores_allocated: f64 }
    OversizedGpu (OversizedGpu, Note, Job) { peak_bytes: f64, total_bytes: f64, busy_ratio: f64 }
    MemoryOverrequest (MemoryOverrequest, Note, Job) { peak_bytes: f64, limit_bytes: f64 }
    TimeOverrequest (TimeOverrequest, Note, Job) { limit_seconds: f64, elapsed_seconds: f64 }
    IncompleteData (IncompleteData, Note, Neither) {
        nodes: f64, nodes_expected: f64, coverage_ratio: Option<f64>;
        has_partial_node: bool, notes: Vec<NodeNote>,
        /// The position of the GPU that was read least, if that was too little.
        least_read_gpu: Option<usize>,
    }
}

pub type Numbers = BTreeMap<&'static str, f64>;

/// A field that can go into the JSON's `evidence`.
trait Number {
    fn add_to(&self, numbers: &mut Numbers, name: &'static str);
}

impl Number for f64 {
    fn add_to(&self, numbers: &mut Numbers, name: &'static str) {
        numbers.insert(name, *self);
    }
}

impl Number for Option<f64> {
    fn add_to(&self, numbers: &mut Numbers, name: &'static str) {
        numbers.extend(self.map(|value| (name, value)));
    }
}

impl Number for Numbers {
    fn add_to(&self, numbers: &mut Numbers, _: &'static str) {
        numbers.extend(self);
    }
}

/// What the job used on its hosts in so many seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Meanwhile {
    pub seconds: f64,
    pub host: HostUse,
}

/// Rests of `seconds` each, which began every `period` seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rhythm {
    pub count: u64,
    pub seconds: f64,
    pub period: f64,
    pub since: f64,
}

/// One GPU's value, and the median of its peers' values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub own: f64,
    pub peers: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThrottleReason {
    Heat,
    /// The power brake, or a hardware slowdown.
    Brake,
    /// A power cap that its peers did not have.
    PowerLimit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GpuError {
    /// By the driver. The code is an XID.
    Announced {
        code: Option<u64>,
        meaning: String,
        count: u64,
    },
    Counted {
        metric: &'static Metric,
        count: f64,
        burst: Option<Burst>,
    },
    FlagRaised {
        meaning: String,
    },
}

/// More errors on a link than a sound one has. Both rates are errors a minute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Burst {
    pub rate: f64,
    pub tolerated_rate: f64,
}

impl fmt::Display for Burst {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "up to {:.0} a minute, where a sound link has {} at most", self.rate, self.tolerated_rate)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FabricErrors {
    pub node: String,
    pub count: f64,
}

/// A note from a node's record, which a finding quotes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeNote {
    pub node: String,
    pub message: String,
}
