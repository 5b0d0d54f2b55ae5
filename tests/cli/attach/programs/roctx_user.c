// Marks ranges with ROCTx. With -DLOADER it is only a program that loads the rest as Python loads an extension.
#include <dlfcn.h>
#include <stdint.h>

#ifdef LOADER
int main(void) { return ((int (*)(void))dlsym(dlopen("./extension.so", RTLD_NOW | RTLD_LOCAL), "main"))(); }
#else
int roctxRangePushA(const char *), roctxRangePop(void);
uint64_t roctxRangeStartA(const char *);
void roctxRangeStop(uint64_t);

int main(void) {
    uint64_t epoch = roctxRangeStartA("epoch");
    int pushed = roctxRangePushA("step");
    roctxRangePushA("aten::mm, seq = 7");
    roctxRangePop();
    roctxRangeStop(epoch);
    return pushed != 40 || roctxRangePop() != 41;
}
#endif
