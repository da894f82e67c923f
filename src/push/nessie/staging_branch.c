#include "src/push/nessie/staging_branch.h"

#include "src/base/text.h"

#define BRANCH_PREFIX "floefs-staging-"

floe_stage *floe_stage_new(floe_api *api, floe_ledger *ledger, const struct floe_nessie_ref *ref,
                           const struct floe_mark *base)
{
    floe_stage stage = {.api = api,
                        .ledger = ledger,
                        .name = ref->name,
                        .is_tag = ref->is_tag,
                        .shown = g_strdup(ref->hash),
                        .base = g_strdup(base->hash),
                        .tip = g_strdup(base->hash),
                        .clock_us = base->clock_us};
    return g_memdup2(&stage, sizeof stage);
}

void floe_stage_free(floe_stage *stage)
{
    if (stage->branch && !stage->keeps_branch)
        floe_nessie_move(stage->api, &(struct floe_nessie_ref){stage->branch, false, stage->tip},
                         NULL, NULL);
    g_free(stage->branch);
    g_free(stage->shown);
    g_free(stage->base);
    g_free(stage->tip);
    g_free(stage);
}

static bool open_branch(floe_stage *stage, GError **error)
{
    g_autofree char *name =
        g_strdup_printf(BRANCH_PREFIX "%08x%08x/%s", g_random_int(), g_random_int(), stage->name);
    if (!floe_nessie_move(stage->api, &(struct floe_nessie_ref){.name = name}, stage->tip, error))
        return false;
    stage->branch = g_steal_pointer(&name);
    return true;
}

bool floe_stage_commit(floe_stage *stage, const json_t *entry, uint64_t skipped, json_t *operations,
                       GError **error)
{
    if (!stage->branch && !open_branch(stage, error))
        return false;
    g_autofree char *batch = g_strdup_printf("%s %u", stage->branch, stage->batch);
    g_autoptr(json_t) meta = floe_ledger_stamp(stage->ledger, entry, stage->tip, batch, skipped,
                                               stage->retain_ms, &stage->clock_us);
    struct floe_nessie_ref branch = {stage->branch, false, stage->tip};
    g_autofree char *hash = floe_nessie_append(stage->api, &branch, meta, operations, error);
    if (!hash)
        return false;
    floe_text_set(&stage->tip, hash);
    stage->count++;
    return true;
}

bool floe_stage_show(floe_stage *stage, GError **error)
{
    struct floe_nessie_ref ref = {stage->name, stage->is_tag, stage->shown};
    if (g_strcmp0(stage->shown, stage->tip) == 0)
        return true;
    if (!floe_ledger_take(stage->ledger, stage->tip, stage->base, stage->count, error) ||
        !floe_nessie_move(stage->api, &ref, stage->tip, error))
        return false;
    floe_text_set(&stage->shown, stage->tip);
    floe_text_set(&stage->base, stage->tip);
    stage->count = 0;
    stage->batch++;
    return true;
}

const char *floe_stage_purpose(const char *name)
{
    const char *slash = g_str_has_prefix(name, BRANCH_PREFIX) ? strchr(name, '/') : NULL;
    return slash ? slash + 1 : NULL;
}
