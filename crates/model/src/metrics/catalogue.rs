//! Every metric, in order of stored ID.

use super::{COARSE_BUCKETS, FINE_BUCKETS, Kind, Metric, MetricId, Scope, Unit};

macro_rules! catalogue {
    (@timeline) => { 0 };
    (@timeline timeline) => { FINE_BUCKETS };
    (@timeline coarse_timeline) => { COARSE_BUCKETS };
    ($($id:literal $constant:ident $name:literal $label:literal
       ($scope:ident $kind:ident $unit:ident $($timeline:ident)?) $help:literal;)*) => {
        $(pub const $constant: &Metric = &Metric {
            id: MetricId($id),
            name: $name,
            label: $label,
            help: $help,
            unit: Unit::$unit,
            kind: Kind::$kind,
            scope: Scope::$scope,
            buckets: catalogue!(@timeline $($timeline)?),
        };)*
        pub const ALL: &[&Metric] = &[$($constant),*];
    };
}

catalogue! {
    1 UTILIZATION "gpu_utilization_ratio" "GPU busy" (Gpu Gauge Permille timeline)
        "Share of the time in which at least one kernel was running.";
    2 GPU_MEMORY "gpu_memory_used_bytes" "GPU memory" (Gpu Gauge Bytes timeline)
        "GPU memory in use, without what the driver reserves.";
    3 ENERGY "gpu_energy_joules" "GPU energy" (Gpu Counter Millijoules)
        "Energy drawn by the GPU board.";
    4 POWER "gpu_power_watts" "Power" (Gpu Gauge Milliwatts timeline)
        "Power drawn by the GPU board.";
    5 TEMPERATURE "gpu_temperature_celsius" "Temperature" (Gpu Gauge Celsius coarse_timeline)
        "Temperature of the GPU die; on AMD cards, of its hottest spot.";
    6 MEMORY_TEMPERATURE "gpu_memory_temperature_celsius" "Memory temperature" (Gpu Gauge Celsius)
        "Temperature of the GPU memory.";
    7 SM_CLOCK "gpu_sm_clock_hertz" "GPU clock" (Gpu Gauge Megahertz timeline)
        "Clock of the GPU's compute units.";
    8 MEMORY_CLOCK "gpu_memory_clock_hertz" "Memory clock" (Gpu Gauge Megahertz)
        "Clock of the GPU memory.";
    9 MEMORY_BUSY "gpu_memory_busy_ratio" "Memory busy" (Gpu Gauge Permille)
        "Share of the time in which GPU memory was being read or written.";

    20 GRAPHICS_ACTIVE "gpu_graphics_active_ratio" "Graphics engine" (Gpu Window Permille timeline)
        "Share of the time in which the graphics or compute engine was active.";
    21 SM_ACTIVE "gpu_sm_active_ratio" "SM active" (Gpu Window Permille timeline)
        "Share of the streaming multiprocessors that had work.";
    22 SM_OCCUPANCY "gpu_sm_occupancy_ratio" "SM occupancy" (Gpu Window Permille)
        "Resident warps as a share of the most that fit.";
    23 FP16_ACTIVE "gpu_fp16_active_ratio" "FP16" (Gpu Window Permille)
        "Activity of the half-precision pipes, without tensor cores.";
    24 FP32_ACTIVE "gpu_fp32_active_ratio" "FP32" (Gpu Window Permille)
        "Activity of the single-precision pipes, without tensor cores.";
    25 FP64_ACTIVE "gpu_fp64_active_ratio" "FP64" (Gpu Window Permille)
        "Activity of the double-precision pipes, without tensor cores.";
    26 INTEGER_ACTIVE "gpu_integer_active_ratio" "Integer" (Gpu Window Permille)
        "Activity of the integer pipes.";
    27 TENSOR_ACTIVE "gpu_tensor_active_ratio" "Tensor" (Gpu Window Permille)
        "Activity of the tensor cores, at any precision.";
    28 HMMA_ACTIVE "gpu_hmma_active_ratio" "HMMA" (Gpu Window Permille)
        "Half-precision activity of the tensor cores.";
    29 IMMA_ACTIVE "gpu_imma_active_ratio" "IMMA" (Gpu Window Permille)
        "Integer activity of the tensor cores.";
    30 DFMA_ACTIVE "gpu_dfma_active_ratio" "DFMA" (Gpu Window Permille)
        "Double-precision activity of the tensor cores.";
    31 DRAM_ACTIVE "gpu_dram_active_ratio" "DRAM" (Gpu Window Permille)
        "Share of the GPU memory bandwidth in use.";

    40 IDLE_CLOCKS "gpu_idle_seconds" "Idle" (Gpu Counter Milliseconds)
        "Time with clocks lowered because nothing was running.";
    41 APPLICATION_CLOCKS "gpu_application_clocks_seconds" "Application clocks" (Gpu Counter Milliseconds)
        "Time with clocks held by an application-clock setting.";
    42 POWER_CAP "gpu_power_cap_seconds" "Power cap" (Gpu Counter Milliseconds timeline)
        "Time with clocks lowered to stay under the power limit.";
    43 HW_SLOWDOWN "gpu_hw_slowdown_seconds" "Hardware slowdown" (Gpu Counter Milliseconds timeline)
        "Time with clocks cut by the hardware, for heat or power.";
    44 SYNC_BOOST "gpu_sync_boost_seconds" "Sync boost" (Gpu Counter Milliseconds)
        "Time with clocks held to those of a sync-boost group.";
    45 SW_THERMAL "gpu_sw_thermal_seconds" "Software thermal" (Gpu Counter Milliseconds timeline)
        "Time with clocks lowered by the driver because of heat.";
    46 HW_THERMAL "gpu_hw_thermal_seconds" "Hardware thermal" (Gpu Counter Milliseconds timeline)
        "Time with clocks cut by the hardware because of heat.";
    47 POWER_BRAKE "gpu_power_brake_seconds" "Power brake" (Gpu Counter Milliseconds timeline)
        "Time with clocks cut on a signal from the power supply.";
    48 DISPLAY_CLOCK "gpu_display_clock_seconds" "Display clock" (Gpu Counter Milliseconds)
        "Time with clocks held by a display-clock setting.";

    60 ECC_CORRECTED "gpu_ecc_corrected_errors" "Corrected ECC" (Gpu Counter Count)
        "Memory errors that ECC corrected.";
    61 ECC_UNCORRECTED "gpu_ecc_uncorrected_errors" "Uncorrected ECC" (Gpu Counter Count)
        "Memory errors that ECC could not correct.";
    62 RETIRED_PAGES "gpu_retired_pages" "Retired pages" (Gpu Counter Count)
        "Memory pages newly retired after errors.";
    63 REMAPPED_ROWS "gpu_remapped_rows" "Remapped rows" (Gpu Counter Count)
        "Memory rows newly remapped after errors.";
    64 PCIE_REPLAYS "gpu_pcie_replays" "PCIe replays" (Gpu Counter Count timeline)
        "PCIe packets that had to be sent again.";
    65 NVLINK_ERRORS "gpu_nvlink_errors" "NVLink errors" (Gpu Counter Count timeline)
        "CRC, replay and recovery errors on all NVLinks.";
    66 XID_ERRORS "gpu_xid_errors" "XID errors" (Gpu Increment Count)
        "Errors that the driver announced with an XID code.";
    67 NVLINK_CRC_ERRORS "gpu_nvlink_crc_errors" "NVLink CRC errors" (Gpu Counter Count)
        "Packets that arrived damaged on any NVLink; from Blackwell on, also those dropped.";
    68 NVLINK_REPLAY_ERRORS "gpu_nvlink_replay_errors" "NVLink replay errors" (Gpu Counter Count)
        "Replay errors on all NVLinks, which GPUs before Blackwell count.";
    69 NVLINK_RECOVERY_ERRORS "gpu_nvlink_recovery_errors" "NVLink recoveries" (Gpu Counter Count)
        "Times that an NVLink had to be recovered, with or without success.";
    70 PCIE_TRANSMIT "gpu_pcie_transmit_bytes" "PCIe sent" (Gpu Counter Bytes)
        "Data that the GPU sent over PCIe.";
    71 PCIE_RECEIVE "gpu_pcie_receive_bytes" "PCIe received" (Gpu Counter Bytes)
        "Data that the GPU received over PCIe.";
    72 NVLINK_TRANSMIT "gpu_nvlink_transmit_bytes" "NVLink sent" (Gpu Counter Bytes)
        "Payload that the GPU sent over all NVLinks.";
    73 NVLINK_RECEIVE "gpu_nvlink_receive_bytes" "NVLink received" (Gpu Counter Bytes)
        "Payload that the GPU received over all NVLinks.";
    74 XGMI_TRANSMIT "gpu_xgmi_transmit_bytes" "XGMI written" (Gpu Counter Bytes)
        "Data that an AMD GPU wrote over all XGMI links, with the links' overhead.";
    75 XGMI_RECEIVE "gpu_xgmi_receive_bytes" "XGMI read" (Gpu Counter Bytes)
        "Data that an AMD GPU read over all XGMI links, with the links' overhead.";
    76 XGMI_ERRORS "gpu_xgmi_errors" "XGMI errors" (Gpu Counter Count)
        "Errors on an AMD GPU's XGMI links that could not be corrected.";
    77 DRIVER_ERRORS "gpu_driver_errors" "Faults and resets" (Gpu Increment Count)
        "Page faults and resets that AMD's driver announced.";

    90 FOREIGN_TIME "gpu_foreign_seconds" "Others present" (Gpu Increment Milliseconds)
        "Time in which processes from outside the job were on its GPU; absent if none was seen.";
    91 FOREIGN_UTILIZATION "gpu_foreign_utilization_ratio" "Others' busy" (Gpu Gauge Permille)
        "Utilisation by processes from outside the job, while they were there.";
    92 FOREIGN_MEMORY "gpu_foreign_memory_bytes" "Others' memory" (Gpu Gauge Bytes)
        "GPU memory of processes from outside the job, while they were there.";

    100 CPU_TIME "cpu_seconds" "CPU time" (Host Accrued Milliseconds timeline)
        "User and system CPU time, children included.";
    101 MEMORY "memory_used_bytes" "Host memory" (Host Gauge Bytes timeline)
        "Anonymous and shared host memory of a job; resident memory of a rank, with shared pages counted once.";
    102 PAGE_CACHE "memory_cache_bytes" "Page cache" (Host Gauge Bytes)
        "Cached file data, which the kernel gives up when memory is short.";
    103 OOM_KILLS "oom_kills" "Out-of-memory kills" (Host Accrued Count)
        "Processes that the kernel killed at the job's memory limit.";
    104 IO_READ "io_read_bytes" "Storage read" (Host Accrued Bytes coarse_timeline)
        "Data read from storage, without reads served from the page cache.";
    105 IO_WRITE "io_write_bytes" "Storage written" (Host Accrued Bytes coarse_timeline)
        "Data written to storage.";

    120 FABRIC_TRANSMIT "fabric_transmit_bytes" "Fabric sent" (NodeWide Increment Bytes coarse_timeline)
        "Data that the whole node sent over InfiniBand, Omni-Path or Slingshot.";
    121 FABRIC_RECEIVE "fabric_receive_bytes" "Fabric received" (NodeWide Increment Bytes coarse_timeline)
        "Data that the whole node received over InfiniBand, Omni-Path or Slingshot.";
    122 FABRIC_ERRORS "fabric_errors" "Fabric errors" (NodeWide Increment Count timeline)
        "Link errors on the node's fabric ports.";
    123 CPU_ENERGY "cpu_energy_joules" "CPU energy" (NodeWide Increment Millijoules)
        "Energy drawn by all of the node's CPU packages, from RAPL.";
    124 DRAM_ENERGY "dram_energy_joules" "DRAM energy" (NodeWide Increment Millijoules)
        "Energy drawn by all of the node's main memory, from RAPL.";
    125 NODE_ENERGY "node_energy_joules" "Node energy" (NodeWide Increment Millijoules)
        "Energy drawn by the whole node, with its GPUs, CPUs and memory, from the platform's own meter.";

    200 UTILIZATION_PEAK "gpu_utilization_peak_ratio" "Busy peak" (Gpu Input Permille)
        "Highest entry in the driver's utilisation buffer; where present, utilisation is the buffer's mean.";
    201 CLOCK_REASONS "gpu_clock_reasons_mask" "Clock reasons" (Gpu Input Count)
        "The active clock-event reasons, as NVML's bit mask.";
    202 ENERGY_SHARE "gpu_energy_share_ratio" "Energy share" (Gpu Input PartsPerMillion)
        "The job's part of the board's energy and power since the previous reading; absent when it is all.";
    203 HELD_SHARE "gpu_held_share_ratio" "Held share" (Gpu Input PartsPerMillion)
        "The part of the board that the job held; absent when it is all.";
    204 PCIE_TRANSMIT_RATE "gpu_pcie_transmit_bytes_per_second" "PCIe send rate" (Gpu Input KibPerSecond)
        "Stands in for a missing or wrapping counter of PCIe data sent.";
    205 PCIE_RECEIVE_RATE "gpu_pcie_receive_bytes_per_second" "PCIe receive rate" (Gpu Input KibPerSecond)
        "Stands in for a missing or wrapping counter of PCIe data received.";
    206 NVLINK_TRANSMIT_RATE "gpu_nvlink_transmit_bytes_per_second" "NVLink send rate" (Gpu Input KibPerSecond)
        "Stands in for a missing counter of NVLink data sent.";
    207 NVLINK_RECEIVE_RATE "gpu_nvlink_receive_bytes_per_second" "NVLink receive rate" (Gpu Input KibPerSecond)
        "Stands in for a missing counter of NVLink data received.";
    208 READING_AGE "reading_age_seconds" "Reading age" (Gpu Input Milliseconds)
        "How long before the row's time the GPU was read.";
    209 INTERRUPTED "sampling_interrupted" "Interrupted" (Host Input Count)
        "Marks the first row after a restart of the sampler.";
    210 MEMORY_PEAK "memory_peak_bytes" "Memory peak" (Host Input Bytes)
        "The kernel's peak of the largest finished process, which readings may have missed.";
    211 COUNTERS_DEFERRED "counters_deferred" "Counters deferred" (Host Input Count)
        "Marks a round that left slow counters to a later one, which has their increase.";
    212 SUSPENDED "suspended_seconds" "Job suspended" (Host Increment Milliseconds timeline)
        "Time in which the job's processes were stopped or frozen; absent if they never were.";
    213 NODE_ENERGY_ESTIMATE "node_energy_estimate_joules" "Node energy estimate" (NodeWide Input Millijoules)
        "Stands in for a missing counter of the node's energy: its metered power times the time since the previous reading.";

    220 TIME_WORKING "gpu_time_working_seconds" "Working" (Gpu Budget Milliseconds)
        "GPU time in which a kernel ran and did work.";
    221 TIME_STARVED "gpu_time_starved_seconds" "Starved" (Gpu Budget Milliseconds)
        "GPU time between kernels, in gaps too short to be a pause.";
    222 TIME_WAITING "gpu_time_waiting_seconds" "Waiting" (Gpu Budget Milliseconds)
        "GPU time in which a kernel ran, but only spun on a peer.";
    223 TIME_THROTTLED "gpu_time_throttled_seconds" "Throttled" (Gpu Budget Milliseconds)
        "GPU time that a node's fault took by lowering the clock; an estimate.";
    224 TIME_STARTUP "gpu_time_startup_seconds" "Start-up" (Gpu Budget Milliseconds)
        "GPU time before the GPU began work.";
    225 TIME_PAUSED "gpu_time_paused_seconds" "Paused" (Gpu Budget Milliseconds)
        "GPU time in rests of ten seconds or more between spells of work.";
    226 TIME_TAIL "gpu_time_tail_seconds" "Tail" (Gpu Budget Milliseconds)
        "GPU time since the GPU last worked.";
    227 TIME_UNUSED "gpu_time_unused_seconds" "Unused" (Gpu Budget Milliseconds)
        "The time of a GPU that never worked in this job.";
    228 TIME_SUSPENDED "gpu_time_suspended_seconds" "Suspended" (Gpu Budget Milliseconds)
        "GPU time in which the scheduler had stopped the job.";
    229 TIME_UNMEASURED "gpu_time_unmeasured_seconds" "Unmeasured" (Gpu Budget Milliseconds)
        "GPU time without a reading.";
}

/// In the order of [`crate::TimeClass`].
pub const TIME_CLASSES: [&Metric; 10] = [
    TIME_WORKING,
    TIME_STARVED,
    TIME_WAITING,
    TIME_THROTTLED,
    TIME_STARTUP,
    TIME_PAUSED,
    TIME_TAIL,
    TIME_UNUSED,
    TIME_SUSPENDED,
    TIME_UNMEASURED,
];

/// The job's traffic with storage, and the node's with the fabric.
pub const HOST_TRAFFIC: [&Metric; 4] = [IO_READ, IO_WRITE, FABRIC_TRANSMIT, FABRIC_RECEIVE];

pub const PER_RANK: [&Metric; 4] = [UTILIZATION, GPU_MEMORY, CPU_TIME, MEMORY];

pub const PROFILING: [&Metric; 12] = [
    GRAPHICS_ACTIVE,
    SM_ACTIVE,
    SM_OCCUPANCY,
    FP16_ACTIVE,
    FP32_ACTIVE,
    FP64_ACTIVE,
    INTEGER_ACTIVE,
    TENSOR_ACTIVE,
    HMMA_ACTIVE,
    IMMA_ACTIVE,
    DFMA_ACTIVE,
    DRAM_ACTIVE,
];

/// What only NVIDIA's cards give, besides [`PROFILING`].
pub(super) const NVIDIA_ONLY: [&Metric; 14] = [
    IDLE_CLOCKS,
    APPLICATION_CLOCKS,
    SYNC_BOOST,
    HW_THERMAL,
    POWER_BRAKE,
    DISPLAY_CLOCK,
    REMAPPED_ROWS,
    XID_ERRORS,
    NVLINK_ERRORS,
    NVLINK_CRC_ERRORS,
    NVLINK_REPLAY_ERRORS,
    NVLINK_RECOVERY_ERRORS,
    NVLINK_TRANSMIT,
    NVLINK_RECEIVE,
];
pub(super) const AMD_ONLY: [&Metric; 4] = [XGMI_TRANSMIT, XGMI_RECEIVE, XGMI_ERRORS, DRIVER_ERRORS];

/// In the order of their bits in [`CLOCK_REASONS`], lowest first.
pub const REASONS: [&Metric; 9] = [
    IDLE_CLOCKS,
    APPLICATION_CLOCKS,
    POWER_CAP,
    HW_SLOWDOWN,
    SYNC_BOOST,
    SW_THERMAL,
    HW_THERMAL,
    POWER_BRAKE,
    DISPLAY_CLOCK,
];

/// A log may hold only some of the reasons. Its masks then list those, shifted up this far.
pub const KNOWN_REASONS_SHIFT: u32 = 32;

/// Each traffic total with the rate that stands in for its counter.
pub const TRAFFIC: [(&Metric, &Metric); 4] = [
    (PCIE_TRANSMIT, PCIE_TRANSMIT_RATE),
    (PCIE_RECEIVE, PCIE_RECEIVE_RATE),
    (NVLINK_TRANSMIT, NVLINK_TRANSMIT_RATE),
    (NVLINK_RECEIVE, NVLINK_RECEIVE_RATE),
];

/// Every metric of a board's traffic.
pub fn traffic() -> impl Iterator<Item = &'static Metric> {
    TRAFFIC.into_iter().flat_map(|(total, rate)| [total, rate]).chain([XGMI_TRANSMIT, XGMI_RECEIVE])
}

pub const PCIE_BYTES: [&Metric; 2] = [PCIE_TRANSMIT, PCIE_RECEIVE];

/// Whether a GPU's PCIe byte counters have passed 32 bits. Until then they may wrap, and above
/// 430 MB/s they do so unseen between two readings.
pub fn are_pcie_counters_wide(value: impl Fn(&Metric) -> Option<i64>) -> bool {
    PCIE_BYTES.into_iter().any(|metric| value(metric) > Some(u32::MAX.into()))
}

/// The whole of a board, in the unit of [`ENERGY_SHARE`] and [`HELD_SHARE`].
pub const WHOLE_SHARE: i64 = 1_000_000;

/// The reasons that slow a working GPU down.
pub const SLOWDOWNS: [&Metric; 5] = [POWER_CAP, HW_SLOWDOWN, SW_THERMAL, HW_THERMAL, POWER_BRAKE];
