/* What the files of the NVML stand-in share. Each file declares the structs that it fills. */
#ifndef STANDIN_NVML_H
#define STANDIN_NVML_H

#include "../script.h"

/* Marks the symbols that an old driver lacks. */
#ifdef STANDIN_MINIMAL
#define EXPORTED_UNLESS_MINIMAL __attribute__((visibility("hidden")))
#else
#define EXPORTED_UNLESS_MINIMAL EXPORTED
#endif

#pragma GCC visibility push(hidden)

enum nvml_status {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
    ARGUMENT_VERSION_MISMATCH = 25,
    UNKNOWN = 999,
};

enum value_type {
    TYPE_DOUBLE,
    TYPE_UNSIGNED_INT,
    TYPE_UNSIGNED_LONG,
    TYPE_UNSIGNED_LONG_LONG,
    TYPE_SIGNED_LONG_LONG,
    TYPE_SIGNED_INT,
    TYPE_UNSIGNED_SHORT,
};

union value {
    double as_double;
    uint16_t as_u16;
    uint32_t as_u32;
    uint64_t as_u64;
};

/* The GPU or compute instance ID of something that is not in a MIG slice. */
#define NO_INSTANCE UINT_MAX

#define REQUIRE(condition) TRY((condition) ? SUCCESS : INVALID_ARGUMENT)

/* The bodies of exported functions. `answer` is evaluated once the preconditions hold. */
#define SYSTEM_CALL(answer) SCRIPTED_CALL(is_initialised() ? (answer) : UNINITIALIZED)
#define DEVICE_CALL(device, answer) SYSTEM_CALL(device_status(device) ?: (answer))

bool is_initialised(void);

/* Returns SUCCESS if the handle names a GPU or slice that exists and has no scripted fault. */
int device_status(subject_t device);
bool is_in_mig_mode(subject_t device);

/* Returns whether any process runs on the device or its slices, and sums their memory in `bytes`. */
bool has_processes(subject_t device, uint64_t *bytes);

/* Copies a line's values, in order, through the pointers given. */
#define READ_ITEM(subject, key, item, ...)                         \
    read_unsigned(subject, key, item, (unsigned *[]){__VA_ARGS__}, \
                  sizeof((unsigned *[]){__VA_ARGS__}) / sizeof(unsigned *))
#define READ(subject, key, ...) READ_ITEM(subject, key, NO_ITEM, __VA_ARGS__)

int read_unsigned(subject_t subject, const char *key, item_t item, unsigned *const outputs[],
                  size_t count);
int read_counter(subject_t subject, const char *key, item_t item, uint64_t *output);
int read_text(subject_t subject, const char *key, char *output, unsigned capacity);

/* Sets `count` to the highest index plus one, among the subjects of this kind that have the key. */
int count_subjects(enum subject_kind kind, const char *key, unsigned *count);

#pragma GCC visibility pop
#endif
