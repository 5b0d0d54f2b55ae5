//! Which GPUs CUDA would give a program.

use model::{GpuIdentity, GpuSelector};

use crate::gpu::{GpuError, Inventory, Visible, resolve};

const VARIABLE: &str = "CUDA_VISIBLE_DEVICES";

pub fn visible(boards: &[Result<Inventory, GpuError>]) -> Visible {
    let list = std::env::var_os(VARIABLE).map(|list| list.to_string_lossy().into_owned());
    Visible { gpus: select(boards, list.as_deref()), setting: list.map(|list| format!("{VARIABLE}={list}")) }
}

/// Reads the list as CUDA does: numbers count the GPUs that we may use, and the list ends at its
/// first bad entry. A GPU that has failed keeps its number, and its identity is only its index.
fn select(boards: &[Result<Inventory, GpuError>], list: Option<&str>) -> Vec<GpuIdentity> {
    let permitted: Vec<_> =
        (0..).zip(boards).filter(|(_, board)| **board != Err(GpuError::Forbidden)).collect();
    let find = |name: &str| match GpuSelector::parse(name.trim(), GpuSelector::Index) {
        GpuSelector::Index(number) => {
            let (index, _) = permitted.get(number as usize)?;
            let selector = GpuSelector::Index(*index);
            resolve(&selector, boards).unwrap_or(Some(selector.known_identity()))
        }
        selector => resolve(&selector, boards).ok().flatten(),
    };
    let inventories = || boards.iter().flatten();
    let named: Vec<GpuIdentity> = match list {
        Some(list) => list.split(',').map_while(find).collect(),
        None => inventories().map(|inventory| inventory.board.clone()).collect(),
    };
    let mut gpus: Vec<GpuIdentity> = Vec::new();
    for device in &named {
        let board = inventories().find(|inventory| inventory.board == *device);
        for usable in board.map_or(std::slice::from_ref(device), Inventory::usable_devices) {
            if !gpus.contains(usable) {
                gpus.push(usable.clone());
            }
        }
    }
    gpus
}
