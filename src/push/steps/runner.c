#include "src/push/steps/runner.h"

#include "src/catalog/source.h"
#include "src/push/steps/parts.h"
#include "src/push/steps/version.h"
#include "src/push/table_push.h"
#include "src/push/target/copy_files.h"

/* The version that steps are being run for. Its list of missing files serves one part after
 * another: should the target change meanwhile, a file is copied twice, or is left to the publish.
 */
struct load {
    char *subject; /* tells the steps that it serves */
    struct floe_catalog_entry entry;
    char *folder;
    floe_source_version *version;
    floe_target_table *table;
    floe_parts *parts;
};

struct floe_step_runner {
    const struct floe_step_runner_config *config;
    struct floe_step_job job;
    json_t *result;
    struct load load;
    floe_mirror *mirror;
    const floe_target *mirrored;
};

floe_step_runner *floe_step_runner_new(const struct floe_step_runner_config *config)
{
    floe_step_runner *runner = g_new0(floe_step_runner, 1);
    runner->config = config;
    return runner;
}

static void load_clear(struct load *load)
{
    g_clear_pointer(&load->parts, floe_parts_free);
    g_clear_pointer(&load->table, floe_target_table_free);
    g_clear_pointer(&load->version, floe_source_version_free);
    floe_catalog_entry_clear(&load->entry);
    g_free(load->folder);
    g_free(load->subject);
    *load = (struct load){0};
}

void floe_step_runner_free(floe_step_runner *runner)
{
    load_clear(&runner->load);
    g_clear_pointer(&runner->mirror, floe_mirror_free);
    g_free(runner);
}

static bool find_target(floe_step_runner *runner, GError **error)
{
    const floe_push_step *step = runner->job.step;
    for (guint i = 0; i < runner->config->targets->len; i++) {
        floe_target *target = runner->config->targets->pdata[i];
        if (!g_str_equal(target->destination->uri, step->target) ||
            g_strcmp0(target->destination->name, step->target_name) != 0)
            continue;
        runner->job.target = target;
        bool is_for_mirror = step->commit || step->heads;
        return floe_mirror_is_wanted(target) == is_for_mirror ||
               floe_fail(error, EINVAL,
                         "it was planned %s a Nessie mirror; give the --register "
                         "of the plan",
                         is_for_mirror ? "for" : "without");
    }
    return floe_fail(
        error, EPERM,
        "that is not a target of this command; give the TARGET and --config of the plan");
}

static bool open_mirror(floe_step_runner *runner, GError **error)
{
    if (runner->mirror && runner->mirrored == runner->job.target)
        return true;
    g_clear_pointer(&runner->mirror, floe_mirror_free);
    runner->mirrored = runner->job.target;
    runner->mirror = floe_mirror_new(runner->job.target, error);
    return runner->mirror;
}

static bool take_version(void *data, const struct floe_mirror_version *version, GError **error)
{
    struct load *load = data;
    load->entry = floe_catalog_entry_copy(version->version->entry);
    load->folder = g_strdup(version->folder);
    return true;
}

static bool find_version(floe_step_runner *runner, GError **error)
{
    const floe_push_step *step = runner->job.step;
    if (step->commit)
        return open_mirror(runner, error) &&
               floe_mirror_visit(runner->mirror, step->commit, step->key, take_version,
                                 &runner->load, error);
    runner->load.folder = g_strdup(step->table);
    return floe_step_job_find(&runner->job, &runner->load.entry, error);
}

static bool missing(floe_step_runner *runner, GError **error)
{
    struct load *load = &runner->load;
    struct floe_step_job *job = &runner->job;
    g_clear_pointer(&load->parts, floe_parts_free);
    load->parts = floe_parts_new();
    g_auto(floe_head) head = {0};
    if (!load->version && !(load->version = floe_table_push_load(job->target, &load->entry, error)))
        return false;
    return floe_table_push_open(job->target, load->folder, load->version, &load->table, error) &&
           (job->step->commit ||
            (floe_hadoop_read_head(load->table, &head, error) &&
             floe_step_job_admit(job, load->table, &head, load->version, error))) &&
           floe_copy_files_list_missing(load->table, load->version, floe_parts_add, load->parts,
                                        error);
}

static void add_count(json_t *result, const char *key, uint64_t count)
{
    json_object_set_new(result, key,
                        json_integer(floe_json_integer(result, key, 0) + (json_int_t)count));
}

static bool attempt_copy(void *data, GError **error)
{
    floe_step_runner *runner = data;
    struct load *load = &runner->load;
    if (!load->table && !missing(runner, error))
        return false;
    g_autoptr(GArray) files = floe_parts_pick(load->parts, runner->job.step);
    load->table->files_sent = load->table->bytes_sent = 0;
    bool is_done =
        floe_copy_files_some(load->table, load->version,
                             (struct floe_reference *)(void *)files->data, files->len, error);
    add_count(runner->result, "files_copied", load->table->files_sent);
    add_count(runner->result, "bytes_copied", load->table->bytes_sent);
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

static bool take_load(floe_step_runner *runner, GError **error)
{
    g_autofree char *subject = subject_of(runner->job.step);
    if (g_strcmp0(subject, runner->load.subject) == 0)
        return true;
    load_clear(&runner->load);
    if (!find_version(runner, error))
        return false;
    runner->load.subject = g_steal_pointer(&subject);
    return true;
}

static bool copy(floe_step_runner *runner, GError **error)
{
    if (take_load(runner, error) && floe_table_push_persist(runner->job.target, &runner->load.table,
                                                            attempt_copy, runner, error))
        return true;
    /* Old commits may have lost their files, and the publish knows what to do about that. */
    if (runner->job.step->commit && (*error)->code == ENOENT)
        (*error)->code = ENOMSG;
    return false;
}

static bool publish(floe_step_runner *runner, GError **error)
{
    if (!take_load(runner, error))
        return false;
    g_autoptr(floe_target_table) table = NULL;
    json_t *table_push = floe_table_push_run(
        runner->job.target, &runner->load.entry, &table,
        &(struct floe_table_push_hooks){.admit = floe_step_job_admit, .data = &runner->job});
    json_object_del(table_push, "name");
    json_object_update_new(runner->result, table_push);
    return true;
}

static bool replay(floe_step_runner *runner, GError **error)
{
    if (!open_mirror(runner, error))
        return false;
    json_t *summary = floe_mirror_run(runner->mirror, runner->job.step->heads,
                                      runner->config->audit, runner->config->audit_data);
    json_object_del(summary, "target");
    json_object_update_new(runner->result, summary);
    return true;
}

static bool run(floe_step_runner *runner, GError **error)
{
    const floe_push_step *step = runner->job.step;
    if (!find_target(runner, error))
        return false;
    if (step->kind == FLOE_STEP_COPY)
        return copy(runner, error);
    return step->heads ? replay(runner, error) : publish(runner, error);
}

static void forgive(floe_step_runner *runner)
{
    const floe_push_step *step = runner->job.step;
    const char *excuse = step->metadata_uri && runner->job.target && runner->load.subject
                             ? floe_step_job_excuse(&runner->job, &runner->load.entry)
                             : NULL;
    if (excuse)
        json_object_update_new(runner->result, json_pack("{sssn}", "skipped", excuse, "error"));
}

json_t *floe_step_runner_run(floe_step_runner *runner, const floe_push_step *step,
                             int64_t received_us)
{
    g_autofree char *target = floe_source_without_password(step->target);
    runner->job = (struct floe_step_job){step, received_us, NULL, runner->config->tables};
    runner->result =
        json_pack("{sO ss so ss? sb si si sn sn}", "step", json_object_get(step->json, "step"),
                  "id", step->id, "target", floe_json_text(target), "table", step->table, "ok",
                  true, "files_copied", 0, "bytes_copied", 0, "skipped", "error");
    g_autoptr(GError) error = NULL;
    if (!run(runner, &error))
        json_object_set_new(runner->result, error->code == ENOMSG ? "skipped" : "error",
                            floe_json_text(error->message));
    if (floe_json_string(runner->result, "error"))
        forgive(runner);
    bool is_ok = json_is_true(json_object_get(runner->result, "ok")) &&
                 !floe_json_string(runner->result, "error");
    json_object_set_new(runner->result, "ok", json_boolean(is_ok));
    if (!is_ok || step->kind == FLOE_STEP_PUBLISH)
        load_clear(&runner->load);
    return g_steal_pointer(&runner->result);
}
