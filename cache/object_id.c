/* Objects' ids, and sets of them. */
#include "cache/object.h"

struct floe_object_id floe_object_id_of(const char *name)
{
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    g_checksum_update(checksum, (const guchar *)name, -1);
    uint8_t digest[32];
    gsize size = sizeof digest;
    g_checksum_get_digest(checksum, digest, &size);
    struct floe_object_id id;
    memcpy(id.bytes, digest, sizeof id.bytes);
    return id;
}

guint floe_object_id_hash(const void *id)
{
    guint hash;
    memcpy(&hash, id, sizeof hash);
    return hash;
}

gboolean floe_object_id_equal(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct floe_object_id)) == 0;
}

GHashTable *floe_object_set_new(void)
{
    return g_hash_table_new_full(floe_object_id_hash, floe_object_id_equal, g_free, NULL);
}

bool floe_object_set_add(GHashTable *set, struct floe_object_id id)
{
    return g_hash_table_add(set, g_memdup2(&id, sizeof id));
}

struct floe_object_hex floe_object_id_hex(struct floe_object_id id)
{
    struct floe_object_hex hex = {0};
    for (size_t i = 0; i < sizeof id.bytes; i++) {
        hex.text[2 * i] = "0123456789abcdef"[id.bytes[i] >> 4];
        hex.text[2 * i + 1] = "0123456789abcdef"[id.bytes[i] & 15];
    }
    return hex;
}
