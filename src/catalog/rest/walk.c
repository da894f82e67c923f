/* Each namespace costs two paged listings, of its tables and of its namespaces.
 * All of them run in parallel. */
#include "src/catalog/rest/walk.h"

#define MAX_DEPTH 16
#define MAX_NAMESPACES 100000

struct poll {
    floe_walk *walk;
    const struct floe_rest_server *server;
    floe_rest_found_fn *found;
    void *data;
};

enum subject {
    NAMESPACES,
    TABLES
};

struct list_job {
    struct floe_pager pager;
    struct poll *poll;
    enum subject subject;
    char *name;  /* the namespace's levels, joined; NULL at the top */
    char *route; /* of the listing */
};

static void start_list_job(struct poll *poll, enum subject subject, const char *path,
                           const char *name);

static void request_page(struct floe_pager *pager)
{
    const struct list_job *list_job = (struct list_job *)pager;
    const struct floe_rest_server *server = list_job->poll->server;
    g_autofree char *path = g_strconcat(server->root, list_job->route, NULL);
    /* An empty token tells the server that we can page. */
    const char *token = pager->pages.token ? pager->pages.token : "";
    const char *parent = list_job->subject == NAMESPACES ? list_job->name : NULL;
    const char *query[] = {"pageToken", token,  "pageSize", server->page_size,
                           "parent",    parent, NULL};
    floe_pager_submit(pager, &(struct floe_api_request){.path = path, .query = query});
}

static bool fail_malformed(GError **error)
{
    return floe_fail(error, EBADMSG,
                     "the catalog's reply is not an Iceberg REST listing; check its address");
}

/* Appends the levels to a path and to a name. */
static bool spell(const json_t *levels, const char *separator, GString *path, GString *name)
{
    for (size_t i = 0; i < json_array_size(levels); i++) {
        const json_t *level = json_array_get(levels, i);
        const char *text = json_string_value(level);
        if (!text || strlen(text) != json_string_length(level))
            return false;
        g_autofree char *longer = floe_catalog_path(path->str, text);
        g_string_assign(path, longer);
        g_string_append_printf(name, "%s%s", i > 0 ? separator : "", text);
    }
    return json_array_size(levels) > 0;
}

static bool is_below(const char *path, const char *folder)
{
    return !*folder || (g_str_has_prefix(path, folder) && path[strlen(folder)] == '/');
}

static bool take_namespace(const struct list_job *list_job, const json_t *levels, GError **error)
{
    struct poll *poll = list_job->poll;
    floe_walk *walk = poll->walk;
    if (json_array_size(levels) > MAX_DEPTH)
        return floe_fail(error, ELOOP,
                         "namespaces nest over %d deep; leave some out with --exclude", MAX_DEPTH);
    g_autoptr(GString) path = g_string_new(NULL);
    g_autoptr(GString) name = g_string_new(NULL);
    if (!spell(levels, poll->server->separator, path, name))
        return fail_malformed(error);
    /* A server that ignores `parent` repeats the top level. */
    if (!is_below(path->str, list_job->pager.path) || !floe_walk_takes_namespace(walk, path->str))
        return true;
    if (g_hash_table_size(walk->seen) > MAX_NAMESPACES)
        return floe_fail(error, E2BIG, "the catalog has over %d namespaces; choose with --include",
                         MAX_NAMESPACES);
    start_list_job(poll, TABLES, path->str, name->str);
    start_list_job(poll, NAMESPACES, path->str, name->str);
    return true;
}

static bool take_table(const struct list_job *list_job, const json_t *identifier, GError **error)
{
    const char *name = floe_json_string(identifier, "name");
    if (!name)
        return fail_malformed(error);
    const struct poll *poll = list_job->poll;
    g_autofree char *path = floe_catalog_path(list_job->pager.path, name);
    g_autofree char *segment = floe_rest_segment(name);
    g_autofree char *route = g_strjoin("/", list_job->route, segment, NULL);
    if (floe_filter_wants(poll->walk->filter, path))
        poll->found(poll->data, path, route);
    else
        floe_listing_pass_over(poll->walk->listing, path);
    return true;
}

static bool take_page(struct floe_pager *pager, const json_t *page, GError **error)
{
    const struct list_job *list_job = (struct list_job *)pager;
    bool has_tables = list_job->subject == TABLES;
    const json_t *items = json_object_get(page, has_tables ? "identifiers" : "namespaces");
    /* The first is the standard's. S3 Tables has the second. */
    static const char *const keys[] = {"next-page-token", "nextPageToken", "next_page_token", NULL};
    if (!floe_pager_turn(pager, page, keys, error))
        return false;
    /* Some servers leave an empty list out. At the top, that would pass for dropping all. */
    bool is_left_out =
        list_job->name && !items && (pager->pages.token || json_object_size(page) == 0);
    if (!json_is_array(items) && !json_is_null(items) && !is_left_out)
        return fail_malformed(error);
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (!(has_tables ? take_table : take_namespace)(list_job, json_array_get(items, i), error))
            return false;
    }
    return true;
}

/* How servers that have one level of namespaces refuse `parent`. */
static bool says_no_nesting(const struct floe_pager *pager, long status)
{
    return ((const struct list_job *)pager)->subject == NAMESPACES && !pager->pages.token &&
           (status == 400 || status == 404 || status == 406 || status == 501);
}

static void list_job_free(struct floe_pager *pager)
{
    struct list_job *list_job = (struct list_job *)pager;
    g_free(list_job->name);
    g_free(list_job->route);
    g_free(list_job);
}

static void start_list_job(struct poll *poll, enum subject subject, const char *path,
                           const char *name)
{
    static const struct floe_pager_ops ops = {request_page, take_page, says_no_nesting,
                                              list_job_free};
    g_autofree char *segment = subject == TABLES ? floe_rest_segment(name) : NULL;
    struct list_job *list_job = g_new(struct list_job, 1);
    *list_job = (struct list_job){
        .poll = poll,
        .subject = subject,
        .name = g_strdup(name),
        .route = segment ? g_strconcat("/namespaces/", segment, "/tables", NULL)
                         : g_strdup("/namespaces"),
    };
    floe_pager_start(&list_job->pager, &ops, poll->walk, path);
}

bool floe_rest_walk(const struct floe_rest_server *server, floe_walk *walk,
                    floe_rest_found_fn *found, void *data, GError **error)
{
    struct poll poll = {.walk = walk, .server = server, .found = found, .data = data};
    start_list_job(&poll, NAMESPACES, "", NULL);
    return floe_walk_run(walk, error);
}

char *floe_rest_route(const struct floe_rest_server *server, const char *path)
{
    g_auto(GStrv) levels = floe_lookup_levels(path);
    guint count = levels ? g_strv_length(levels) : 0;
    if (count < 2)
        return NULL;
    g_autofree char *table = g_steal_pointer(&levels[count - 1]);
    g_autofree char *space = g_strjoinv(server->separator, levels);
    g_autofree char *space_segment = floe_rest_segment(space);
    g_autofree char *table_segment = floe_rest_segment(table);
    return g_strconcat("/namespaces/", space_segment, "/tables/", table_segment, NULL);
}
