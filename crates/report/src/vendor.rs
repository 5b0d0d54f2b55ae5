//! What each vendor calls things, and its tools.

use model::Vendor;

pub struct Terms {
    /// A part of a board that a job can hold.
    pub slice: &'static str,
    /// The kind of code that a GPU runs, such as 9.0 or gfx942.
    pub target: &'static str,
    pub profiler: &'static str,
    /// A tool that finds a kernel's invalid accesses.
    pub checker: &'static str,
    /// The command that shows the GPUs and their processes.
    pub smi: &'static str,
    /// The variable that chooses a program's GPUs.
    pub variable: &'static str,
}

pub fn terms(vendor: Vendor) -> Terms {
    match vendor {
        Vendor::Amd => Terms {
            slice: "compute partition",
            target: "target",
            profiler: "rocprofv3",
            checker: "rocgdb",
            smi: "amd-smi",
            variable: "ROCR_VISIBLE_DEVICES",
        },
        Vendor::Nvidia | Vendor::Other => Terms {
            slice: "MIG slice",
            target: "compute capability",
            profiler: "Nsight Systems",
            checker: "compute-sanitizer",
            smi: "nvidia-smi",
            variable: "CUDA_VISIBLE_DEVICES",
        },
    }
}

/// A model without its maker's name, which tells no card from another.
pub fn short_model(model: &str) -> &str {
    ["NVIDIA ", "AMD Instinct "].iter().find_map(|maker| model.strip_prefix(maker)).unwrap_or(model)
}
