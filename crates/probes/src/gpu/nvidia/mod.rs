//! NVIDIA's GPUs: NVML, DCGM and the XIDs in the kernel's log.

pub mod dcgm;
pub mod kernel_log;
pub mod nvml;
pub mod xids;
