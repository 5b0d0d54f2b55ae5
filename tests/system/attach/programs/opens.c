#include <dlfcn.h>
#include <gpuacct.h>

static int is_loaded(void)
{
    void *papi = dlopen("libpapi.so", RTLD_LAZY | RTLD_NOLOAD);
    return papi && dlclose(papi) == 0;
}

static void show(int result)
{
    printf("%d/%d ", result, is_loaded());
}

int main(void)
{
    show(gpuacct_papi_open());
    show(gpuacct_papi_open());
    show(gpuacct_papi_close());
    show(gpuacct_papi_can_count("perf::TASK-CLOCK"));
    show(gpuacct_papi_close());
    show(gpuacct_papi_close());
    show(gpuacct_papi_open());
    show(gpuacct_papi_can_count("NO_SUCH_EVENT"));
    puts(gpuacct_papi_error());
    return 0;
}
