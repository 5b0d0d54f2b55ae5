/* nvmlDeviceGetFieldValues: many values in one call, each with its own status. */
#include "standin.h"

#include <string.h>

#define ALL_SCOPES UINT_MAX

/* The major number of the compute capability. */
enum generation { UNSTATED = 0, HOPPER = 9, BLACKWELL = 10 };
enum { PCIE_TX_BYTES = 197, PCIE_RX_BYTES = 198 };

struct field {
    unsigned id, scope;
    int64_t unix_microseconds, latency_microseconds;
    unsigned type;
    int status;
    union value value;
};
_Static_assert(sizeof(struct field) == 40, "nvmlFieldValue_t");

static int sum_scopes(subject_t device, unsigned id, long double *sum)
{
    int status = NOT_SUPPORTED;
    *sum = 0;
    FOR_EACH_LINE(line, "field") {
        if (line->subject == device && line->item >> 32 == id) {
            TRY(line->status);
            *sum += line_counter(line);
            status = SUCCESS;
        }
    }
    return status;
}

static int read_number(subject_t device, unsigned id, unsigned scope, long double *number)
{
    const struct line *line = script_find(device, "field", scoped_item(id, scope));
    if (!line)
        return scope == ALL_SCOPES ? sum_scopes(device, id, number) : NOT_SUPPORTED;
    *number = line_counter(line);
    return line->status;
}

static bool is_old_nvlink_total(unsigned id) { return id == 38 || id == 45 || id == 52 || id == 59; }
static bool is_per_link_error(unsigned id) { return id >= 161 && id <= 163; }
static bool is_nvlink5_error(unsigned id) { return (id >= 206 && id <= 215) || id == 219; }

/* Reads a scripted field, and applies the rules of this GPU generation to it. */
static int read_field(subject_t device, unsigned id, unsigned scope, long double *number)
{
    uint64_t generation = script_integer_or(device, "capability", UNSTATED);
    if (generation >= HOPPER && is_old_nvlink_total(id))
        return SUCCESS;
    if (generation != UNSTATED && is_per_link_error(id) &&
        (generation != HOPPER || scope == ALL_SCOPES))
        return NOT_SUPPORTED;
    if (generation != UNSTATED && is_nvlink5_error(id) && generation < BLACKWELL)
        return NOT_SUPPORTED;
    TRY(read_number(device, id, scope, number));
    if ((id == PCIE_TX_BYTES || id == PCIE_RX_BYTES) &&
        script_integer_or(device, "pcie_counter_bits", 32) == 32)
        *number = (uint32_t)wrap_to_u64(*number);
    return SUCCESS;
}

/* Stores a value. Bytes beyond its type's width get junk, to expose a reader that ignores the type. */
static void store(long double number, struct field *field)
{
    memset(&field->value, 0xa5, sizeof field->value);
    switch (field->type) {
    case TYPE_DOUBLE:
        field->value.as_double = number;
        break;
    case TYPE_UNSIGNED_SHORT:
        field->value.as_u16 = wrap_to_u64(number);
        break;
    case TYPE_UNSIGNED_INT:
    case TYPE_SIGNED_INT:
        field->value.as_u32 = wrap_to_u64(number);
        break;
    default:
        field->value.as_u64 = wrap_to_u64(number);
    }
}

static bool asks_for(const struct field *fields, int count, uint64_t id)
{
    for (int i = 0; i < count; i++)
        if (fields[i].id == id)
            return true;
    return false;
}

static int read_fields(subject_t device, int count, struct field *fields)
{
    REQUIRE(fields && count > 0);
    if (kind_of(device) == SLICE)
        return NOT_SUPPORTED;
    const struct line *pair = script_find(device, "field_conflict", NO_ITEM);
    bool has_conflict = pair && asks_for(fields, count, line_integer(pair, 0)) &&
                        asks_for(fields, count, line_integer(pair, 1));
    for (struct field *field = fields; field < fields + count; field++) {
        const struct line *failure = script_find(device, "field_fails_batch", field->id);
        if (failure)
            TRY(line_integer(failure, 0));
        long double number = 0;
        field->status =
            has_conflict ? NOT_SUPPORTED : read_field(device, field->id, field->scope, &number);
        if (field->status == STATUS_HANG)
            return STATUS_HANG;
        field->unix_microseconds = unix_microseconds();
        field->latency_microseconds = 0;
        if (READ_ITEM(device, "field_type", field->id, &field->type) != SUCCESS)
            field->type = TYPE_UNSIGNED_LONG_LONG;
        store(number, field);
    }
    return SUCCESS;
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetFieldValues(subject_t device, int count,
                                                     struct field *fields)
{
    return DEVICE_CALL(device, read_fields(device, count, fields));
}
