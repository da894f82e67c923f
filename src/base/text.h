/* What GLib 2.74 lacks for strings. */
#pragma once

#include <glib.h>

/* Frees `*field`, and sets it to a copy of `text`, which may be NULL. */
static inline void floe_text_set(char **field, const char *text)
{
    char *copy = g_strdup(text);
    g_free(*field);
    *field = copy;
}
