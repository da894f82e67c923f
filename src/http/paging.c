#include "src/http/paging.h"

#define MAX_PAGES 100000

bool floe_paging_turn(floe_paging *paging, const char *token, GError **error)
{
    paging->token = NULL;
    if (!token || !*token)
        return true;
    if (!paging->seen)
        paging->seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (g_hash_table_contains(paging->seen, token))
        return floe_fail(error, ELOOP, "the server repeats a page token, so its pages never end");
    if (g_hash_table_size(paging->seen) >= MAX_PAGES)
        return floe_fail(error, ELOOP, "the listing has over %d pages", MAX_PAGES);
    char *copy = g_strdup(token);
    g_hash_table_add(paging->seen, copy);
    paging->token = copy;
    return true;
}

void floe_paging_clear(floe_paging *paging)
{
    g_clear_pointer(&paging->seen, g_hash_table_unref);
    paging->token = NULL;
}
