/* The script that drives a stand-in library. README.md describes its language. */
#ifndef STANDIN_SCRIPT_H
#define STANDIN_SCRIPT_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* NVIDIA's version word for a struct. */
#define STRUCT_VERSION(type, number) ((unsigned)sizeof(type) | (number) << 24)

/* Returns from the enclosing function unless `step` succeeds. */
#define TRY(step)                 \
    do {                          \
        int step_status = (step); \
        if (step_status)          \
            return step_status;   \
    } while (0)

#pragma GCC visibility push(hidden)

/* What a line describes. It is pointer-sized and never zero, so that it can serve as a handle. */
typedef uintptr_t subject_t;

enum subject_kind { SYSTEM = 1, GPU = 2, SLICE = 4, UNIT = 8 };
enum { SUBJECT_INDEX_LIMIT = 1024 };

static inline subject_t make_subject(enum subject_kind kind, unsigned index, unsigned slice)
{
    return (subject_t)kind << 20 | index << 10 | slice;
}

static inline subject_t kind_of(subject_t subject) { return subject >> 20; }
static inline unsigned index_of(subject_t subject) { return subject >> 10 & 1023; }
static inline unsigned slice_index_of(subject_t subject) { return subject & 1023; }
static inline subject_t gpu_of(subject_t device) { return make_subject(GPU, index_of(device), 0); }

#define THE_SYSTEM make_subject(SYSTEM, 0, 0)

/* True for `outer` itself and, when it is a GPU, for its slices. */
static inline bool is_within(subject_t subject, subject_t outer)
{
    return subject == outer || (kind_of(subject) == SLICE && gpu_of(subject) == outer);
}

/* Some keys hold one value per item: per field ID, per PID, per clock domain. */
typedef uint64_t item_t;
#define NO_ITEM UINT64_MAX

static inline item_t scoped_item(unsigned id, unsigned scope) { return (item_t)id << 32 | scope; }

enum item_syntax { ITEM_NONE, ITEM_NUMBER, ITEM_SCOPED, ITEM_NAME, ITEM_SYMBOL };

struct key {
    const char *name;
    unsigned subjects; /* a mask of subject_kind */
    /*
     * One letter per value: n number, a number or an absence (`na`, `blank`), w word,
     * t rest of the line. Those after `?` are optional, and `*` repeats the last.
     */
    const char *values;
    enum item_syntax item;
    /* For ITEM_NAME, separated by spaces. The position is the item; `-` skips one. */
    const char *item_names;
};

struct dialect {
    const char *name;       /* the stem of NAME.script, NAME.d and NAME.calls */
    const struct key *keys; /* ends with a null name */
    int not_supported;      /* the status of a value that is not set */
};

/* The keys that this library accepts. The NVML and DCGM stand-ins each define it. */
extern const struct dialect script_dialect;

enum { MAX_VALUES = 96 };

/* The status of a `hang` line. No library uses it, so it passes up like any error. */
enum { STATUS_HANG = INT_MIN };

/* One line of the script. The members that look-ups read come first, to save cache misses. */
struct line {
    struct line *next_in_bucket;
    subject_t subject;
    const struct key *key;
    item_t item;
    int status; /* 0 when the line has values */
    unsigned count;
    double noise;           /* the largest fraction that a read subtracts from the first number */
    long double numbers[3]; /* the first values, parsed */
    long double modified;   /* the file's mtime, Unix seconds */
    struct line *next;      /* the next line with the same key */
    const char *symbol;     /* the item, for ITEM_SYMBOL */
    unsigned times_given;   /* counts this line and the earlier ones that it replaced */
    const char *values[];   /* followed by the text that backs them and `symbol` */
};

/*
 * The body of an exported function: applies the script's delays and failures, and evaluates `answer`.
 * It holds a global lock throughout, and lines are valid only while that is held. On STATUS_HANG it
 * releases the lock briefly and evaluates `answer` again, so `answer` must not change any state
 * until it has read every line that could hang.
 */
#define SCRIPTED_CALL(answer)                          \
    ({                                                 \
        int call_status;                               \
        script_begin(__func__);                        \
        do {                                           \
            call_status = script_failure_of(__func__); \
            if (call_status == 0)                      \
                call_status = (answer);                \
        } while (script_wait_if_hung(call_status));    \
        script_end();                                  \
        call_status;                                   \
    })

void script_begin(const char *symbol);
int script_failure_of(const char *symbol);
bool script_wait_if_hung(int status);
void script_end(void);

/* Visits the lines in force for one key, whatever their subject, oldest first. */
#define FOR_EACH_LINE(each, key) \
    for (const struct line *each = script_first(key); each; each = each->next)

/* Here and below, `key` must be a string literal, because look-ups cache it by its address. */
const struct line *script_first(const char *key);
const struct line *script_find(subject_t subject, const char *key, item_t item);

/* Finds a line. Returns 0 if it has values, and otherwise the status for the call to return. */
int script_get(subject_t subject, const char *key, item_t item, const struct line **line);

/* Returns the error or hang that a key is set to, or 0 if it has values or is not set. */
int script_fault(subject_t subject, const char *key);

/* Returns the key's first value, or `fallback` if it has none. */
uint64_t script_integer_or(subject_t subject, const char *key, uint64_t fallback);

/* Returns a value, or 0 for an omitted one. A long double holds every 64-bit integer exactly. */
long double line_number(const struct line *line, unsigned position);
bool line_is_absent(const struct line *line, unsigned position);

/* Returns the current value of a counter, written as BASE [RATE [SINCE]]. */
long double line_counter(const struct line *line);

/* Wraps negative and oversized numbers as a hardware counter would. */
static inline uint64_t wrap_to_u64(long double number)
{
    return number >= 0 && number < 0x1p63L ? (uint64_t)(int64_t)number : (uint64_t)(__int128)number;
}

static inline uint64_t line_integer(const struct line *line, unsigned position)
{
    return wrap_to_u64(line_number(line, position));
}

uint64_t unix_microseconds(void);
uint64_t monotonic_microseconds(void);

/* Opens a file in the library's directory, creating it if need be. */
int open_beside_library(const char *name, int flags);

/* Appends a line to NAME.calls. `detail` may be null. */
void log_call(const char *call, const char *detail);

void *allocate_zeroed(size_t bytes);

#pragma GCC visibility pop
#endif
