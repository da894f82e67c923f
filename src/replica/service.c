#include "src/replica/service.h"

void floe_answer_add(json_t *answer, const char *list, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *line = g_strdup_vprintf(format, args);
    va_end(args);
    json_array_append_new(json_object_get(answer, list), floe_json_text(line));
}

const char *floe_request_path(const json_t *request)
{
    const char *path = floe_json_string(request, "path");
    return path ? path : "";
}

enum floe_history floe_request_history(const floe_replica *replica, const json_t *request)
{
    const char *history = floe_json_string(request, "history");
    if (!history)
        return replica->config.history;
    return g_str_equal(history, "current") ? FLOE_HISTORY_CURRENT : FLOE_HISTORY_ALL;
}

void floe_tally_to_json(const struct floe_tally *tally, json_t *object)
{
    json_object_set_new(object, "files_total", json_integer((json_int_t)tally->files_total));
    json_object_set_new(object, "files_local", json_integer((json_int_t)tally->files_local));
    json_object_set_new(object, "bytes_total", json_integer((json_int_t)tally->bytes_total));
    json_object_set_new(object, "bytes_local", json_integer((json_int_t)tally->bytes_local));
    json_object_set_new(object, "planned", json_boolean(tally->is_planned));
}

json_t *floe_service_run(floe_replica *replica, const json_t *request,
                         const struct floe_client *client)
{
    static const struct {
        const char *name;
        void (*serve)(floe_replica *, const json_t *, const struct floe_client *, json_t *);
    } commands[] = {
        {"status", floe_serve_status},
        {"prefetch", floe_serve_prefetch},
    };
    json_t *answer = json_pack("{s[]s[]}", "errors", "warnings");
    const char *source = floe_json_string(request, "source");
    if (source && !g_str_equal(source, replica->config.catalog.source)) {
        floe_answer_add(answer, "errors", "cache %s is the replica of %s; choose another --cache",
                        replica->config.cache_folder, replica->config.catalog.source);
        return answer;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (g_strcmp0(commands[i].name, floe_json_string(request, "command")) == 0) {
            commands[i].serve(replica, request, client, answer);
            return answer;
        }
    }
    floe_answer_add(answer, "errors", "the running floefs lacks this command; mount again");
    return answer;
}
