#include "src/store/drafts.h"

#include "src/base/uri.h"

char *floe_drafts_folder(const char *path)
{
    g_autofree char *folder = floe_uri_parent(path);
    return g_strconcat(folder, "/" FLOE_DRAFTS_FOLDER, NULL);
}

/* The file's own name may leave no space for more. */
char *floe_drafts_stem(const char *path)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA1, floe_uri_name(path), -1);
}

char *floe_drafts_choose(const char *path)
{
    g_autofree char *folder = floe_drafts_folder(path), *stem = floe_drafts_stem(path);
    g_autofree char *unique = g_uuid_string_random();
    return g_strconcat(folder, "/", stem, "-", unique, NULL);
}
