/* The command line and its --config file, parsed. */
#pragma once

#include "src/cli/config/config.h"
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
    FLOE_WAIT = 1 << 4,
    FLOE_GC = 1 << 5,
    FLOE_VERIFY = 1 << 6,
    FLOE_PUSH = 1 << 7,
    FLOE_PLAN = 1 << 8,
    FLOE_APPLY = 1 << 9,
};

#define FLOE_WITH_TARGETS (FLOE_PUSH | FLOE_PLAN | FLOE_APPLY)

/* Strings are borrowed from argv and from `file`. */
typedef struct floe_options {
    char **arguments;    /* as given to floe_options_parse */
    GPtrArray *operands; /* with those that --config supplies */
    floe_config *file;   /* never NULL */
    GHashTable *typed;   /* the names of the options on the command line */
    const char *cache;
    const char *root;
    const char *at;
    const char *config;
    const char *catalog; /* of --register; see floe_options_destinations */
    const char *audit;
    const char *metrics;
    const char *log_level;       /* error, warning, info or debug */
    GArray *remaps;              /* struct floe_remap */
    GHashTable *shared_settings; /* of --set and the top of --config */
    GHashTable *settings;        /* the source's */
    /* These are NULL-terminated: */
    GPtrArray *fuse_options;
    GPtrArray *refs;
    GPtrArray *include;
    GPtrArray *exclude;
    GPtrArray *partitions; /* each NAME=VALUE, with a NAME */

    enum floe_history history;
    int64_t timeout_ms;
    int64_t interval_ms;
    int64_t retain_ms;
    int64_t max_lag_ms; /* 0 unless given */
    int64_t snapshot_id;
    uint64_t cache_size;
    uint64_t bwlimit;
    uint64_t part_size; /* 0 unless given */
    bool has_timeout;
    bool has_retain;
    bool has_snapshot;
    bool publishes_complete;
    bool guesses_version;
    bool accepts_drops;
    bool complete;
    bool dry_run;
    bool repair;
    bool no_background;
    bool foreground;
    bool follow;
    bool prune;
    bool watch;
    bool check;
    bool json;
    bool help;
} floe_options;

/* Parses what follows the command's name. Every failure is wrong usage. */
floe_options *floe_options_parse(enum floe_command_id command, char **arguments, GError **error);
void floe_options_free(floe_options *options);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_options, floe_options_free)
