//! What the driver's XID codes mean, and whom they point at, after NVIDIA's XID catalogue.
//!
//! Reports judge the codes in stored records again, so this table is not with NVIDIA's driver.

use std::ops::RangeInclusive;

use crate::gpu::Cause::{self, Application, Hardware, Unclear};

/// NVLink 5's errors are fatal or not by a subcode, which only the kernel's log gives.
const JUDGED_BY_SUBCODE: RangeInclusive<u64> = 144..=150;

/// Returns the meaning and the cause of an XID. One that needs no action has no cause.
/// `is_fatal` is what its line in the kernel's log says, if anything.
pub fn explain_xid(code: u64, is_fatal: Option<bool>) -> (&'static str, Option<Cause>) {
    match is_fatal.filter(|_| JUDGED_BY_SUBCODE.contains(&code)) {
        Some(true) => ("a fatal NVLink error", Some(Hardware)),
        Some(false) => ("an NVLink error that was not fatal", None),
        None => look_up(code).unwrap_or(("see NVIDIA's XID catalogue", Some(Unclear))),
    }
}

/// The cause of a recorded XID. Older releases recorded other causes for some codes, so the
/// recorded one stands only where the code alone does not tell.
pub fn current_cause(code: u64, recorded: Option<Cause>) -> Option<Cause> {
    look_up(code).filter(|_| !JUDGED_BY_SUBCODE.contains(&code)).map_or(recorded, |(_, cause)| cause)
}

fn look_up(code: u64) -> Option<(&'static str, Option<Cause>)> {
    let blaming = |meaning: Option<&'static str>, cause| Some((meaning?, Some(cause)));
    blaming(application_fault(code), Application)
        .or(blaming(hardware_fault(code), Hardware))
        .or(blaming(unclear_fault(code), Unclear))
        .or(harmless(code).map(|meaning| (meaning, None)))
}

fn application_fault(code: u64) -> Option<&'static str> {
    Some(match code {
        11 | 25 | 32 | 80 => "the GPU was sent an invalid or damaged command stream",
        13 => "a kernel raised an exception, such as an out-of-range access",
        31 => "a kernel touched an invalid GPU address",
        43 => "the driver stopped a process after its own fault",
        69 => "the graphics engine was given an invalid command",
        137 => "an invalid access to another GPU's memory",
        _ => return None,
    })
}

fn hardware_fault(code: u64) -> Option<&'static str> {
    Some(match code {
        46 | 158 => "the GPU timed out and needs a reset",
        48 => "an uncorrectable double-bit memory error",
        54 => "the board's auxiliary power is not connected",
        61 | 62 | 169 => "an internal microcontroller stopped",
        64 => "a faulty memory page or row could not be replaced",
        74 => "an NVLink error",
        79 => "the GPU fell off the bus",
        94 => "an uncorrectable memory error that stopped one process",
        95 => "an uncorrectable memory error that affects every process",
        110 => "a security fault in the GPU",
        119 | 120 => "the GPU's system processor failed or timed out",
        136 => "an NVLink failed to train",
        140 => "a memory error that the driver could not recover from",
        143 => "the GPU failed to initialise",
        155 => "an NVLink went down, and the GPU needs a reset",
        156 => "a faulty part of the GPU was retired, which needs a reset",
        167 => "a fatal timeout on PCIe",
        171 => "an uncorrectable error in the GPU's DRAM",
        172 => "an uncorrectable error in the GPU's SRAM",
        173 => "a fatal error in the GPU",
        _ => return None,
    })
}

fn unclear_fault(code: u64) -> Option<&'static str> {
    Some(match code {
        8 => "the GPU stopped processing work",
        39..=41 | 70..=72 | 75..=77 | 85 | 126..=135 => "a copy engine raised an exception",
        45 => "the driver cleaned up after a killed process or an earlier error",
        68 | 83 | 84 | 88 | 89 | 96..=98 => "the video decoder raised an exception",
        109 => "a context switch timed out",
        144..=150 => "an NVLink error; the kernel's log says whether it was fatal",
        154 => "the driver asks for a recovery action after another error",
        _ => return None,
    })
}

/// The catalogue says to ignore these. What they lead to has an XID or a counter of its own.
fn harmless(code: u64) -> Option<&'static str> {
    Some(match code {
        37 | 38 => "an error in the driver's firmware",
        44 => "a fault during a context switch",
        63 => "a memory page or row was marked for replacement",
        66 | 67 => "an invalid access by the driver",
        92 => "a high rate of corrected memory errors",
        93 => "the board's InfoROM has passed its wear limit",
        106 | 107 => "a test message",
        121 => "a corrected error on the link to the CPU",
        141 => "an error on CUDA's fast path",
        152 | 153 => "an error in the deep-learning accelerator",
        157 | 161 => "a faulty part of the GPU could not be retired",
        160 => "a memory channel was marked for repair",
        162..=165 => "a change in the state of power smoothing",
        _ => return None,
    })
}
