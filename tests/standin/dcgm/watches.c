/* Entity groups, field groups, and the watches that pair them. */
#include "standin.h"

#include <stdio.h>
#include <string.h>

enum { MAX_GROUPS = 64, MAX_GROUP_ENTITIES = 64, MAX_GROUP_FIELDS = 128, MAX_WATCHES = 256 };
enum group_type { GROUP_OF_ALL_GPUS, GROUP_EMPTY };

/* A group's handle is its slot plus one. An owner of 0 marks a free slot. */
struct entity_group {
    handle_t owner;
    unsigned count;
    struct entity entities[MAX_GROUP_ENTITIES];
};

struct field_group {
    handle_t owner;
    char name[256];
    unsigned count;
    uint16_t fields[MAX_GROUP_FIELDS];
};

/* A watch has copies of its groups, so changing or destroying them later does not affect it. */
struct watch {
    handle_t owner;
    handle_t entity_handle, field_handle;
    struct entity_group entities;
    struct field_group fields;
};

static struct entity_group entity_groups[MAX_GROUPS];
static struct field_group field_groups[MAX_GROUPS];
static struct watch watches[MAX_WATCHES];

static int check_entity_group(handle_t group)
{
    return group - 1 < MAX_GROUPS && entity_groups[group - 1].owner ? OK : NOT_CONFIGURED;
}

static int check_field_group(handle_t group)
{
    return group - 1 < MAX_GROUPS && field_groups[group - 1].owner ? OK : NO_DATA;
}

static bool has_entity(const struct entity_group *group, struct entity entity)
{
    for (unsigned i = 0; i < group->count; i++)
        if (group->entities[i].kind == entity.kind && group->entities[i].id == entity.id)
            return true;
    return false;
}

bool is_watched(struct entity entity, unsigned field)
{
    for (const struct watch *watch = watches; watch < watches + MAX_WATCHES; watch++)
        if (watch->owner && has_entity(&watch->entities, entity))
            for (unsigned i = 0; i < watch->fields.count; i++)
                if (watch->fields.fields[i] == field)
                    return true;
    return false;
}

void release_groups_of(handle_t connection)
{
    for (size_t i = 0; i < MAX_GROUPS; i++) {
        if (entity_groups[i].owner == connection)
            entity_groups[i].owner = 0;
        if (field_groups[i].owner == connection)
            field_groups[i].owner = 0;
    }
    for (size_t i = 0; i < MAX_WATCHES; i++)
        if (watches[i].owner == connection)
            watches[i].owner = 0;
}

static int add_entity(handle_t handle, struct entity entity)
{
    TRY(check_entity_group(handle));
    struct entity_group *group = &entity_groups[handle - 1];
    REQUIRE(subject_of(entity) && !has_entity(group, entity));
    if (group->count == MAX_GROUP_ENTITIES)
        return MAX_LIMIT;
    group->entities[group->count++] = entity;
    return OK;
}

static int create_entity_group(handle_t owner, unsigned type, const char *name, handle_t *handle)
{
    REQUIRE(name && handle && type <= GROUP_EMPTY);
    for (size_t slot = 0; slot < MAX_GROUPS; slot++) {
        if (entity_groups[slot].owner)
            continue;
        entity_groups[slot] = (struct entity_group){.owner = owner};
        *handle = slot + 1;
        for (unsigned id = 0; type == GROUP_OF_ALL_GPUS && id < MAX_GPUS; id++)
            if (subject_of((struct entity){ENTITY_GPU, id}))
                TRY(add_entity(*handle, (struct entity){ENTITY_GPU, id}));
        return OK;
    }
    return MAX_LIMIT;
}

static int destroy_entity_group(handle_t handle)
{
    TRY(check_entity_group(handle));
    entity_groups[handle - 1].owner = 0;
    return OK;
}

static int create_field_group(handle_t owner, int count, const uint16_t *fields, const char *name,
                              handle_t *handle)
{
    REQUIRE(fields && name && handle && count > 0 && count <= MAX_GROUP_FIELDS);
    for (size_t slot = 0; slot < MAX_GROUPS; slot++)
        if (field_groups[slot].owner && strcmp(field_groups[slot].name, name) == 0)
            return DUPLICATE_KEY;
    for (size_t slot = 0; slot < MAX_GROUPS; slot++) {
        struct field_group *group = &field_groups[slot];
        if (group->owner)
            continue;
        *group = (struct field_group){.owner = owner, .count = count};
        snprintf(group->name, sizeof group->name, "%s", name);
        memcpy(group->fields, fields, count * sizeof *fields);
        *handle = slot + 1;
        return OK;
    }
    return MAX_LIMIT;
}

static int destroy_field_group(handle_t handle)
{
    TRY(check_field_group(handle));
    field_groups[handle - 1].owner = 0;
    return OK;
}

static int check_support(const struct entity_group *entities, const struct field_group *fields)
{
    for (unsigned entity = 0; entity < entities->count; entity++) {
        subject_t device = subject_of(entities->entities[entity]);
        for (unsigned field = 0; field < fields->count; field++)
            if (!device || !supports_field(device, fields->fields[field]))
                return NOT_SUPPORTED;
    }
    return OK;
}

static int start_watch(handle_t owner, handle_t entities, handle_t fields, int64_t period_us)
{
    TRY(check_entity_group(entities));
    TRY(check_field_group(fields));
    REQUIRE(period_us > 0);
    TRY(check_support(&entity_groups[entities - 1], &field_groups[fields - 1]));
    for (struct watch *watch = watches; watch < watches + MAX_WATCHES; watch++) {
        if (watch->owner)
            continue;
        *watch = (struct watch){owner, entities, fields, entity_groups[entities - 1],
                                field_groups[fields - 1]};
        log_call("watch", NULL);
        return OK;
    }
    return MAX_LIMIT;
}

static int end_watch(handle_t owner, handle_t entities, handle_t fields)
{
    TRY(check_entity_group(entities));
    TRY(check_field_group(fields));
    for (struct watch *each = watches; each < watches + MAX_WATCHES; each++)
        if (each->owner == owner && each->entity_handle == entities && each->field_handle == fields)
            each->owner = 0;
    log_call("unwatch", NULL);
    return OK;
}

EXPORTED int dcgmGroupCreate(handle_t connection, unsigned type, const char *name, handle_t *group)
{
    return ENGINE_CALL(connection, create_entity_group(connection, type, name, group));
}

EXPORTED int dcgmGroupAddEntity(handle_t connection, handle_t group, unsigned kind, unsigned id)
{
    struct entity entity = {kind, id};
    return ENGINE_CALL(connection, add_entity(group, entity));
}

EXPORTED int dcgmGroupDestroy(handle_t connection, handle_t group)
{
    return ENGINE_CALL(connection, destroy_entity_group(group));
}

EXPORTED int dcgmFieldGroupCreate(handle_t connection, int count, const uint16_t *fields,
                                  const char *name, handle_t *group)
{
    return ENGINE_CALL(connection, create_field_group(connection, count, fields, name, group));
}

EXPORTED int dcgmFieldGroupDestroy(handle_t connection, handle_t group)
{
    return ENGINE_CALL(connection, destroy_field_group(group));
}

EXPORTED int dcgmWatchFields(handle_t connection, handle_t entities, handle_t fields,
                             int64_t period_us, double keep_seconds, int keep_samples)
{
    (void)keep_seconds;
    (void)keep_samples;
    return ENGINE_CALL(connection, start_watch(connection, entities, fields, period_us));
}

EXPORTED int dcgmUnwatchFields(handle_t connection, handle_t entities, handle_t fields)
{
    return ENGINE_CALL(connection, end_watch(connection, entities, fields));
}
