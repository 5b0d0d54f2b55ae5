//! The instrumentation against real MPI, PAPI, PSM2, NVTX, Kokkos and gfortran. None of it needs Slurm.

mod frameworks;
mod mpi;
mod papi;
// The command-line tests use the rest.
#[allow(dead_code)]
#[path = "../support/recording.rs"]
mod recording;

fn source(relative: &str) -> String {
    format!("{}/{relative}", env!("CARGO_MANIFEST_DIR"))
}

fn program(name: &str) -> String {
    source(&format!("tests/system/attach/programs/{name}"))
}
