/* Parses one line of a script. The parse_ functions return false or null on invalid text. */
#include "script_internal.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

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

/*
 * Finds the first key of this name. Different kinds of subject may have keys of the same name, and
 * look-ups use the first for all of them.
 */
const struct key *key_named(const char *name)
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

/* Parses `hang` or `error CODE`, which may replace any value. */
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

bool is_absence(const char *word) { return !strcmp(word, "na") || !strcmp(word, "blank"); }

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

/*
 * Allocates a line, or returns null if the text is blank or a comment. `removes` is set for a line
 * that only cancels earlier ones. Invalid text aborts the process.
 */
struct line *parse_line(char *text, bool *removes)
{
    strip_comment(text);
    if (!*text)
        return NULL;
    size_t blanks = 0;
    for (const char *each = text; *each; each++)
        blanks += strchr(BLANKS, *each) != NULL;
    /* Every value follows a blank, so `blanks` pointers are enough. The text is stored after them. */
    struct line *line = allocate_zeroed(sizeof *line + blanks * sizeof(char *) + strlen(text) + 1);
    char *rest = strcpy((char *)&line->values[blanks], text);
    line->item = NO_ITEM;
    line->times_given = 1;
    if (!parse_subject(take_word(&rest), &line->subject))
        die("unknown subject", text);
    const struct key *key = parse_key(take_word(&rest), line);
    if (!key)
        die("unknown key for this subject", text);
    if (key->item != ITEM_NONE && !is_removal(rest) && !parse_fault(rest, line) &&
        !parse_item(take_word(&rest), key, line))
        die("unknown item", text);
    *removes = is_removal(rest);
    if (!*removes && !parse_fault(rest, line) && !parse_values(rest, key->values, line))
        die("wrong values", text);
    return line;
}
