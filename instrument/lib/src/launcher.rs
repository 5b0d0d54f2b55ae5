//! The rank that the environment gives this process. The launchers rank as they do for the sampler.

use crate::settings::variable;

/// From here up, step IDs stand for the batch, extern and interactive steps.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub rank: u32,
    pub size: Option<u32>,
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

pub fn step() -> Option<u32> {
    number("SLURM_STEP_ID").or(number("SLURM_STEPID")).filter(|step| *step < FIRST_SPECIAL_STEP)
}

/// The innermost launcher's.
pub fn place() -> Option<Place> {
    let place = |rank, size| Some(Place { rank: number(rank)?, size: number(size) });
    let outer = [
        place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        place("PMI_RANK", "PMI_SIZE").or(place("PMIX_RANK", "SLURM_STEP_NUM_TASKS")),
        // The batch script has SLURM_PROCID too, but no numbered step.
        step().and(place("SLURM_PROCID", "SLURM_NTASKS")),
    ];
    // Programs copy their launcher's numbers for PyTorch to read, and their children inherit them.
    let is_torchrun = variable("TORCHELASTIC_RUN_ID").is_some();
    let is_copy = |own: &Place| !is_torchrun && own.size.is_some() && outer.contains(&Some(*own));
    let torch = variable("LOCAL_RANK").and(place("RANK", "WORLD_SIZE")).filter(|own| !is_copy(own));
    torch.or(outer.into_iter().flatten().next())
}
