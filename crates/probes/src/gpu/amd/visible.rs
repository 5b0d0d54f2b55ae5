//! Which GPUs ROCm would give a program.

use model::GpuIdentity;

use crate::gpu::{GpuError, Inventory, Visible};

/// The runtime applies its variable, and HIP then chooses among what is left with its own, or else
/// with CUDA's. That one is passed over if `has_nvidia` makes it that vendor's, or if it repeats the
/// runtime's, as under Slurm: programs without HIP then still get those GPUs.
pub fn visible(boards: &[Result<Inventory, GpuError>], has_nvidia: bool) -> Visible {
    let variable = |name| Some((name, std::env::var_os(name)?.to_string_lossy().into_owned()));
    let runtime = variable("ROCR_VISIBLE_DEVICES");
    let is_repeat = |list: &String| runtime.as_ref().is_some_and(|(_, own)| own == list);
    let cuda = variable("CUDA_VISIBLE_DEVICES").filter(|(_, list)| !has_nvidia && !is_repeat(list));
    let lists = Vec::from_iter(runtime.into_iter().chain(variable("HIP_VISIBLE_DEVICES").or(cuda)));
    let settings = lists.iter().map(|(name, list)| format!("{name}={list}"));
    Visible {
        gpus: lists.iter().fold(in_runtime_order(boards), |gpus, (_, list)| select(&gpus, list)),
        setting: settings.reduce(|first, second| format!("{first} with {second}")),
    }
}

/// The devices in the order of their KFD nodes. One without a node cannot run ROCm's programs, but
/// may run others, so it comes last.
fn in_runtime_order(boards: &[Result<Inventory, GpuError>]) -> Vec<GpuIdentity> {
    let mut devices = Vec::new();
    for inventory in boards.iter().flatten() {
        let numbers = inventory.kfd_nodes.iter().copied().chain([u32::MAX]);
        devices.extend(numbers.zip(inventory.usable_devices().iter().cloned()));
    }
    devices.sort_by_key(|(node, _)| *node);
    devices.into_iter().map(|(_, device)| device).collect()
}

/// Reads a list of numbers and UUIDs. It ends at an entry that names no further device.
fn select(devices: &[GpuIdentity], list: &str) -> Vec<GpuIdentity> {
    let mut chosen: Vec<GpuIdentity> = Vec::new();
    for name in list.split(',').map(|name| name.trim().to_lowercase()) {
        let is_named = |(position, device): &(usize, &GpuIdentity)| match name.parse::<usize>() {
            Ok(number) => number == *position,
            Err(_) => {
                name.len() > 4
                    && device.board_uuid().is_some_and(|uuid| uuid.to_lowercase().starts_with(&name))
            }
        };
        let named = Vec::from_iter(devices.iter().enumerate().filter(is_named).map(|(_, device)| device));
        let is_one_board = named.iter().all(|device| device.board_uuid() == named[0].board_uuid());
        if named.is_empty() || !is_one_board || chosen.contains(named[0]) {
            break;
        }
        chosen.extend(named.into_iter().cloned());
    }
    chosen
}
