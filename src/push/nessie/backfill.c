#include "src/push/nessie/backfill.h"

#include "src/base/text.h"
#include "src/push/nessie/staging_branch.h"

#define PAGE_COMMITS 50

static json_t *line_for(const struct floe_pass *pass, const char *ref, const json_t *entry,
                        const floe_receipt *receipt, GError **error)
{
    g_autoptr(GTree) change = floe_change_new();
    struct floe_base_commit parent = {pass->mirror, {.hash = floe_nessie_parent_of(entry)}};
    json_t *tables =
        floe_change_add(change, entry, error) ? floe_change_tables(change, parent, error) : NULL;
    if (!tables)
        return NULL;
    return json_pack("{sn ss ss ss so sn sn sI sb}", "time", "ref", ref, "source_hash",
                     receipt->source, "target_hash", floe_nessie_hash_of(entry), "tables", tables,
                     "files", "bytes", "skipped_commits", (json_int_t)receipt->skipped, "recovered",
                     true);
}

/* Adds the lines of the batch from the branch's tip back. */
static bool gather(const struct floe_pass *pass, const struct floe_nessie_ref *branch,
                   const char *batch, json_t *lines, GError **error)
{
    for (g_autofree char *hash = g_strdup(branch->hash); hash;) {
        g_autoptr(json_t) log =
            floe_nessie_log(pass->mirror, hash, PAGE_COMMITS, FLOE_NESSIE_OPERATIONS, error);
        if (!log)
            return false;
        for (size_t i = 0; i < json_array_size(log); i++) {
            const json_t *entry = json_array_get(log, i);
            g_auto(floe_receipt) receipt = floe_receipt_of(entry);
            if (!g_str_equal(receipt.batch, batch))
                return true;
            json_t *line =
                line_for(pass, floe_staging_branch_purpose(branch->name), entry, &receipt, error);
            if (!line)
                return false;
            json_array_append_new(lines, line);
        }
        floe_text_set(&hash, floe_nessie_parent_of(json_array_get(log, PAGE_COMMITS - 1)));
    }
    return true;
}

bool floe_backfill(const struct floe_pass *pass, const struct floe_nessie_ref *branch,
                   GError **error)
{
    g_autoptr(json_t) log =
        floe_nessie_log(pass->mirror, branch->hash, 1, FLOE_NESSIE_BRIEF, error);
    const json_t *tip = json_array_get(log, 0);
    if (!tip)
        return log;
    g_auto(floe_receipt) receipt = floe_receipt_of(tip);
    /* Before its first commit, a branch is at another's. */
    if (!g_str_has_prefix(receipt.batch, branch->name))
        return true;
    bool is_shown;
    g_autoptr(json_t) lines = json_array();
    if (!floe_commit_map_reaches(pass->commit_map, tip, &is_shown, error) ||
        (is_shown && !gather(pass, branch, receipt.batch, lines, error)))
        return false;
    for (size_t i = json_array_size(lines); i-- > 0;) {
        if (!floe_replay_audit(pass, json_array_get(lines, i), error))
            return false;
    }
    return true;
}
