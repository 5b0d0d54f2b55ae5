//! Works out a process's rank from its environment, in the same way for the library and the sampler.

/// From here up, step IDs stand for the batch, extern and interactive steps.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// The program that started a process. They can nest, and the variants are in order from the innermost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Torchrun,
    /// DeepSpeed, Accelerate and scripts that set `RANK` as torchrun does.
    RankVariable,
    OpenMpi,
    /// MPICH's Hydra, Intel MPI and others that speak PMI.
    Pmi,
    Srun,
}

impl Launcher {
    pub fn name(self) -> &'static str {
        match self {
            Self::Torchrun => "torchrun",
            Self::RankVariable => "launcher",
            Self::OpenMpi => "mpirun",
            Self::Pmi => "mpiexec",
            Self::Srun => "srun",
        }
    }
}

/// A process's rank, and the number of ranks if that is known.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub rank: u32,
    pub size: Option<u32>,
}

/// Returns the numbered Slurm step, if the process is in one. `number` reads an environment variable.
pub fn step(number: impl Fn(&str) -> Option<u32>) -> Option<u32> {
    number("SLURM_STEP_ID").or(number("SLURM_STEPID")).filter(|step| *step < FIRST_SPECIAL_STEP)
}

/// Returns the rank that each launcher gave the process, innermost first. The batch script has `SLURM_PROCID`
/// too, so srun's rank counts only in a numbered step.
pub fn places(
    number: impl Fn(&str) -> Option<u32>,
    is_torchrun: bool,
    is_in_step: bool,
) -> impl Iterator<Item = (Launcher, Place)> {
    let place = |rank, size| Some(Place { rank: number(rank)?, size: number(size) });
    let outer = [
        (Launcher::OpenMpi, place("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")),
        (Launcher::Pmi, place("PMI_RANK", "PMI_SIZE").or(place("PMIX_RANK", "SLURM_STEP_NUM_TASKS"))),
        (Launcher::Srun, place("SLURM_PROCID", "SLURM_NTASKS").filter(|_| is_in_step)),
    ];
    // Programs copy their launcher's rank into `RANK` for PyTorch, and their children inherit it. Such a copy
    // is not a launcher of its own.
    let is_copy = |own: &Place| {
        !is_torchrun && own.size.is_some() && outer.iter().any(|(_, other)| *other == Some(*own))
    };
    let own = number("LOCAL_RANK").and(place("RANK", "WORLD_SIZE")).filter(|own| !is_copy(own));
    let torch = if is_torchrun { Launcher::Torchrun } else { Launcher::RankVariable };
    [(torch, own)].into_iter().chain(outer).filter_map(|(launcher, place)| Some((launcher, place?)))
}
