//! The GPU behind each of the node's GRES indices, as a prolog would find it.

use model::{GpuIdentity, GpuSelector};
use probes::gpu::{GpuError, Inventory};
use scheduler::slurm::gres::{GresConf, MAX_GPUS};
use scheduler::slurm::hook_env::HookEnv;

use super::CheckContext;
use super::finding::{fault, note, ok, reaching, warning};

const MEND: &str = "Make gres.conf and the node's Gres= in slurm.conf agree with `gpuacct devices`";
const OLD_RSMI: &str = "that is the order of the PCI bus. With a librocm_smi from ROCm 5.7 or older, Slurm \
    counts by device file instead, as `slurmd -G` would show. Then set `gpu.gres_conf` to a file with a \
    `Name=gpu File=` line that lists them";

pub fn check(context: &CheckContext, boards: &[Result<Inventory, GpuError>]) {
    let expected = context.expected_gpus();
    if expected == Some(0) || (expected.is_none() && boards.is_empty()) {
        if context.is_compute_node() && !boards.is_empty() {
            let mend = "Add Gres=gpu:N to the node's line, and its GPUs to gres.conf";
            warning("slurm.conf gives this node no GPUs, so its jobs are recorded without any", mend);
        }
        return;
    }
    if !context.is_admin() && HookEnv::current().job_id().is_some() {
        return note("a job sees only its own GPUs, so the GRES indices were not checked");
    }
    let path = context.config.gpu.gres_conf.clone().unwrap_or(context.slurm_path.with_file_name("gres.conf"));
    reaching(path.display());
    let cluster = context.slurm().and_then(|slurm| slurm.value("ClusterName")).unwrap_or_default();
    let gres = match GresConf::read(&path, &context.slurm_path, &context.node, cluster) {
        Ok(gres) => gres,
        Err(_) if context.config.gpu.gres_conf.is_none() && !path.exists() => {
            if !context.is_compute_node() {
                return;
            }
            let mend = "Name the file that slurmd reads in `gpu.gres_conf`";
            warning(
                format!("there is no {}, so GRES indices are taken in the driver's order", path.display()),
                mend,
            );
            GresConf::default()
        }
        Err(error) => {
            return fault(error, "Correct the file. Until then jobs may be given the wrong GPUs' figures");
        }
    };
    let mig_minors =
        std::fs::read_to_string(context.config.host.proc_root.join("driver/nvidia-caps/mig-minors"));
    let mut table: Vec<(u32, GpuIdentity)> = Vec::new();
    let devices =
        boards.iter().map(|board| board.as_ref().map_or(1, |board| board.usable_devices().len())).sum();
    let count = expected.map(|count| count as usize).or(gres.listed()).unwrap_or(devices);
    for index in 0..count.min(MAX_GPUS) as u32 {
        let selector = gres.selector(index, mig_minors.as_deref().unwrap_or_default());
        match probes::gpu::resolve(&selector, boards) {
            Ok(Some(gpu)) => match table.iter().find(|(_, earlier)| *earlier == gpu) {
                Some((earlier, _)) => {
                    fault(format!("GRES indices {earlier} and {index} are both GPU {}", gpu.label()), MEND)
                }
                None => table.push((index, gpu)),
            },
            Ok(None) => fault(selector.not_found(), MEND),
            // The board that did not answer has been reported.
            Err(_) => {}
        }
    }
    let row = |(index, gpu): &(u32, GpuIdentity)| {
        let names: Vec<_> = gpu.device_file().into_iter().chain(gpu.uuid.clone()).collect();
        format!("GRES {index} is GPU {} ({})", gpu.label(), names.join(", "))
    };
    if !table.is_empty() {
        ok(table.iter().map(row).collect::<Vec<_>>().join("\n"));
    }
    let is_rsmi = matches!(gres.selector(0, ""), GpuSelector::DetectedAmd { .. });
    if is_rsmi && !table.iter().map(|(_, gpu)| gpu.minor).is_sorted() {
        note(OLD_RSMI);
    }
}
