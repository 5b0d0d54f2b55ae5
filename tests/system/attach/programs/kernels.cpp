#include <Kokkos_Core.hpp>
#include <Kokkos_Profiling_ProfileSection.hpp>

int main(int argc, char **argv)
{
    Kokkos::ScopeGuard kokkos(argc, argv);
    Kokkos::Profiling::ProfilingSection section("section");
    long sum = 0;
    section.start();
    Kokkos::Profiling::pushRegion("solve");
    for (int step = 0; step < 3; step++)
        Kokkos::parallel_for("fill", 10, KOKKOS_LAMBDA(int){});
    Kokkos::parallel_reduce("sum", 10, KOKKOS_LAMBDA(int i, long &part) { part += i; }, sum);
    Kokkos::parallel_scan("prefix", 10, KOKKOS_LAMBDA(int i, long &part, bool) { part += i; });
    Kokkos::Profiling::popRegion();
    section.stop();
    return sum != 45;
}
