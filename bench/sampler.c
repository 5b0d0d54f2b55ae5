/* The floor under any sampler: each second, nine NVML calls for each GPU and one read of /proc for
 * each of its processes. It keeps nothing. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_GPUS = 64, MAX_PROCESSES = 64, SM_CLOCK = 1, MEMORY_CLOCK = 2 };

struct process {
    unsigned pid;
    uint64_t bytes;
    unsigned gpu_instance, compute_instance;
};

int nvmlInit_v2(void);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu);
int nvmlDeviceGetTotalEnergyConsumption(void *gpu, uint64_t *millijoules);
int nvmlDeviceGetPowerUsage(void *gpu, unsigned *milliwatts);
int nvmlDeviceGetUtilizationRates(void *gpu, unsigned percent[2]);
int nvmlDeviceGetMemoryInfo(void *gpu, uint64_t bytes[3]);
int nvmlDeviceGetTemperature(void *gpu, int sensor, unsigned *celsius);
int nvmlDeviceGetClockInfo(void *gpu, int domain, unsigned *megahertz);
int nvmlDeviceGetCurrentClocksEventReasons(void *gpu, uint64_t *mask);
int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct process *processes);

static int read_process(unsigned pid)
{
    char text[1024];
    snprintf(text, sizeof text, "/proc/%u/stat", pid);
    int file = open(text, O_RDONLY);
    return file < 0 || read(file, text, sizeof text) <= 0 || close(file);
}

static int read_gpu(void *gpu)
{
    uint64_t wide[3];
    unsigned narrow[2], count = MAX_PROCESSES;
    struct process processes[MAX_PROCESSES];
    int failed = nvmlDeviceGetTotalEnergyConsumption(gpu, wide) ||
                 nvmlDeviceGetPowerUsage(gpu, narrow) ||
                 nvmlDeviceGetUtilizationRates(gpu, narrow) || nvmlDeviceGetMemoryInfo(gpu, wide) ||
                 nvmlDeviceGetTemperature(gpu, 0, narrow) ||
                 nvmlDeviceGetClockInfo(gpu, SM_CLOCK, narrow) ||
                 nvmlDeviceGetClockInfo(gpu, MEMORY_CLOCK, narrow) ||
                 nvmlDeviceGetCurrentClocksEventReasons(gpu, wide) ||
                 nvmlDeviceGetComputeRunningProcesses_v3(gpu, &count, processes);
    for (unsigned i = 0; i < count && !failed; i++)
        failed = read_process(processes[i].pid);
    return failed;
}

int main(void)
{
    void *gpus[MAX_GPUS];
    unsigned count;
    if (nvmlInit_v2() || nvmlDeviceGetCount_v2(&count) || count > MAX_GPUS)
        return 1;
    for (unsigned i = 0; i < count; i++)
        if (nvmlDeviceGetHandleByIndex_v2(i, &gpus[i]))
            return 1;
    for (;; sleep(1))
        for (unsigned i = 0; i < count; i++)
            if (read_gpu(gpus[i]))
                return 1;
}
