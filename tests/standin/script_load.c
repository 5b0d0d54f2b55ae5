/* Reads the script's files, and reads them again when they change. */
#define _GNU_SOURCE
#include "script_internal.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* File times advance in kernel ticks, so a file this new can change again and keep the same time. */
#define SETTLING_SECONDS 0.025L

/* A file or directory, with its status just before it was read. That is all zeros if it was missing. */
struct source {
    struct source *next;
    struct stat seen;
    char path[];
};

static struct source *sources;
static bool sources_settled, is_final;

static long double seconds_of(struct timespec time) { return time.tv_sec + time.tv_nsec / 1e9L; }

static struct stat stat_or_zeros(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status : (struct stat){0};
}

static const struct source *add_source(const char *parent, const char *name, const char *suffix)
{
    size_t size = strlen(parent) + strlen(name) + strlen(suffix) + sizeof "/";
    struct source *source = allocate_zeroed(sizeof *source + size);
    snprintf(source->path, size, "%s/%s%s", parent, name, suffix);
    source->seen = stat_or_zeros(source->path);
    long double age = unix_microseconds() / 1e6L - seconds_of(source->seen.st_ctim);
    if (age > -SETTLING_SECONDS && age < SETTLING_SECONDS)
        sources_settled = false;
    source->next = sources;
    return sources = source;
}

static void read_source(const struct source *source)
{
    FILE *file = fopen(source->path, "re");
    if (!file) {
        if (errno != ENOENT)
            die(strerror(errno), source->path);
        return;
    }
    /* Counters need this file's mtime, and the path may have been replaced since `seen` was taken. */
    struct stat opened;
    if (fstat(fileno(file), &opened) != 0)
        die(strerror(errno), source->path);
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length;
    while ((length = getline(&text, &capacity, file)) > 0 && text[length - 1] == '\n') {
        bool removes;
        struct line *line = parse_line(text, &removes);
        if (line) {
            line->modified = seconds_of(opened.st_mtim);
            add_line(line, removes);
        }
    }
    free(text);
    fclose(file);
}

void unload_script(void)
{
    clear_lines();
    while (sources) {
        struct source *next = sources->next;
        free(sources);
        sources = next;
    }
    sources_settled = is_final = false;
}

static bool is_current(void)
{
    for (const struct source *source = sources; source; source = source->next) {
        struct stat now = stat_or_zeros(source->path);
        if (now.st_ino != source->seen.st_ino || now.st_size != source->seen.st_size ||
            seconds_of(now.st_ctim) != seconds_of(source->seen.st_ctim))
            return false;
    }
    return sources_settled;
}

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }

void reload_if_changed(void)
{
    if (is_final || is_current())
        return;
    unload_script();
    sources_settled = true;
    read_source(add_source(library_directory, script_dialect.name, ".script"));

    const char *drop_ins = add_source(library_directory, script_dialect.name, ".d")->path;
    struct dirent **entries = NULL;
    int count = scandir(drop_ins, &entries, is_visible, alphasort);
    for (int i = 0; i < count; i++) {
        read_source(add_source(drop_ins, entries[i]->d_name, ""));
        free(entries[i]);
    }
    free(entries);
    index_lines();
    is_final = script_integer_or(THE_SYSTEM, "final", 0);
}
