/* The video encoder and decoder, and frame-buffer capture (FBC). */
#include "standin.h"

struct fbc_stats {
    unsigned sessions, fps, latency;
};

struct encoder_session {
    unsigned id, pid, vgpu, codec, width, height, fps, latency;
};

struct fbc_session {
    unsigned id, pid, vgpu, display, type, flags;
    unsigned max_width, max_height, width, height, fps, latency;
};

static int read_fbc_stats(subject_t device, struct fbc_stats *stats)
{
    REQUIRE(stats);
    return READ(device, "fbc_stats", &stats->sessions, &stats->fps, &stats->latency);
}

/* Counts sessions. A capacity of zero asks only for the count. Unlike in a process list, it succeeds. */
static int count_sessions(subject_t device, const char *key, const char *stats_key, unsigned *count,
                          const void *sessions)
{
    REQUIRE(count && (sessions || *count == 0));
    unsigned capacity = *count, found = 0;
    FOR_EACH_LINE(line, key) {
        if (line->subject == device) {
            TRY(line->status);
            found++;
        }
    }
    if (found == 0 && !script_find(device, stats_key, NO_ITEM))
        return NOT_SUPPORTED;
    *count = found;
    return capacity > 0 && capacity < found ? INSUFFICIENT_SIZE : SUCCESS;
}

static int list_encoder_sessions(subject_t device, unsigned *count, struct encoder_session *session)
{
    bool wants_list = count && *count > 0;
    TRY(count_sessions(device, "encoder_session", "encoder_stats", count, session));
    FOR_EACH_LINE(line, "encoder_session") {
        if (!wants_list || line->subject != device)
            continue;
        *session = (struct encoder_session){.id = line->item};
        TRY(READ_ITEM(device, "encoder_session", line->item, &session->pid, &session->codec,
                      &session->width, &session->height, &session->fps, &session->latency));
        session++;
    }
    return SUCCESS;
}

static int list_fbc_sessions(subject_t device, unsigned *count, struct fbc_session *session)
{
    bool wants_list = count && *count > 0;
    TRY(count_sessions(device, "fbc_session", "fbc_stats", count, session));
    FOR_EACH_LINE(line, "fbc_session") {
        if (!wants_list || line->subject != device)
            continue;
        *session = (struct fbc_session){.id = line->item};
        TRY(READ_ITEM(device, "fbc_session", line->item, &session->pid, &session->type,
                      &session->width, &session->height, &session->fps, &session->latency));
        session->max_width = session->width;
        session->max_height = session->height;
        session++;
    }
    return SUCCESS;
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetEncoderUtilization(subject_t device, unsigned *percent,
                                                            unsigned *period_us)
{
    return DEVICE_CALL(device, READ(device, "encoder_util", percent, period_us));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetDecoderUtilization(subject_t device, unsigned *percent,
                                                            unsigned *period_us)
{
    return DEVICE_CALL(device, READ(device, "decoder_util", percent, period_us));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetEncoderStats(subject_t device, unsigned *sessions,
                                                      unsigned *fps, unsigned *latency)
{
    return DEVICE_CALL(device, READ(device, "encoder_stats", sessions, fps, latency));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetEncoderSessions(subject_t device, unsigned *count,
                                                         struct encoder_session *sessions)
{
    return DEVICE_CALL(device, list_encoder_sessions(device, count, sessions));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetFBCStats(subject_t device, struct fbc_stats *stats)
{
    return DEVICE_CALL(device, read_fbc_stats(device, stats));
}

EXPORTED_UNLESS_MINIMAL int nvmlDeviceGetFBCSessions(subject_t device, unsigned *count,
                                                     struct fbc_session *sessions)
{
    return DEVICE_CALL(device, list_fbc_sessions(device, count, sessions));
}
