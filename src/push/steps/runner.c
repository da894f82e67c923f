#include "src/push/steps/runner.h"

#include "src/catalog/source.h"
#include "src/push/steps/parts.h"
#include "src/push/steps/version.h"
#include "src/push/table_push.h"
#include "src/push/target/copy_files.h"

/* The version that steps are being run for. Its survey serves one part after another: should the
 * target change meanwhile, a file is copied twice, or is left to the publish. */
struct load {
    char *subject; /* tells the steps that it serves */
    struct floe_catalog_entry entry;
    char *folder;
    floe_edition *edition;
    floe_depot *depot;
    floe_parts *parts;
};

struct floe_porter {
    const struct floe_porter_config *config;
    struct floe_errand errand;
    json_t *result;
    struct load load;
    floe_mirror *mirror;
    const floe_courier *mirrored;
};

floe_porter *floe_porter_new(const struct floe_porter_config *config)
{
    floe_porter *porter = g_new0(floe_porter, 1);
    porter->config = config;
    return porter;
}

static void load_clear(struct load *load)
{
    g_clear_pointer(&load->parts, floe_parts_free);
    g_clear_pointer(&load->depot, floe_depot_free);
    g_clear_pointer(&load->edition, floe_edition_free);
    floe_catalog_entry_clear(&load->entry);
    g_free(load->folder);
    g_free(load->subject);
    *load = (struct load){0};
}

void floe_porter_free(floe_porter *porter)
{
    load_clear(&porter->load);
    g_clear_pointer(&porter->mirror, floe_mirror_free);
    g_free(porter);
}

static bool find_courier(floe_porter *porter, GError **error)
{
    const floe_push_step *step = porter->errand.step;
    for (guint i = 0; i < porter->config->couriers->len; i++) {
        floe_courier *courier = porter->config->couriers->pdata[i];
        if (!g_str_equal(courier->destination->uri, step->target) ||
            g_strcmp0(courier->destination->name, step->target_name) != 0)
            continue;
        porter->errand.courier = courier;
        bool is_for_mirror = step->commit || step->heads;
        return floe_mirror_is_wanted(courier) == is_for_mirror ||
               floe_fail(error, EINVAL,
                         "it was planned %s a Nessie mirror; give the --register "
                         "of the plan",
                         is_for_mirror ? "for" : "without");
    }
    return floe_fail(
        error, EPERM,
        "that is not a target of this command; give the TARGET and --config of the plan");
}

static bool open_mirror(floe_porter *porter, GError **error)
{
    if (porter->mirror && porter->mirrored == porter->errand.courier)
        return true;
    g_clear_pointer(&porter->mirror, floe_mirror_free);
    porter->mirrored = porter->errand.courier;
    porter->mirror = floe_mirror_new(porter->errand.courier, error);
    return porter->mirror;
}

static bool take_version(void *data, const struct floe_mirror_version *version, GError **error)
{
    struct load *load = data;
    load->entry = floe_catalog_entry_copy(version->edition->entry);
    load->folder = g_strdup(version->folder);
    return true;
}

static bool find_version(floe_porter *porter, GError **error)
{
    const floe_push_step *step = porter->errand.step;
    if (step->commit)
        return open_mirror(porter, error) &&
               floe_mirror_visit(porter->mirror, step->commit, step->key, take_version,
                                 &porter->load, error);
    porter->load.folder = g_strdup(step->table);
    return floe_errand_find(&porter->errand, &porter->load.entry, error);
}

static bool survey(floe_porter *porter, GError **error)
{
    struct load *load = &porter->load;
    struct floe_errand *errand = &porter->errand;
    g_clear_pointer(&load->parts, floe_parts_free);
    load->parts = floe_parts_new();
    g_auto(floe_head) head = {0};
    if (!load->edition &&
        !(load->edition = floe_delivery_load(errand->courier, &load->entry, error)))
        return false;
    return floe_delivery_open(errand->courier, load->folder, load->edition, &load->depot, error) &&
           (errand->step->commit ||
            (floe_release_read_head(load->depot, &head, error) &&
             floe_errand_admit(errand, load->depot, &head, load->edition, error))) &&
           floe_ship_survey(load->depot, load->edition, floe_parts_add, load->parts, error);
}

static void add_count(json_t *result, const char *key, uint64_t count)
{
    json_object_set_new(result, key,
                        json_integer(floe_json_integer(result, key, 0) + (json_int_t)count));
}

static bool attempt_copy(void *data, GError **error)
{
    floe_porter *porter = data;
    struct load *load = &porter->load;
    if (!load->depot && !survey(porter, error))
        return false;
    g_autoptr(GArray) files = floe_parts_pick(load->parts, porter->errand.step);
    load->depot->files_sent = load->depot->bytes_sent = 0;
    bool is_done = floe_ship_some(load->depot, load->edition,
                                  (struct floe_reference *)(void *)files->data, files->len, error);
    add_count(porter->result, "files_copied", load->depot->files_sent);
    add_count(porter->result, "bytes_copied", load->depot->bytes_sent);
    return is_done;
}

/* All that the parts of one version have in common. */
static char *subject_of(const floe_push_step *step)
{
    static const char *const own_keys[] = {"id", "first", "last", "only", "files", "bytes"};
    g_autoptr(json_t) subject = json_copy(step->json);
    for (size_t i = 0; i < G_N_ELEMENTS(own_keys); i++)
        json_object_del(subject, own_keys[i]);
    return floe_json_format(subject);
}

static bool take_load(floe_porter *porter, GError **error)
{
    g_autofree char *subject = subject_of(porter->errand.step);
    if (g_strcmp0(subject, porter->load.subject) == 0)
        return true;
    load_clear(&porter->load);
    if (!find_version(porter, error))
        return false;
    porter->load.subject = g_steal_pointer(&subject);
    return true;
}

static bool copy(floe_porter *porter, GError **error)
{
    if (take_load(porter, error) &&
        floe_delivery_persist(porter->errand.courier, &porter->load.depot, attempt_copy, porter,
                              error))
        return true;
    /* Old commits may have lost their files, and the publish knows what to do about that. */
    if (porter->errand.step->commit && (*error)->code == ENOENT)
        (*error)->code = ENOMSG;
    return false;
}

static bool publish(floe_porter *porter, GError **error)
{
    if (!take_load(porter, error))
        return false;
    g_autoptr(floe_depot) depot = NULL;
    json_t *delivery = floe_deliver(
        porter->errand.courier, &porter->load.entry, &depot,
        &(struct floe_delivery_hooks){.admit = floe_errand_admit, .data = &porter->errand});
    json_object_del(delivery, "name");
    json_object_update_new(porter->result, delivery);
    return true;
}

static bool replay(floe_porter *porter, GError **error)
{
    if (!open_mirror(porter, error))
        return false;
    json_t *summary = floe_mirror_run(porter->mirror, porter->errand.step->heads,
                                      porter->config->audit, porter->config->audit_data);
    json_object_del(summary, "target");
    json_object_update_new(porter->result, summary);
    return true;
}

static bool run(floe_porter *porter, GError **error)
{
    const floe_push_step *step = porter->errand.step;
    if (!find_courier(porter, error))
        return false;
    if (step->kind == FLOE_STEP_COPY)
        return copy(porter, error);
    return step->heads ? replay(porter, error) : publish(porter, error);
}

static void forgive(floe_porter *porter)
{
    const floe_push_step *step = porter->errand.step;
    const char *excuse = step->metadata_uri && porter->errand.courier && porter->load.subject
                             ? floe_errand_excuse(&porter->errand, &porter->load.entry)
                             : NULL;
    if (excuse)
        json_object_update_new(porter->result, json_pack("{sssn}", "skipped", excuse, "error"));
}

json_t *floe_porter_run(floe_porter *porter, const floe_push_step *step, int64_t received_us)
{
    g_autofree char *target = floe_source_without_password(step->target);
    porter->errand = (struct floe_errand){step, received_us, NULL, porter->config->tables};
    porter->result =
        json_pack("{sO ss so ss? sb si si sn sn}", "step", json_object_get(step->json, "step"),
                  "id", step->id, "target", floe_json_text(target), "table", step->table, "ok",
                  true, "files_copied", 0, "bytes_copied", 0, "skipped", "error");
    g_autoptr(GError) error = NULL;
    if (!run(porter, &error))
        json_object_set_new(porter->result, error->code == ENOMSG ? "skipped" : "error",
                            floe_json_text(error->message));
    if (floe_json_string(porter->result, "error"))
        forgive(porter);
    bool is_ok = json_is_true(json_object_get(porter->result, "ok")) &&
                 !floe_json_string(porter->result, "error");
    json_object_set_new(porter->result, "ok", json_boolean(is_ok));
    if (!is_ok || step->kind == FLOE_STEP_PUBLISH)
        load_clear(&porter->load);
    return g_steal_pointer(&porter->result);
}
