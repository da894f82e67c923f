/* The syntax of a --config file. INI libraries cut long lines, such as a token's, take an
 * indented line for the rest of the one above, or have no keys above the first section. */
#pragma once

#include "src/base/error.h"

/* A line that says something: [KEY VALUE], KEY = VALUE, or either without its VALUE. */
struct floe_config_line {
    unsigned number;
    bool is_title;
    char *key;
    char *value; /* without quotes; may be NULL */
};

/* Returns an array of struct floe_config_line. No error quotes the text. */
GArray *floe_config_text_read(const char *path, GError **error);
