/* An open file of the mount. A read is answered from the cache, at once or when
 * its blocks have landed. */
#pragma once

#include "fuse/tree.h"
#include "src/replica/read/checker.h"
#include "src/replica/read/readahead.h"
#include "src/replica/replica.h"

typedef struct floe_reader floe_reader;

/* `object` is bound, or NULL for a hint. Takes both it and `node`. */
floe_reader *floe_reader_new(floe_replica *replica, floe_readahead *readahead,
                             floe_checker *checker, floe_node *node, floe_object *object);
void floe_reader_free(floe_reader *reader);

uint64_t floe_reader_size(const floe_reader *reader);

/* The cache's file, if the kernel may read it directly; else -1. Asked at the open. A file that
 * has yet to be checked is checked on the spot if it `is_needed`; else by this reader's own reads,
 * or in the background. */
int floe_reader_backing_fd(floe_reader *reader, bool is_needed);

/* Whether bytes that were served of the file in this run have proved wrong since. */
bool floe_reader_was_withdrawn(const floe_reader *reader);

void floe_reader_read(floe_reader *reader, floe_request *request, struct floe_range range);

/* Ends a request with EIO, and leaves the reason in the table's health and the log. */
void floe_table_fail_request(floe_replica *replica, floe_request *request, uint64_t table,
                             const GError *error);
