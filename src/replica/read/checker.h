/* Which cache files the kernel may read by passthrough, where no checksum is looked at: those
 * whose every block has been checked in this run, and which have not changed since. A file that
 * this run wrote is no exception, since its times cannot tell floefs's writes from another's.
 * Thread-safe. */
#pragma once

#include "src/replica/replica.h"

typedef struct floe_checker floe_checker;

floe_checker *floe_checker_new(floe_replica *replica);
/* Interrupt the replica first. */
void floe_checker_free(floe_checker *checker);

/* What any change to a cache file alters. */
struct floe_file_stamp {
    uint64_t inode;
    int64_t ctime_ns;
};

/* Begins a check that the caller makes by reading the object. False if the object is not durable,
 * or has changed so lately that a further change might leave the same stamp. */
bool floe_checker_begin(floe_object *object, struct floe_file_stamp *stamp);

/* Ends it, once every block has been found right. */
void floe_checker_end(floe_checker *checker, struct floe_object_id id,
                      struct floe_file_stamp stamp);

/* Whether the object, which has this id, is durable, checked and unchanged. */
bool floe_checker_has_passed(floe_checker *checker, struct floe_object_id id, floe_object *object);

/* Has it checked in the background, which gives way to readers. */
void floe_checker_queue(floe_checker *checker, struct floe_object_id id);

/* Checks it at once. Blocks. */
bool floe_checker_check_now(floe_checker *checker, struct floe_object_id id, floe_object *object);
