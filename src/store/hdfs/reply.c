#include "src/store/hdfs/reply.h"

#include "src/base/json.h"
#include "src/base/uri.h"
#include "src/store/drafts.h"

#include <inttypes.h>

static bool fail_foreign(GError **error)
{
    return floe_fail(error, EPROTO, "the reply is not WebHDFS's; check the namenode's HTTP port");
}

static bool read_status(const json_t *json, struct floe_hdfs_status *status)
{
    const char *type = floe_json_string(json, "type");
    int64_t size = floe_json_integer(json, "length", -1);
    *status = (struct floe_hdfs_status){
        .is_folder = g_strcmp0(type, "DIRECTORY") == 0,
        .has_children = floe_json_integer(json, "childrenNum", 0) > 0,
        .size = (uint64_t)size,
        .block_bytes = (uint64_t)floe_json_integer(json, "blockSize", 0),
        .inode = floe_json_integer(json, "fileId", 0),
        .modified_ms = floe_json_integer(json, "modificationTime", 0),
    };
    return type && size >= 0;
}

bool floe_hdfs_status_parse(struct floe_span body, struct floe_hdfs_status *status, GError **error)
{
    g_autoptr(json_t) json = floe_json_parse(body, NULL);
    return read_status(json_object_get(json, "FileStatus"), status) || fail_foreign(error);
}

char *floe_hdfs_tag(const struct floe_hdfs_status *status)
{
    return g_strdup_printf("%" PRId64 "-%" PRId64, status->inode, status->modified_ms);
}

char *floe_hdfs_page_query(const char *token)
{
    g_autofree char *encoded = token ? floe_uri_encode(token, NULL) : NULL;
    return g_strconcat("LISTSTATUS_BATCH", token ? "&startAfter=" : NULL, encoded, NULL);
}

/* A file lists itself, with an empty name. */
static bool is_child(const char *name)
{
    static const char *const others[] = {"", ".", "..", FLOE_DRAFTS_FOLDER, NULL};
    return !strchr(name, '/') && !g_strv_contains(others, name);
}

bool floe_hdfs_page_parse(struct floe_span body, floe_hdfs_entry_fn *visit, void *data,
                          char **next_token, GError **error)
{
    g_autoptr(json_t) json = floe_json_parse(body, NULL);
    const json_t *listing = json_object_get(json, "DirectoryListing");
    const json_t *entries = json_object_get(
        json_object_get(json_object_get(listing, "partialListing"), "FileStatuses"), "FileStatus");
    int64_t remaining = floe_json_integer(listing, "remainingEntries", -1);
    if (!json_is_array(entries) || remaining < 0)
        return fail_foreign(error);
    const char *name = "";
    for (size_t i = 0; i < json_array_size(entries); i++) {
        struct floe_hdfs_status status;
        name = floe_json_string(json_array_get(entries, i), "pathSuffix");
        if (!name || !read_status(json_array_get(entries, i), &status))
            return fail_foreign(error);
        if (is_child(name))
            visit(data, name, &status);
    }
    if (remaining > 0 && !*name)
        return fail_foreign(error);
    *next_token = remaining > 0 ? g_strdup(name) : NULL;
    return true;
}
