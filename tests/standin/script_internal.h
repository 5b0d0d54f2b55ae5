/* What the files that implement script.h share. */
#ifndef STANDIN_SCRIPT_INTERNAL_H
#define STANDIN_SCRIPT_INTERNAL_H

#include "script.h"

#pragma GCC visibility push(hidden)

enum { MAX_KEYS = 128 };

/* host.c */
extern char library_directory[];
void die(const char *problem, const char *where) __attribute__((noreturn));

/* script_parse.c */
const struct key *key_named(const char *name);
bool is_absence(const char *word);
struct line *parse_line(char *text, bool *removes);

/* script_table.c */
void add_line(struct line *line, bool removes);
void index_lines(void);
void clear_lines(void);
const struct line *find_for_symbol(const char *key, const char *symbol);

/* script_load.c */
void reload_if_changed(void);
void unload_script(void);

#pragma GCC visibility pop
#endif
