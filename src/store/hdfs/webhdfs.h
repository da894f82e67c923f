/* HDFS as a store, through its REST API: webhdfs://, swebhdfs://, and hdfs:// at the
 * addresses in a setting. A file's tag is its inode and its modification time. */
#pragma once

#include "src/http/http.h"
#include "src/store/backend.h"
#include "src/store/hdfs/path.h"

/* Borrows its arguments. Bad settings are reported only when HDFS is asked for. */
struct floe_backend *floe_webhdfs_store_new(floe_http *http, GHashTable *settings);

bool floe_is_hdfs(const char *uri);

/* The setting that tells the cluster of a URI which names none; else NULL. */
char *floe_webhdfs_endpoint(GHashTable *settings, const char *uri);

/* The namenodes of the cluster that a URI leads to, with commas between. Free it. */
char *floe_webhdfs_namenodes(GHashTable *settings, const char *uri);

/* Adds the key of every setting, as a static string. */
void floe_webhdfs_setting_names(GPtrArray *names);

/* The methods for the `sink` of a floe_webhdfs. */
extern const struct floe_sink floe_webhdfs_sink;
