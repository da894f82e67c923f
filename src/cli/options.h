/* The command line, parsed. */
#pragma once

#include "src/replica/replica.h"

enum floe_exit {
    FLOE_EXIT_DONE = 0,
    FLOE_EXIT_FAILED = 1,
    FLOE_EXIT_USAGE = 2,
};

/* Bits, so that an option can name the commands that take it. */
enum floe_command_id {
    FLOE_MOUNT = 1 << 0,
    FLOE_UNMOUNT = 1 << 1,
    FLOE_PREFETCH = 1 << 2,
    FLOE_STATUS = 1 << 3,
};

/* Strings are borrowed from argv. */
typedef struct floe_options {
    GPtrArray *operands;
    const char *cache;
    const char *root;
    const char *at;
    GArray *remaps; /* struct floe_remap */
    GHashTable *settings;
    /* These are NULL-terminated: */
    GPtrArray *fuse_options;
    GPtrArray *refs;
    GPtrArray *include;
    GPtrArray *exclude;

    enum floe_history history;
    bool has_history;
    int64_t timeout_ms;
    int64_t interval_ms;
    bool no_background;
    bool foreground;
    bool json;
    bool help;
} floe_options;

/* Parses what follows the command's name. Every failure is wrong usage. */
floe_options *floe_options_parse(enum floe_command_id command, char **arguments, GError **error);
void floe_options_free(floe_options *options);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_options, floe_options_free)

/* Lists the options that any of `commands` takes, on stdout. */
void floe_options_print_help(unsigned commands);

/* The cache of a normalised source: --cache, or else its default. Absolute. */
char *floe_options_cache_folder(const floe_options *options, const char *source);

/* A replica's settings, but for those of a mount. `address` is the source as typed. */
struct floe_replica_config floe_options_config(const floe_options *options, const char *address,
                                               const char *source, const char *cache_folder);
