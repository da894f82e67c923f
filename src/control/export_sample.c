#include "src/control/export_sample.h"

#include "src/store/overlap.h"

/* A few files tell as much as all, and an answer has to fit on the socket. */
#define MAX_FILES 1000

void floe_serve_sample(floe_replica *replica, const json_t *request,
                       const struct floe_client *client, json_t *answer)
{
    const char *encoded = floe_json_string(request, "folder");
    g_autofree char *folder = encoded ? g_uri_unescape_string(encoded, NULL) : NULL;
    if (!folder || replica->config.only_looks) {
        floe_answer_add(answer, "errors", "the replica does not ask its primary for that");
        return;
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) all = floe_store_sample(replica->stores, folder, &error);
    if (!all) {
        json_object_update_new(
            answer,
            json_pack("{sosi}", "failure", floe_json_text(error->message), "errno", error->code));
        return;
    }
    json_t *files = json_object(), *file;
    const char *name;
    json_object_foreach (all, name, file) {
        if (json_object_size(files) < MAX_FILES)
            json_object_set(files, name, file);
    }
    json_object_set_new(answer, "files", files);
}
