/* The latest values of fields, and pausing the profiling ones. */
#include "standin.h"

#include <stdio.h>

#define BLANK_REAL 140737488355328.0 /* 2^47 */
#define BLANK_INTEGER INT64_C(0x7ffffffffffffff0)
#define BLANK_TEXT "<<<NULL>>>"

enum { FLAG_LIVE_DATA = 0x1 };
enum value_type { TYPE_REAL = 'd', TYPE_INTEGER = 'i', TYPE_TEXT = 's' };

static bool paused_by_client;

/* When each GPU last gave a value. A frozen GPU repeats that time. */
static uint64_t updated_microseconds[MAX_GPUS];

static void set_blank(struct field_value *value)
{
    if (value->field == FIELD_UUID) {
        value->type = TYPE_TEXT;
        snprintf(value->value.text, sizeof value->value.text, "%s", BLANK_TEXT);
    } else if (is_profiling_field(value->field)) {
        value->type = TYPE_REAL;
        value->value.real = BLANK_REAL;
    } else {
        value->type = TYPE_INTEGER;
        value->value.integer = BLANK_INTEGER;
    }
}

static uint64_t update_time(subject_t gpu)
{
    uint64_t *updated = &updated_microseconds[index_of(gpu)];
    if (*updated == 0 || !script_integer_or(gpu, "frozen", 0))
        *updated = unix_microseconds();
    return *updated;
}

/* Fills in a field's value, if it has one, and returns that field's own status. */
static int read_value(struct field_value *value, bool live)
{
    subject_t device = subject_of(value->entity);
    REQUIRE(device);
    if (live && (is_profiling_field(value->field) || !supports_field(device, value->field)))
        return NOT_SUPPORTED;
    if (!live && !is_watched(value->entity, value->field))
        return NOT_WATCHED;
    value->unix_microseconds = update_time(gpu_of(device));

    const struct line *line;
    if (value->type == TYPE_TEXT) {
        TRY(script_get(gpu_of(device), "uuid", NO_ITEM, &line));
        snprintf(value->value.text, sizeof value->value.text, "%s", line->values[0]);
        return OK;
    }
    line = script_find(device, "field", value->field);
    if (!line || line_is_absent(line, 0))
        return line ? line->status : OK;
    if (value->type == TYPE_INTEGER)
        value->value.integer = line_integer(line, 0);
    else if (!paused_by_client && !script_integer_or(THE_SYSTEM, "paused", 0))
        value->value.real = line_number(line, 0);
    return OK;
}

static int read_values(const struct entity *entities, unsigned entity_count, const uint16_t *fields,
                       unsigned field_count, unsigned flags, struct field_value *value)
{
    REQUIRE(entities && entity_count > 0 && fields && field_count > 0 && value);
    for (unsigned entity = 0; entity < entity_count; entity++) {
        for (unsigned field = 0; field < field_count; field++, value++) {
            *value = (struct field_value){
                .version = FIELD_VALUE_VERSION, .entity = entities[entity], .field = fields[field]};
            set_blank(value);
            value->status = read_value(value, flags & FLAG_LIVE_DATA);
            if (value->status == STATUS_HANG)
                return STATUS_HANG;
        }
    }
    return OK;
}

static int set_paused(bool paused)
{
    paused_by_client = paused;
    log_call(paused ? "pause" : "resume", NULL);
    return OK;
}

EXPORTED int dcgmEntitiesGetLatestValues(handle_t connection, const struct entity *entities,
                                         unsigned entity_count, const uint16_t *fields,
                                         unsigned field_count, unsigned flags,
                                         struct field_value *values)
{
    return ENGINE_CALL(connection,
                       read_values(entities, entity_count, fields, field_count, flags, values));
}

EXPORTED int dcgmProfPause(handle_t connection)
{
    return ENGINE_CALL(connection, set_paused(true));
}

EXPORTED int dcgmProfResume(handle_t connection)
{
    return ENGINE_CALL(connection, set_paused(false));
}
