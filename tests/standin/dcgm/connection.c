/* Initialisation and shutdown, and connections to a simulated host engine. */
#include "standin.h"

/* In the order of the `engine` key's items. */
enum engine_state { ENGINE_UP, ENGINE_DOWN };
enum { MAX_CONNECTIONS = 64 };

struct connection {
    handle_t handle; /* 0 for a free slot; never reused */
    unsigned outages_seen;
    bool is_lost;
};

static bool initialised;
static struct connection connections[MAX_CONNECTIONS];
static handle_t last_handle;

static bool engine_is_down(void)
{
    bool is_down = false;
    FOR_EACH_LINE(line, "engine")
        is_down = line->item == ENGINE_DOWN;
    return is_down;
}

/* Counts `engine down` lines, which also catches an outage that began and ended between two calls. */
static unsigned count_outages(void)
{
    const struct line *line = script_find(THE_SYSTEM, "engine", ENGINE_DOWN);
    return line ? line->times_given : 0;
}

static void apply_outages(void)
{
    bool is_down = engine_is_down();
    unsigned outages = count_outages();
    for (struct connection *each = connections; each < connections + MAX_CONNECTIONS; each++) {
        if (each->handle && !each->is_lost && (is_down || outages > each->outages_seen)) {
            each->is_lost = true;
            release_groups_of(each->handle);
        }
        each->outages_seen = outages;
    }
}

static struct connection *find_slot(handle_t handle)
{
    for (struct connection *each = connections; each < connections + MAX_CONNECTIONS; each++)
        if (each->handle == handle)
            return each;
    return NULL;
}

int connection_status(handle_t handle)
{
    if (!initialised)
        return UNINITIALIZED;
    apply_outages();
    const struct connection *connection = handle ? find_slot(handle) : NULL;
    return connection && !connection->is_lost ? OK : CONNECTION_NOT_VALID;
}

static int open_connection(const char *address, const struct connect_parameters *parameters,
                           bool *is_logged, handle_t *handle)
{
    if (!initialised)
        return UNINITIALIZED;
    REQUIRE(address && *address && parameters && handle);
    if (parameters->version != CONNECT_VERSION)
        return VERSION_MISMATCH;
    if (!*is_logged)
        log_call("connect", address);
    *is_logged = true;
    TRY(script_fault(THE_SYSTEM, "connect"));
    apply_outages();
    if (engine_is_down())
        return CONNECTION_NOT_VALID;
    struct connection *slot = find_slot(0);
    if (!slot)
        return MAX_LIMIT;
    *handle = ++last_handle;
    *slot = (struct connection){.handle = *handle, .outages_seen = count_outages()};
    return OK;
}

static int close_connection(handle_t handle)
{
    struct connection *connection = handle ? find_slot(handle) : NULL;
    if (connection) {
        log_call("disconnect", NULL);
        release_groups_of(handle);
        connection->handle = 0;
    }
    return OK;
}

static int initialise(void)
{
    initialised = true;
    return OK;
}

static int shut_down(void)
{
    for (size_t i = 0; i < MAX_CONNECTIONS; i++)
        close_connection(connections[i].handle);
    initialised = false;
    return OK;
}

EXPORTED int dcgmInit(void) { return SCRIPTED_CALL(initialise()); }

EXPORTED int dcgmShutdown(void) { return SCRIPTED_CALL(shut_down()); }

EXPORTED int dcgmConnect_v2(const char *address, const struct connect_parameters *parameters,
                            handle_t *handle)
{
    bool is_logged = false; /* a hung call is retried many times, but logged once */
    return SCRIPTED_CALL(open_connection(address, parameters, &is_logged, handle));
}

EXPORTED int dcgmDisconnect(handle_t handle) { return SCRIPTED_CALL(close_connection(handle)); }
