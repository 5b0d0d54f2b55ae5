/* Reads a stand-in's script, keeps it current, and answers look-ups in it. */
#define _GNU_SOURCE
#include "script.h"

#include <ctype.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define BLANKS " \t\r\n"

/* File times advance in kernel ticks, so a file this young may change again unnoticed. */
#define SETTLING_SECONDS 0.025L
enum { HANG_POLL_MICROSECONDS = 5000, MAX_KEYS = 128, BUCKETS = 1021, KNOWN_NAMES = 251 };

/* A file or directory as it was just before it was read. All zeros if it was missing. */
struct source {
    struct source *next;
    struct stat seen;
    char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char directory[PATH_MAX];
/* By the position of their key in the dialect. */
static struct line *lines[MAX_KEYS];
/* The same lines, by subject, key and item. */
static struct line *buckets[BUCKETS];
static struct source *sources;
static bool sources_settled, is_final;

static _Noreturn void die(const char *problem, const char *where)
{
    fprintf(stderr, "%s stand-in: %s: %s\n", script_dialect.name, problem, where);
    abort();
}

void *allocate_zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

static uint64_t microseconds_of(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * UINT64_C(1000000) + now.tv_nsec / 1000;
}

uint64_t unix_microseconds(void) { return microseconds_of(CLOCK_REALTIME); }
uint64_t monotonic_microseconds(void) { return microseconds_of(CLOCK_MONOTONIC); }
static long double seconds_of(struct timespec time) { return time.tv_sec + time.tv_nsec / 1e9L; }

/* Parsing. Each function returns false on text that the dialect does not allow. */

static char *take_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    *rest = word + strcspn(word, BLANKS);
    if (**rest)
        *(*rest)++ = '\0';
    *rest += strspn(*rest, BLANKS);
    return word;
}

static void strip_comment(char *text)
{
    char *end = text;
    while (*end && !(*end == '#' && (end == text || isspace((unsigned char)end[-1]))))
        end++;
    while (end > text && isspace((unsigned char)end[-1]))
        end--;
    *end = '\0';
}

static bool parse_subject(const char *word, subject_t *subject)
{
    unsigned index = 0, slice = 0;
    int length = 0;
    enum subject_kind kind;
    if (strcmp(word, "system") == 0)
        kind = SYSTEM;
    else if (sscanf(word, "gpu%u.mig%u%n", &index, &slice, &length) == 2)
        kind = SLICE;
    else if (sscanf(word, "gpu%u%n", &index, &length) == 1)
        kind = GPU;
    else if (sscanf(word, "unit%u%n", &index, &length) == 1)
        kind = UNIT;
    else
        return false;
    *subject = make_subject(kind, index, slice);
    return (kind == SYSTEM || !word[length]) && (index | slice) < SUBJECT_INDEX_LIMIT;
}

/* Kinds of subject may have keys of one name. The first of them stands for all in look-ups. */
static const struct key *key_named(const char *name)
{
    for (const struct key *key = script_dialect.keys; key->name; key++)
        if (strcmp(key->name, name) == 0)
            return key - script_dialect.keys < MAX_KEYS ? key : NULL;
    return NULL;
}

static const struct key *parse_key(const char *word, struct line *line)
{
    line->key = key_named(word);
    for (const struct key *key = line->key; key && key->name; key++)
        if (strcmp(key->name, word) == 0 && (key->subjects & kind_of(line->subject)))
            return key;
    return NULL;
}

static bool parse_item(const char *word, const struct key *key, struct line *line)
{
    unsigned id = 0, scope = 0;
    int length = 0;
    if (key->item == ITEM_SYMBOL) {
        line->symbol = word;
        line->item = 0;
        return *word;
    }
    if (key->item == ITEM_NAME) {
        const char *name = key->item_names;
        for (line->item = 0; *name; line->item++) {
            size_t size = strcspn(name, " ");
            if (size == strlen(word) && strncmp(name, word, size) == 0)
                return true;
            name += size + (name[size] == ' ');
        }
        return false;
    }
    bool scoped = key->item == ITEM_SCOPED;
    int parts = sscanf(word, "%u%n:%u%n", &id, &length, &scope, &length);
    line->item = scoped ? scoped_item(id, scope) : id;
    return (parts == 1 || (parts == 2 && scoped)) && !word[length];
}

/* Recognises the words that may stand in place of any value. */
static bool parse_fault(const char *rest, struct line *line)
{
    int code = 0, length = 0;
    if (strcmp(rest, "hang") == 0)
        code = STATUS_HANG;
    else if (sscanf(rest, "error %d%n", &code, &length) != 1 || rest[length])
        return false;
    line->status = code;
    return true;
}

static bool is_number(const char *word)
{
    char *end;
    (void)strtold(word, &end);
    return end != word && !*end;
}

static bool is_absence(const char *word) { return !strcmp(word, "na") || !strcmp(word, "blank"); }

static bool parse_values(char *rest, const char *type, struct line *line)
{
    bool optional = false;
    for (;; type += type[1] != '*') {
        if (*type == '?') {
            optional = true;
            type++;
        }
        if (!*rest)
            return optional || !*type;
        if (!*type || line->count == MAX_VALUES)
            return false;
        if (*type == 't') {
            line->values[line->count++] = rest;
            return true;
        }
        const char *word = take_word(&rest);
        if (*type != 'w' && !is_number(word) && !(*type == 'a' && is_absence(word)))
            return false;
        if (line->count < LENGTH(line->numbers))
            line->numbers[line->count] = strtold(word, NULL);
        line->values[line->count++] = word;
    }
}

static bool is_removal(const char *rest)
{
    return !strcmp(rest, "unset") || !strcmp(rest, "ok") || !strcmp(rest, "error 0");
}

static bool replaces(const struct line *newer, const struct line *older)
{
    if (newer->subject != older->subject)
        return false;
    if (newer->symbol && older->symbol)
        return strcmp(newer->symbol, older->symbol) == 0;
    return newer->item == NO_ITEM || newer->item == older->item;
}

/* Returns the link at the end of the list. */
static struct line **drop_replaced_lines(struct line *newer)
{
    struct line **link = &lines[newer->key - script_dialect.keys];
    while (*link) {
        struct line *older = *link;
        if (replaces(newer, older)) {
            newer->times_given += older->times_given;
            *link = older->next;
            free(older);
        } else {
            link = &older->next;
        }
    }
    return link;
}

static void add_line(const char *text, long double modified)
{
    size_t blanks = 0;
    for (const char *each = text; *each; each++)
        blanks += strchr(BLANKS, *each) != NULL;
    /* Every value follows a blank. */
    struct line *line = allocate_zeroed(sizeof *line + blanks * sizeof(char *) + strlen(text) + 1);
    char *rest = strcpy((char *)&line->values[blanks], text);
    line->item = NO_ITEM;
    line->times_given = 1;
    line->modified = modified;
    if (!parse_subject(take_word(&rest), &line->subject))
        die("unknown subject", text);
    const struct key *key = parse_key(take_word(&rest), line);
    if (!key)
        die("unknown key for this subject", text);
    if (key->item != ITEM_NONE && !is_removal(rest) && !parse_fault(rest, line) &&
        !parse_item(take_word(&rest), key, line))
        die("unknown item", text);

    struct line **end = drop_replaced_lines(line);
    if (is_removal(rest)) {
        free(line);
        return;
    }
    if (!parse_fault(rest, line) && !parse_values(rest, key->values, line))
        die("wrong values", text);
    *end = line;
}

/* Loading */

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
    /* The path may have been renamed over since `seen`, and counters need this file's time. */
    struct stat opened;
    if (fstat(fileno(file), &opened) != 0)
        die(strerror(errno), source->path);
    char *text = NULL;
    size_t capacity = 0;
    ssize_t length;
    while ((length = getline(&text, &capacity, file)) > 0 && text[length - 1] == '\n') {
        strip_comment(text);
        if (*text)
            add_line(text, seconds_of(opened.st_mtim));
    }
    free(text);
    fclose(file);
}

static void forget_script(void)
{
    for (struct line **first = lines; first < lines + MAX_KEYS; first++) {
        while (*first) {
            struct line *next = (*first)->next;
            free(*first);
            *first = next;
        }
    }
    memset(buckets, 0, sizeof buckets);
    while (sources) {
        struct source *next = sources->next;
        free(sources);
        sources = next;
    }
    sources_settled = is_final = false;
}

static struct line **bucket_of(subject_t subject, const struct key *key, item_t item)
{
    return &buckets[((subject * MAX_KEYS + (key - script_dialect.keys)) * 8191 + item) % BUCKETS];
}

static const struct line *find_for_symbol(const char *key, const char *symbol)
{
    FOR_EACH_LINE(line, key)
        if (line->symbol && strcmp(line->symbol, symbol) == 0)
            return line;
    return NULL;
}

static void index_lines(void)
{
    for (size_t key = 0; key < MAX_KEYS; key++) {
        const struct line *noise = lines[key] ? find_for_symbol("noise", lines[key]->key->name) : NULL;
        for (struct line *line = lines[key]; line; line = line->next) {
            struct line **bucket = bucket_of(line->subject, line->key, line->item);
            line->next_in_bucket = *bucket;
            *bucket = line;
            line->noise = noise ? line_number(noise, 0) / 100 : 0;
        }
    }
    is_final = script_integer_or(THE_SYSTEM, "final", 0);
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

static void lock_current_script(void)
{
    pthread_mutex_lock(&lock);
    if (is_final || is_current())
        return;
    forget_script();
    sources_settled = true;
    read_source(add_source(directory, script_dialect.name, ".script"));

    const char *drop_ins = add_source(directory, script_dialect.name, ".d")->path;
    struct dirent **entries = NULL;
    int count = scandir(drop_ins, &entries, is_visible, alphasort);
    for (int i = 0; i < count; i++) {
        read_source(add_source(drop_ins, entries[i]->d_name, ""));
        free(entries[i]);
    }
    free(entries);
    index_lines();
}

/* Only the directory is resolved, so that a symbolic link to the library has its own script. */
__attribute__((constructor)) static void locate_library(void)
{
    Dl_info library;
    char path[PATH_MAX];
    if (!dladdr(&lock, &library))
        die("cannot locate the library", "dladdr");
    snprintf(path, sizeof path, "%s", library.dli_fname);
    if (!realpath(dirname(path), directory))
        die(strerror(errno), library.dli_fname);
}

/* A client that loads and unloads the library repeatedly must not appear to leak. */
__attribute__((destructor)) static void release_script(void)
{
    if (pthread_mutex_trylock(&lock) == 0) {
        forget_script();
        pthread_mutex_unlock(&lock);
    }
}

int open_beside_library(const char *name, int flags)
{
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    int descriptor = open(path, flags | O_CLOEXEC);
    if (descriptor < 0)
        descriptor = open(path, flags | O_CLOEXEC | O_CREAT, 0666);
    if (descriptor < 0)
        die(strerror(errno), path);
    return descriptor;
}

void log_call(const char *call, const char *detail)
{
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%s.calls", script_dialect.name);
    int log = open_beside_library(name, O_WRONLY | O_APPEND);
    dprintf(log, "%s%s%s\n", call, detail ? " " : "", detail ? detail : "");
    close(log);
}

/* Calls */

static void sleep_unlocked(uint64_t microseconds)
{
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};
    pthread_mutex_unlock(&lock);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    lock_current_script();
}

void script_begin(const char *symbol)
{
    lock_current_script();
    if (script_integer_or(THE_SYSTEM, "calls", 0))
        log_call(symbol, NULL);
    const struct line *delay = find_for_symbol("delay", symbol);
    if (delay)
        sleep_unlocked(line_integer(delay, 0));
}

int script_failure_of(const char *symbol)
{
    const struct line *failure = find_for_symbol("fail", symbol);
    if (!failure)
        return 0;
    return failure->status ? failure->status : (int)line_number(failure, 0);
}

bool script_wait_if_hung(int status)
{
    if (status == STATUS_HANG)
        sleep_unlocked(HANG_POLL_MICROSECONDS);
    return status == STATUS_HANG;
}

void script_end(void) { pthread_mutex_unlock(&lock); }

/* Look-ups */

static const struct key *key_of_literal(const char *name)
{
    static struct known_name {
        const char *name;
        const struct key *key;
    } known[KNOWN_NAMES];
    struct known_name *entry = &known[(uintptr_t)name % KNOWN_NAMES];
    while (entry->name && entry->name != name)
        entry = &known[(entry - known + 1) % KNOWN_NAMES];
    if (!entry->name)
        *entry = (struct known_name){name, key_named(name)};
    if (!entry->key)
        die("look-up of an unknown key", name);
    return entry->key;
}

const struct line *script_first(const char *key)
{
    return lines[key_of_literal(key) - script_dialect.keys];
}

static const struct line *find_exactly(subject_t subject, const struct key *key, item_t item)
{
    const struct line *line = *bucket_of(subject, key, item);
    while (line && (line->subject != subject || line->key != key || line->item != item))
        line = line->next_in_bucket;
    return line;
}

/* A line for every item replaces those for single items, so any of these is the newer. */
const struct line *script_find(subject_t subject, const char *name, item_t item)
{
    const struct key *key = key_of_literal(name);
    if (!lines[key - script_dialect.keys])
        return NULL;
    return find_exactly(subject, key, item) ?: find_exactly(subject, key, NO_ITEM);
}

int script_get(subject_t subject, const char *key, item_t item, const struct line **line)
{
    *line = script_find(subject, key, item);
    return *line ? (*line)->status : script_dialect.not_supported;
}

int script_fault(subject_t subject, const char *key)
{
    const struct line *line = script_find(subject, key, NO_ITEM);
    return line ? line->status : 0;
}

uint64_t script_integer_or(subject_t subject, const char *key, uint64_t fallback)
{
    const struct line *line;
    return script_get(subject, key, NO_ITEM, &line) == 0 ? line_integer(line, 0) : fallback;
}

long double line_number(const struct line *line, unsigned position)
{
    static unsigned seed = 1;
    if (position >= LENGTH(line->numbers))
        return position < line->count ? strtold(line->values[position], NULL) : 0;
    if (position == 0 && line->noise > 0)
        return line->numbers[0] * (1 - line->noise * rand_r(&seed) / RAND_MAX);
    return line->numbers[position];
}

bool line_is_absent(const struct line *line, unsigned position)
{
    return position >= line->count || is_absence(line->values[position]);
}

long double line_counter(const struct line *line)
{
    if (line->count < 2)
        return line_number(line, 0);
    long double since = line->count > 2 ? line_number(line, 2) : line->modified;
    long double elapsed = unix_microseconds() / 1e6L - since;
    return line_number(line, 0) + line_number(line, 1) * (elapsed > 0 ? elapsed : 0);
}
