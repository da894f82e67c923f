#include "src/push/nessie/compare.h"

#define GRANT                                                                                      \
    "allow READ_CONTENT_KEY and READ_ENTITY_VALUE on this reference, or leave it out of --ref"

/* Servers add and omit empty fields as they see fit, so only these are compared. */
static bool is_same_content(const json_t *wanted, const json_t *held)
{
    static const char *const fields[] = {"type",   "metadataLocation", "snapshotId", "schemaId",
                                         "specId", "sortOrderId",      "versionId"};
    if (!wanted || !held)
        return wanted == held;
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++) {
        const json_t *value = json_object_get(wanted, fields[i]);
        if (value && !json_is_null(value) && !json_equal(value, json_object_get(held, fields[i])))
            return false;
    }
    const json_t *ours = json_object_get(wanted, "properties");
    const json_t *theirs = json_object_get(held, "properties");
    return json_object_size(ours) + json_object_size(theirs) == 0 || json_equal(ours, theirs);
}

/* Nessie gives a commit that changes nothing no list of operations, and an empty list to one
 * whose operations are all hidden. */
static bool check_truly_empty(const struct floe_pass *pass, const struct floe_nessie_ref *source,
                              GError **error)
{
    g_autoptr(json_t) log = floe_nessie_operations(pass->source, source, 1, error);
    const json_t *operations = json_object_get(json_array_get(log, 0), "operations");
    if (json_is_array(operations) && json_array_size(operations) == 0)
        return floe_fail(error, EACCES, "the source hides all of its keys; " GRANT);
    return log;
}

/* Adds to `ids` the namespaces above a key, which the mirror has even where the source has not. */
static void add_namespaces(json_t *ids, const json_t *key)
{
    g_autoptr(json_t) above = json_array();
    for (size_t i = 0; i + 1 < json_array_size(key); i++) {
        json_array_append(above, json_array_get(key, i));
        g_autofree char *id = floe_nessie_key_id(above);
        json_object_set_new(ids, id, json_true());
    }
}

/* A key that is not listed may only be hidden, so it is asked for by name before it is dropped. */
static bool add_drops(const struct floe_pass *pass, const struct floe_nessie_ref *source,
                      GTree *change, json_t *held, GError **error)
{
    g_autoptr(json_t) namespaces = json_object();
    for (GTreeNode *node = g_tree_node_first(change); node; node = g_tree_node_next(node))
        add_namespaces(namespaces, ((struct floe_key_change *)g_tree_node_value(node))->key);
    g_autoptr(json_t) keys = json_array();
    const char *id;
    json_t *entry;
    json_object_foreach (held, id, entry) {
        if (g_tree_lookup(change, id) || json_object_get(namespaces, id))
            continue;
        json_t *key = json_object_get(entry, "key");
        json_array_append(keys, key);
        g_tree_insert(change, g_strdup(id), floe_key_change_new(key, source->hash, NULL));
    }
    g_autoptr(json_t) hidden = floe_nessie_contents(pass->source, source, keys, error);
    if (!hidden) {
        g_prefix_error(error, "the source does not list keys that the mirror has: ");
        return false;
    }
    if (json_object_size(hidden) == 0)
        return true;
    const struct floe_key_change *first =
        g_tree_lookup(change, json_object_iter_key(json_object_iter(hidden)));
    g_autofree char *name = first ? floe_key_words(first->key) : g_strdup("keys");
    return floe_fail(error, EACCES, "the source has %s, but does not list it; " GRANT, name);
}

/* Leaves in `change` only what the mirror holds otherwise. */
static void drop_matches(GTree *change, struct floe_outcome *outcome)
{
    g_autoptr(GPtrArray) key_changes = floe_change_key_changes(change);
    for (guint i = 0; i < key_changes->len; i++) {
        const struct floe_key_change *key_change = key_changes->pdata[i];
        if (!is_same_content(key_change->content, key_change->held))
            continue;
        outcome->files += key_change->files;
        outcome->bytes += key_change->bytes;
        g_autofree char *id = floe_nessie_key_id(key_change->key);
        g_tree_remove(change, id);
    }
}

static bool read_source(const struct floe_pass *pass, const struct floe_nessie_ref *source,
                        GTree *change, GPtrArray *paths, GError **error)
{
    if (g_str_equal(source->hash, pass->empty))
        return true;
    if (!floe_change_seed(change, pass->source, source, error))
        return false;
    for (GTreeNode *node = g_tree_node_first(change); node; node = g_tree_node_next(node)) {
        const struct floe_key_change *key_change = g_tree_node_value(node);
        if (g_strcmp0(floe_json_string(key_change->original, "type"), "NAMESPACE") != 0)
            g_ptr_array_add(paths, floe_key_path(key_change->key));
    }
    return g_tree_nnodes(change) > 0 || check_truly_empty(pass, source, error);
}

bool floe_compare_heads(const struct floe_pass *pass, const struct floe_nessie_ref *wanted,
                        struct floe_outcome *outcome, GPtrArray *paths, GError **error)
{
    /* A dry run has left the reference where it was, so there is no head to compare with. */
    bool is_in_place = !pass->rehearsed || !outcome->action;
    const struct floe_mark *head =
        is_in_place ? floe_commit_map_mark(pass->commit_map, outcome->hash) : NULL;
    struct floe_nessie_ref source = {.name = wanted->name,
                                     .hash = head ? head->source : outcome->source_hash};
    g_autoptr(GTree) change = floe_change_new();
    if (!read_source(pass, &source, change, paths, error))
        return false;
    if (!head || g_str_equal(head->hash, pass->empty))
        return true;

    struct floe_nessie_ref mirror = {wanted->name, wanted->is_tag, head->hash};
    g_autoptr(json_t) held = floe_nessie_list(pass->mirror, &mirror, error);
    if (!held || !add_drops(pass, &source, change, held, error))
        return false;
    for (GTreeNode *node = g_tree_node_first(change); node; node = g_tree_node_next(node)) {
        struct floe_key_change *key_change = g_tree_node_value(node);
        const json_t *entry = json_object_get(held, g_tree_node_key(node));
        key_change->held = json_object_get(entry, "content");
    }
    g_autoptr(GPtrArray) key_changes = floe_change_key_changes(change);
    if (!floe_content_copy_check(pass->content_copy, key_changes, error))
        return false;
    drop_matches(change, outcome);
    if (g_tree_nnodes(change) > 0)
        return floe_replay_mend(pass, &mirror, change, outcome, error);
    if (outcome->files > 0 && !outcome->action)
        outcome->action = "mended";
    return true;
}
