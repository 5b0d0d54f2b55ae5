// Stands in for ROCTx, and prints the calls that reach it.
#include <stdint.h>
#include <stdio.h>

int roctxRangePushA(const char *message) { return printf("push %s\n", message), 40; }
int roctxRangePop(void) { return printf("pop\n"), 41; }
uint64_t roctxRangeStartA(const char *message) { return printf("start %s\n", message), 42; }
void roctxRangeStop(uint64_t id) { printf("stop %d\n", (int)id); }
