#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static void *end(void *range)
{
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
    return NULL;
}

int main(void)
{
    nvtxDomainHandle_t nccl = nvtxDomainCreateA("NCCL");
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringA(nccl, "ncclAllReduce");

    int is_right = nvtxRangePushA("step") == 0 && nvtxDomainRangePushEx(nccl, &event) == 0;
    is_right &= nvtxRangePushW(L"gr\u00f6\u00dfe") == 1 && nvtxRangePop() == 1 && nvtxRangePop() == 0;
    is_right &= nvtxRangePop() < 0;
    nvtxRangePushA("aten::add, seq = 1, op_id = 7"), nvtxRangePop();
    nvtxRangePushA("aten::add, op_id = 8"), nvtxRangePop();
    nvtxMarkA("mark");

    pthread_t thread;
    nvtxRangeId_t range = nvtxRangeStartA("prefetch");
    nvtxRangeStartA("never ended");
    pthread_create(&thread, NULL, end, &range), pthread_join(thread, NULL);
    return !is_right;
}
