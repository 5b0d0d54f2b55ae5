//! The instrumentation against real MPI, PAPI, PSM2, NVTX, Kokkos and gfortran.
