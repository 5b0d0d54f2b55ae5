// Imitates the firmware of AMD's cards, by writing their gpu_metrics. The README beside it has the keys.
//
//   firmware DEVICE KEY=VALUE...   brings a card's counters up to now, applies the keys and writes its table
//   firmware --live SYS MS         does that for all cards every MS ms, until its parent ends or SYS is gone
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#define KEYS(K) \
    K(revision) K(counter_bytes) K(partitions) K(hotspot) K(memory_temperature) K(watts) K(busy) K(memory_busy) \
    K(clock) K(memory_clock) K(throttle_bits) K(replays) K(xgmi_read) K(xgmi_written) K(joules) K(drawn_watts) \
    K(ticks) K(ticks_per_ms) K(busy_sum) K(memory_busy_sum) K(updated_ms)
// Each with the number of its values. A key names one of them, as in `die_busy3`.
#define ARRAYS(K) K(residency, 5) K(throttled, 5) K(die_busy, 8) K(die_sum, 8)

static struct {
#define K(name) double name;
    KEYS(K)
#undef K
#define K(name, count) double name[count];
    ARRAYS(K)
#undef K
} card;

static uint8_t table[4096];
static size_t size;

static double *find(const char *key, size_t length) {
#define K(name) if (length == strlen(#name) && !strncmp(key, #name, length)) return &card.name;
    KEYS(K)
#undef K
    unsigned index = (unsigned)(key[length - 1] - '0');
#define K(name, count) \
    if (length == strlen(#name) + 1 && !strncmp(key, #name, length - 1) && index < count) return &card.name[index];
    ARRAYS(K)
#undef K
    fprintf(stderr, "firmware: there is no key %s\n", key);
    exit(2);
}

static void advance(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    double now_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    double ms = card.updated_ms > 0 ? now_ms - card.updated_ms : 0, ticks = ms * card.ticks_per_ms;
    card.updated_ms = now_ms;
    card.joules += card.drawn_watts * ms / 1e3;
    card.ticks += ticks;
    card.busy_sum += card.busy * ticks;
    card.memory_busy_sum += card.memory_busy * ticks;
    for (int i = 0; i < 5; i++) card.residency[i] += card.throttled[i] * ticks;
    for (int i = 0; i < 8; i++) card.die_sum[i] += card.die_busy[i] * ticks;
}

// Stores the low bytes of a value, so that it wraps as the real one does. Offset 0 stands for an absent field.
static void put(size_t offset, size_t width, double value) {
    uint64_t whole = (uint64_t)value;
    if (offset) memcpy(table + offset, &whole, width);
}

static void write_fixed(int revision) {
    // A column for each revision from 1.3 to 1.8.
    static const size_t SIZE[] = {120, 288, 360, 1664, 2208, 3872}, HEAT[] = {6, 4, 4, 4, 4, 4},
                        POWER[] = {22, 10, 10, 10, 10, 10}, BUSY[] = {16, 12, 12, 12, 12, 12},
                        ENERGY[] = {24, 24, 88, 16, 24, 24}, SUMS[] = {80, 56, 120, 68, 76, 76},
                        TICKS[] = {0, 0, 0, 32, 40, 40}, REPLAYS[] = {0, 88, 152, 104, 112, 112},
                        XGMI[] = {0, 104, 176, 128, 136, 136}, CLOCKS[] = {54, 240, 312, 264, 296, 296},
                        MEMORY_CLOCK[] = {58, 280, 352, 304, 336, 336}, ENTRIES[] = {0, 0, 0, 312, 344, 344},
                        ENTRY_SIZE[] = {0, 0, 0, 168, 232, 440}, ENTRY_SUMS[] = {0, 0, 0, 104, 104, 120};
    int at = revision - 3, each = 8 / (int)card.partitions;
    size = SIZE[at];
    put(HEAT[at], 2, card.hotspot), put(HEAT[at] + 2, 2, card.memory_temperature);
    put(POWER[at], 2, card.watts);
    put(BUSY[at], 2, card.busy), put(BUSY[at] + 2, 2, card.memory_busy);
    put(ENERGY[at], 8, card.joules * 65536);
    put(SUMS[at], 4, card.busy_sum), put(SUMS[at] + 4, 4, card.memory_busy_sum);
    put(TICKS[at], 4, card.ticks);
    for (size_t i = 0; i < 5 && TICKS[at]; i++) put(TICKS[at] + 4 + 4 * i, 4, card.residency[i]);
    put(REPLAYS[at], 8, card.replays);
    // The first of a card's eight links is itself.
    for (size_t i = 1; i < 8 && XGMI[at]; i++) {
        put(XGMI[at] + 8 * i, 8, card.xgmi_read), put(XGMI[at] + 64 + 8 * i, 8, card.xgmi_written);
    }
    for (size_t i = 0; i < (revision == 3 ? 1 : 8); i++) put(CLOCKS[at] + 2 * i, 2, card.clock);
    put(MEMORY_CLOCK[at], 2, card.memory_clock);
    put(revision == 3 ? 112 : 0, 8, card.throttle_bits);
    for (int die = 0; die < 8 && ENTRIES[at]; die++) {
        size_t entry = ENTRIES[at] + ENTRY_SIZE[at] * (size_t)(die / each), place = (size_t)(die % each);
        put(entry + 4 * place, 4, card.die_busy[die]), put(entry + ENTRY_SUMS[at] + 8 * place, 8, card.die_sum[die]);
    }
    if (ENTRIES[at]) put(MEMORY_CLOCK[at] + 2, 2, card.partitions);
}

// Appends a field of revision 1.9. Its values are `values[0]`, `values[step]` and so on, or absent if that is null.
static void describe(uint64_t id, size_t width, size_t count, const double *values, size_t step) {
    uint64_t type = width == 8 ? 6 : width & 6;
    put(size, 8, (double)(type << 20 | id << 10 | count));
    size += 8;
    for (size_t i = 0; i < count; i++, size += width) {
        if (values) put(size, width, values[i * step]);
    }
    table[4]++;
}

// All the fields of an MI355X, in the driver's order.
static void write_described(void) {
    size_t counter = (size_t)card.counter_bytes;
    double energy = card.joules * 65536;
    const double *first[] = {&card.hotspot, &card.memory_temperature, NULL, &card.watts, &card.busy, &card.memory_busy};
    memset(table + 4, 0, 4);
    size = 8;
    for (uint64_t id = 0; id < 6; id++) describe(id, 2, 1, first[id], 0);
    describe(6, 8, 1, NULL, 0), describe(7, 8, 1, &energy, 0), describe(8, 8, 1, NULL, 0);
    describe(9, counter, 1, &card.ticks, 0);
    for (uint64_t i = 0; i < 5; i++) describe(10 + i, counter, 1, &card.residency[i], 0);
    describe(15, 4, 1, NULL, 0);
    for (uint64_t id = 16; id < 20; id++) describe(id, 2, 1, NULL, 0);
    describe(20, counter, 1, &card.busy_sum, 0), describe(21, counter, 1, &card.memory_busy_sum, 0);
    for (uint64_t id = 22; id < 29; id++) describe(id, id < 27 ? 8 : 4, 1, id == 25 ? &card.replays : NULL, 0);
    describe(29, 8, 8, &card.xgmi_read, 0), memset(table + size - 64, 0xff, 8);
    describe(30, 8, 8, &card.xgmi_written, 0), memset(table + size - 64, 0xff, 8);
    describe(31, 2, 8, NULL, 0), describe(32, 8, 1, NULL, 0), describe(33, 2, 8, &card.clock, 0);
    for (uint64_t id = 34; id < 37; id++) describe(id, 2, 4, NULL, 0);
    describe(37, 2, 1, &card.memory_clock, 0), describe(39, 4, 1, NULL, 0);
    describe(40, 1, 8, card.die_busy, 1), describe(41, 1, 40, NULL, 0), describe(42, 1, 4, NULL, 0);
    describe(43, 8, 8, card.die_sum, 1);
}

static int update(const char *device, char **settings) {
    int dir = open(device, O_DIRECTORY), state = openat(dir, "firmware", O_RDWR | O_CREAT, 0666);
    if (flock(state, LOCK_EX) == 0 && pread(state, &card, sizeof card, 0) != sizeof card) {
        memset(&card, 0, sizeof card);
        card.revision = 8, card.counter_bytes = 4, card.partitions = 1, card.ticks_per_ms = 1, card.joules = 1e6;
        card.hotspot = 45, card.memory_temperature = 40, card.watts = 140, card.clock = 2100, card.memory_clock = 1300;
    }
    advance();
    for (; *settings; settings++) {
        size_t length = strcspn(*settings, "=");
        *find(*settings, length) = strtod(*settings + length + 1, NULL);
    }
    int revision = (int)card.revision;
    memset(table, 0xff, sizeof table);
    if (revision >= 3 && revision <= 8) {
        write_fixed(revision);
    } else {
        write_described();
    }
    table[0] = (uint8_t)size, table[1] = (uint8_t)(size >> 8), table[2] = 1, table[3] = (uint8_t)revision;
    // It is written in place, because a reader may keep it open, as it can in sysfs.
    int file = openat(dir, "gpu_metrics", O_WRONLY | O_CREAT, 0666);
    int failed = pwrite(state, &card, sizeof card, 0) < 0 || write(file, table, size) < 0 ||
                 ftruncate(file, (off_t)size) < 0;
    close(file), close(state), close(dir);
    return failed;
}

int main(int count, char **words) {
    if (count < 2) return 2;
    if (strcmp(words[1], "--live") != 0) return update(words[1], words + 2);
    if (count < 4) return 2;
    char pattern[4096], *none[] = {NULL};
    snprintf(pattern, sizeof pattern, "%s/class/pci/*/firmware", words[2]);
    pid_t parent = getppid();
    for (glob_t cards; getppid() == parent && glob(pattern, 0, NULL, &cards) == 0; globfree(&cards)) {
        for (size_t i = 0; i < cards.gl_pathc; i++) update(dirname(cards.gl_pathv[i]), none);
        usleep(1000 * (useconds_t)atoi(words[3]));
    }
    return 0;
}
