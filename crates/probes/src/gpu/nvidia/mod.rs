//! NVIDIA's GPUs. NVML is the driver; DCGM and the XIDs in the kernel's log add to it.

pub mod dcgm;
pub mod kernel_log;
mod nvml;
mod visible;
mod xids;

use std::path::Path;

pub(super) use nvml::NvmlDriver;
use sys::dirs::entries;
pub(super) use visible::visible;
pub(super) use xids::{Xid, XidWatch};

/// The number of NVIDIA's GPUs on the PCI bus, whether or not a driver runs them.
pub(super) fn count_on_bus(sys_root: &Path) -> u32 {
    let begins = |file: &Path, start| std::fs::read_to_string(file).is_ok_and(|text| text.starts_with(start));
    let devices = entries(&sys_root.join("bus/pci/devices"));
    // Class 3 is that of display and 3D controllers.
    devices.filter(|dir| begins(&dir.join("vendor"), "0x10de") && begins(&dir.join("class"), "0x03")).count()
        as u32
}
