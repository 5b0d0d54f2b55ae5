/* PSM2's own statistics code, from libpsm2.a. Without an adapter it opens no endpoint, so the queue is made
 * by the function beneath psm2_mq_init, and its counters are set here. */
#include <gpuacct.h>
#include <psm2.h>
#include <psm2_mq.h>

psm2_error_t psmi_mq_malloc(psm2_mq_t *queue);

/* The counters' place in the queue is private, and shows when they are read back. */
static psm2_mq_stats_t *counters_of(psm2_mq_t queue)
{
    for (uint64_t *word = (uint64_t *)queue;; word++) {
        psm2_mq_stats_t seen;
        uint64_t before = *word;
        *word = 0x5eed;
        psm2_mq_get_stats(queue, &seen);
        *word = before;
        if (seen.rx_user_bytes == 0x5eed)
            return (psm2_mq_stats_t *)word;
    }
}

int main(void)
{
    psm2_mq_t queue;
    if (psmi_mq_malloc(&queue) != PSM2_OK || gpuacct_stats_launch(NULL, queue, 0, NULL) != 1)
        return 1;
    psm2_mq_stats_t *counters = counters_of(queue);
    counters->tx_eager_num = 10;
    counters->tx_eager_bytes = 1000;
    gpuacct_stats_close();
    return 0;
}
