/* One table's way to one target: load a version, ship its files, commit it. */
#pragma once

#include "src/push/target/hadoop_commit.h"

/* Loads a version as this target is to have it, under --history and the table's own
 * replication.* properties. Fails with ENOMSG, saying why, if it is not to have the table. */
floe_edition *floe_delivery_load(const floe_courier *courier,
                                 const struct floe_catalog_entry *entry, GError **error);

/* Opens `*depot` for the edition at `path`, or checks that the open one is that table's. */
bool floe_delivery_open(floe_courier *courier, const char *path, const floe_edition *edition,
                        floe_depot **depot, GError **error);

/* Runs `attempt`, which uses `*depot`, and again while other pushers are the cause of its
 * failure. Every failure leaves `*depot` NULL. */
typedef bool floe_attempt_fn(void *data, GError **error);
bool floe_delivery_persist(floe_courier *courier, floe_depot **depot, floe_attempt_fn *attempt,
                           void *data, GError **error);

/* What a planned step or a follower changes about a delivery. All but `admit` may be NULL. */
struct floe_delivery_hooks {
    /* Judges whether the edition may follow the head. Called in each attempt, before any file is
     * shipped. ENOMSG skips the table. */
    bool (*admit)(void *data, floe_depot *depot, const floe_head *head, const floe_edition *edition,
                  GError **error);
    floe_reference_fn *visit; /* in a dry run, told of each file that the target lacks */
    /* Told of each edition that is loaded, before the target is asked. */
    void (*loaded)(void *data, const floe_edition *edition);
    /* Asked just before a prune, which is put off unless it agrees. */
    bool (*may_prune)(void *data, const floe_depot *depot);
    void *data;
};

/* Logs that a catalog has been believed, and takes the depot back to the edition. */
void floe_delivery_warn_of_rollback(const floe_depot *depot, const floe_edition *edition);

/* Makes the entry's version the current one in the target, and prunes if asked to. `*depot` is
 * NULL at first, and kept between a table's versions. Blocks. Returns what
 * docs/reference/push.md gives for a table under --json, which tells of any failure too. */
json_t *floe_deliver(floe_courier *courier, const struct floe_catalog_entry *entry,
                     floe_depot **depot, const struct floe_delivery_hooks *hooks);
