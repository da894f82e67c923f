#include "src/catalog/nessie/reply.h"

#define SHORTEST_HASH 8
#define LONGEST_HASH 64

bool floe_nessie_is_hash(const char *text)
{
    size_t length = text ? strspn(text, "0123456789abcdefABCDEF") : 0;
    return length >= SHORTEST_HASH && length <= LONGEST_HASH && text[length] == '\0';
}

bool floe_nessie_lacks(GError **error, const char *what)
{
    return floe_fail(error, EBADMSG,
                     "the catalog's reply lacks %s; the source must be Nessie's API v2, as in "
                     "nessie+https://HOST/api/v2",
                     what);
}

json_t *floe_nessie_page(const json_t *reply, const char *key, floe_paging *pages, GError **error)
{
    json_t *items = json_object_get(reply, key);
    bool has_more = json_is_true(json_object_get(reply, "hasMore"));
    const char *token = has_more ? floe_json_string(reply, "token") : NULL;
    if (!json_is_array(items) || (has_more && !(token && *token))) {
        floe_nessie_lacks(error, json_is_array(items) ? "the next page's token" : key);
        return NULL;
    }
    return floe_paging_turn(pages, token, error) ? items : NULL;
}
