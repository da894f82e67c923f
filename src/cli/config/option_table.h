/* Every option: its names, the commands that take it, and how its value is read. The command
 * line, --config, fstab, the help, the manual page and the completion all go by this table. */
#pragma once

#include "src/cli/config/options.h"

/* `field` points at the option's member of floe_options. */
typedef bool floe_option_fn(floe_options *options, void *field, const char *value, GError **error);

struct floe_option {
    const char *name;
    const char *alias;
    const char *value; /* its name in the help; NULL for a flag */
    unsigned commands;
    floe_option_fn *parse;
    size_t field;
    const char *help;
};

/* Ends with a row that has no name. */
extern const struct floe_option floe_option_table[];

/* By a name or alias with its dashes, or as a key, without. NULL if there is none. */
const struct floe_option *floe_option_find(const char *name);
const struct floe_option *floe_option_for_key(const char *key);
const char *floe_option_key(const struct floe_option *option);

/* Whether a second value adds to the first. */
bool floe_option_repeats(const struct floe_option *option);

/* `value` is borrowed, and NULL if none was given. Errors call the option `name`. */
bool floe_option_take(const struct floe_option *option, floe_options *options, const char *name,
                      const char *value, GError **error);

bool floe_root_check(const char *root, GError **error);
