//! Whether the driver answers, and what each GPU can be asked.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use config::GpuConfig;
use model::Vendor;
use model::metrics::{self, Metric, human};
use node::RuntimeDir;
use probes::gpu::nvidia::dcgm;
use probes::gpu::nvidia::kernel_log::KernelLog;
use probes::gpu::{self, Depth, GpuError, Inventory, Reading, Session};
use report::vendor::terms;

use super::finding::{fault, note, ok, reaching, warning};
use super::{CheckContext, gres, isolation};

const RESET: &str = "See `dmesg`; drain the node, and reset the GPU or reboot";
const PERSIST: &str =
    "Turn persistence mode on: `systemctl enable --now nvidia-persistenced`, or `nvidia-smi -pm 1`";

pub fn check(context: &CheckContext) {
    let settings = &context.config.gpu;
    let timeout = context.limits.timeout;
    if RuntimeDir::new(&context.config.runtime_dir).is_driver_released() {
        return warning(
            "the driver is released, so GPUs are neither read nor checked",
            "Run `gpuacct driver resume`",
        );
    }
    isolation::wait_for_stuck_checks(&context.config.host.proc_root);
    reaching("the driver");
    let mut session = Session::new(gpu::opener(&context.config));
    let began = Instant::now();
    let version = match session.open_within(timeout * 3 / 4, timeout / 8, true) {
        Ok(system) => system.driver_version.clone(),
        Err(error) => return explain_failure(context, &error),
    };
    // A driver may leave the start of each GPU to the first call about it.
    while session.is_starting() && began.elapsed() < timeout * 3 / 4 {
        std::thread::sleep(Duration::from_millis(50));
        let _ = session.open(timeout / 8, false);
    }
    let start_time = began.elapsed();
    let readings = session.read(timeout / 8, |_| Depth::Metrics);
    let boards = session.boards();
    let version = version.as_deref().unwrap_or("of unknown version");
    ok(format!("driver {version} has {}", human::count(boards.len(), "GPU")));
    let mut by_capabilities: BTreeMap<Capabilities, Vec<String>> = BTreeMap::new();
    for (index, (board, reading)) in boards.iter().zip(readings).enumerate() {
        match (board, reading.map(|board| board.reading).filter(|reading| reading.silent_ms.is_none())) {
            (Ok(inventory), Some(reading)) if !reading.lost => {
                reading.remark.as_ref().inspect(|remark| note(format!("GPU {index}: {remark}")));
                by_capabilities
                    .entry(Capabilities::of(inventory, &reading))
                    .or_default()
                    .push(index.to_string());
            }
            (Err(GpuError::Forbidden), _) if !context.is_admin() => {
                note(format!("GPU {index} is not yours to check"))
            }
            (Err(GpuError::Unresponsive), _) | (Ok(_), None) if session.is_starting() => {
                slow_start(format!("GPU {index}: {}", GpuError::Unresponsive))
            }
            (Err(error @ GpuError::NoDriver(_)), _) => fault(format!("GPU {index}: {error}"), mend_nvml()),
            (Err(error), _) => fault(format!("GPU {index}: {error}"), RESET),
            (Ok(_), Some(_)) => fault(format!("GPU {index}: {}", GpuError::Lost), RESET),
            (Ok(_), None) => fault(format!("GPU {index}: {}", GpuError::Unresponsive), RESET),
        }
    }
    by_capabilities
        .iter()
        .for_each(|(capabilities, indices)| capabilities.describe(&indices.join(","), settings.dcgm));
    check_persistence(boards, start_time);
    if boards.iter().any(|board| !board.as_ref().is_ok_and(|own| own.board.vendor == Vendor::Amd)) {
        check_kernel_log(context);
    }
    gres::check(context, boards);
    reaching("the driver");
    session.close(timeout / 16);
    if settings.dcgm && by_capabilities.keys().any(|capabilities| capabilities.needs_profiler) {
        reaching(format!("DCGM at {}", settings.dcgm_address));
        match dcgm::check_connection(settings.dcgm_library.as_deref(), &settings.dcgm_address) {
            Ok(()) => ok(format!("DCGM answers at {}", settings.dcgm_address)),
            Err(why) => warning(
                format!("jobs get no profiling metrics: {why}"),
                "Start nv-hostengine, or set `gpu.dcgm = false`",
            ),
        }
    }
}

/// Reports a silence that may be a slow start. The driver cannot yet say whether it has persistence mode.
fn slow_start(silence: impl Display) {
    fault(
        format!(
            "{silence}, and may still be starting: without persistence mode, that takes seconds for each GPU"
        ),
        format!("{PERSIST}. If it is on, and a longer --timeout does not help, see `dmesg`"),
    );
}

fn check_persistence(boards: &[Result<Inventory, GpuError>], start_time: Duration) {
    let lacking = boards.iter().flatten().filter(|board| board.is_persistent == Some(false));
    let labels: Vec<String> = lacking.map(|inventory| inventory.board.label()).collect();
    if !labels.is_empty() {
        let message = format!(
            "persistence mode is off for GPU {}. The driver took {:.1} s to start, and a job that begins meanwhile is not read until then",
            labels.join(","),
            start_time.as_secs_f64()
        );
        warning(message, PERSIST);
    }
}

fn check_kernel_log(context: &CheckContext) {
    let path = &context.config.gpu.kernel_log;
    if context.may_check("the kernel's log") {
        reaching(path.display());
        match KernelLog::open(path) {
            Ok(_) => ok(format!("XIDs are also read from {}", path.display())),
            Err(error) => note(format!(
                "XIDs 79, 119 and 120 go unseen, because `gpu.kernel_log` cannot be read: {}: {error}",
                path.display()
            )),
        }
    }
}

fn mend_nvml() -> String {
    format!(
        "Get `nvidia-smi` to work. If it does, set `gpu.nvml_library` to the full path of its {}",
        GpuConfig::default().nvml_library.display()
    )
}

fn explain_failure(context: &CheckContext, error: &GpuError) {
    let library = &context.config.gpu.nvml_library;
    let mend = format!("{}. For AMD's cards, load the `amdgpu` module", mend_nvml());
    match (error, context.expected_gpus()) {
        (GpuError::Unresponsive, _) => slow_start(error),
        (GpuError::Forbidden, _) if !context.is_admin() => note("the GPUs are not yours to check"),
        (_, Some(count @ 1..)) => fault(
            format!("{error}, though slurm.conf gives this node {}", human::count(count as usize, "GPU")),
            mend,
        ),
        (_, None) if *library != GpuConfig::default().nvml_library => {
            fault(format!("{error}, though the configuration names one"), mend)
        }
        (GpuError::NoDriver(_), _) => note(format!("no GPU is expected here, and there is {error}")),
        _ => warning(error, "Get `nvidia-smi` to work, if this host has GPUs"),
    }
}

/// Which figures a board gives. Boards that agree in this are described together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Capabilities {
    model: String,
    /// Each kind of figure, with whether the board has it.
    figures: Vec<(&'static str, bool)>,
    needs_profiler: bool,
}

impl Capabilities {
    fn of(inventory: &Inventory, reading: &Reading) -> Self {
        let has = |wanted: &[&Metric]| wanted.iter().any(|metric| reading.values.get(metric).is_some());
        // A board that is profiled gives its traffic only from the second reading on.
        let has_traffic = |wanted: &[&Metric]| inventory.is_profiled || has(wanted);
        let mut figures = vec![
            ("utilisation", has(&[metrics::UTILIZATION])),
            ("memory", has(&[metrics::GPU_MEMORY])),
            ("an energy counter", has(&[metrics::ENERGY])),
            ("power", has(&[metrics::POWER])),
            ("temperature", has(&[metrics::TEMPERATURE])),
            ("clocks", has(&[metrics::SM_CLOCK])),
            ("throttling", has(&[metrics::CLOCK_REASONS]) || has(&metrics::REASONS)),
            ("ECC errors", has(&[metrics::ECC_CORRECTED, metrics::ECC_UNCORRECTED])),
        ];
        let processes = ("processes", reading.processes.is_some());
        let vendor = inventory.board.vendor;
        figures.extend(match vendor {
            Vendor::Amd => vec![
                ("faults and resets", reading.events.is_some()),
                ("XGMI counters", has(&[metrics::XGMI_RECEIVE, metrics::XGMI_ERRORS])),
                processes,
            ],
            _ => vec![
                ("XID errors", reading.events.is_some()),
                ("PCIe traffic", has_traffic(&[metrics::PCIE_RECEIVE, metrics::PCIE_RECEIVE_RATE])),
                ("NVLink counters", has(&[metrics::NVLINK_RECEIVE, metrics::NVLINK_ERRORS])),
                processes,
                ("profiling metrics through NVML", inventory.is_profiled),
            ],
        });
        let model = inventory.board.model.clone().unwrap_or("unknown model".to_owned());
        let slices = (!inventory.slices.is_empty())
            .then(|| format!(", {}", human::count(inventory.slices.len(), terms(vendor).slice)));
        Self {
            model: model + &slices.unwrap_or_default(),
            figures,
            needs_profiler: inventory.needs_profiler(),
        }
    }

    fn describe(&self, indices: &str, uses_dcgm: bool) {
        let list = |wanted: bool| {
            let names =
                self.figures.iter().filter(|(_, is_given)| *is_given == wanted).map(|(name, _)| *name);
            Some(names.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
        };
        let subject = format!("GPU {indices} ({})", self.model);
        list(true).inspect(|given| ok(format!("{subject} gives {given}")));
        let hint = if !self.needs_profiler || uses_dcgm {
            ""
        } else {
            ". Before Hopper, profiling takes `gpu.dcgm = true`"
        };
        list(false).inspect(|lacking| note(format!("{subject} lacks {lacking}{hint}")));
    }
}
