/* What WebHDFS says of files and folders. Bytes in, no I/O. */
#pragma once

#include "src/base/error.h"
#include "src/base/span.h"

struct floe_hdfs_status {
    bool is_folder;
    bool has_children;
    uint64_t size;
    uint64_t block_bytes;
    int64_t inode;
    int64_t modified_ms;
};

/* Parses the answer to GETFILESTATUS. */
bool floe_hdfs_status_parse(struct floe_span body, struct floe_hdfs_status *status, GError **error);

char *floe_hdfs_tag(const struct floe_hdfs_status *status);

typedef void floe_hdfs_entry_fn(void *data, const char *name,
                                const struct floe_hdfs_status *status);

/* The query for a page of a listing. `token` is NULL for the first. */
char *floe_hdfs_page_query(const char *token);

/* Visits a page's files and folders, but not the drafts, and sets `*next_token` unless it is
 * the last. */
bool floe_hdfs_page_parse(struct floe_span body, floe_hdfs_entry_fn *visit, void *data,
                          char **next_token, GError **error);
