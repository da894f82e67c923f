/* A file on its way into HDFS: written under a hidden name, checked, and then renamed.
 * Every call blocks. */
#pragma once

#include "src/store/hdfs/call.h"

typedef struct floe_hdfs_draft floe_hdfs_draft;

/* Makes no request. */
floe_hdfs_draft *floe_hdfs_draft_new(struct floe_webhdfs *hdfs, const char *uri);

/* Discards the file, unless it was published. */
void floe_hdfs_draft_free(floe_hdfs_draft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_hdfs_draft, floe_hdfs_draft_free)

bool floe_hdfs_draft_append(floe_hdfs_draft *draft, struct floe_span bytes, GError **error);

/* After at least one append, which may be empty. */
bool floe_hdfs_draft_publish(floe_hdfs_draft *draft, enum floe_put_mode mode, GError **error);
