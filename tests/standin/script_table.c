/* Holds the script's current lines, and answers look-ups in them. */
#include "script_internal.h"

#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 1021, KNOWN_NAMES = 251 };

/* A list of lines for each key, indexed by the key's position in the dialect. */
static struct line *lines[MAX_KEYS];
/* The same lines, hashed by subject, key and item. */
static struct line *buckets[BUCKETS];

static bool replaces(const struct line *newer, const struct line *older)
{
    if (newer->subject != older->subject)
        return false;
    if (newer->symbol && older->symbol)
        return strcmp(newer->symbol, older->symbol) == 0;
    return newer->item == NO_ITEM || newer->item == older->item;
}

/* Frees the lines that `newer` replaces, and returns the link at the end of the key's list. */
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

/* Takes ownership of a line. It replaces the earlier ones of the same subject, key and item. */
void add_line(struct line *line, bool removes)
{
    struct line **end = drop_replaced_lines(line);
    if (removes)
        free(line);
    else
        *end = line;
}

void clear_lines(void)
{
    for (struct line **first = lines; first < lines + MAX_KEYS; first++) {
        while (*first) {
            struct line *next = (*first)->next;
            free(*first);
            *first = next;
        }
    }
    memset(buckets, 0, sizeof buckets);
}

static struct line **bucket_of(subject_t subject, const struct key *key, item_t item)
{
    return &buckets[((subject * MAX_KEYS + (key - script_dialect.keys)) * 8191 + item) % BUCKETS];
}

const struct line *find_for_symbol(const char *key, const char *symbol)
{
    FOR_EACH_LINE(line, key)
        if (line->symbol && strcmp(line->symbol, symbol) == 0)
            return line;
    return NULL;
}

/* Builds the hash table and applies the `noise` lines, once all lines are added. */
void index_lines(void)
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
}

/* Finds a key by name, through a cache that is indexed by the name's address. */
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

/* Prefers the item's own line. A line for all items removes those, so one that exists is newer. */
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
