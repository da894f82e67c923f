/* The text of AWS's config and credentials files. INI libraries cut long lines, such as
 * a session token's, or miss the nesting that these files have. Bytes in, no I/O. */
#pragma once

#include "src/base/error.h"

/* Maps "profile NAME" and "services NAME" to tables of settings. */
GHashTable *floe_aws_sections_new(void);

/* Adds a file's settings over those that `sections` has. A nested one is named
 * "OUTER.INNER". No error quotes the text. */
bool floe_aws_sections_parse(GHashTable *sections, const char *text, bool is_credentials_file,
                             GError **error);
