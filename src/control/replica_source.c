#include "src/control/replica_source.h"

#include "src/base/log.h"
#include "src/base/text.h"
#include "src/base/uri.h"
#include "src/control/export.h"
#include "src/iceberg/pin.h"

#include <inttypes.h>

/* The lender has a thread and a buffer for each loan. A large file counts as several. */
#define MAX_LOANS 64
#define LARGE_BYTES ((uint64_t)512 << 10)
#define LARGE_WEIGHT 8
/* For a primary that is silent, and for one that the replica fails to reach. */
#define PATIENCE_MS 5000
#define SHORT_PATIENCE_MS 1000

struct borrower {
    struct floe_origin origin;
    struct floe_borrowing borrowing;
    char *path;
    floe_cache_line *line;
    struct floe_latch loans;
    bool has_catalog; /* which may be down while the files can be had */
    char *scope;
    GHashTable *warnings; /* the set of those that came with the last listing */
    atomic_bool is_primary_gone;
    atomic_bool is_primary_silent; /* too */
    atomic_bool fetches;           /* false once the primary has proved to be gone */

    pthread_mutex_t advice_lock; /* guards the rest, and lets one thread ask for all */
    char *advised_stamp;
    char *advice;
};

static json_t *request_for(const struct borrower *borrower, const char *command)
{
    const struct floe_borrowing *borrowing = &borrower->borrowing;
    json_t *request =
        json_pack("{ssso}", "command", command, "path", floe_json_text(borrower->path));
    if (borrowing->names_source)
        json_object_set_new(request, "source", floe_json_text(borrowing->replica.catalog.source));
    return request;
}

/* An entry's stamp is "TABLE VERSION". */
static json_t *request_about(const floe_edition *edition, const char *command)
{
    char *rest = NULL;
    json_int_t table =
        g_ascii_strtoll(edition->entry->stamp ? edition->entry->stamp : "", &rest, 10);
    json_t *request = request_for((struct borrower *)edition->origin, command);
    json_object_update_new(request, json_pack("{sIsI}", "table", table, "version",
                                              (json_int_t)g_ascii_strtoll(rest, NULL, 10)));
    return request;
}

struct vigil {
    int64_t patience_ms;
    int64_t pulse;
    int64_t heard_ms;
    int64_t retries; /* as of then */
    char *why;       /* it has given up */
};

static bool feel_pulse(void *data, const json_t *report)
{
    struct vigil *vigil = data;
    int64_t pulse = floe_json_integer(report, "pulse", 0);
    int64_t retries = floe_json_integer(report, "retries", 0);
    if (pulse != vigil->pulse)
        *vigil = (struct vigil){vigil->patience_ms, pulse, floe_now_ms(), retries, NULL};
    const char *error = floe_json_string(report, "error");
    int64_t usual_ms = error || retries > vigil->retries ? SHORT_PATIENCE_MS : PATIENCE_MS;
    if (floe_now_ms() - vigil->heard_ms < (vigil->patience_ms > 0 ? vigil->patience_ms : usual_ms))
        return true;
    vigil->why = g_strdup(error ? error : "the primary does not answer; --timeout waits longer");
    return false;
}

/* A replica that is whole stays so with its primary gone, so that is only warned of. */
static bool catch_up(struct borrower *borrower, floe_listing *listing, GError **error)
{
    if (!borrower->borrowing.catches_up)
        return true;
    struct vigil vigil = {borrower->borrowing.patience_ms, .pulse = -1};
    g_autoptr(json_t) request = request_for(borrower, "catch-up");
    g_autoptr(GError) cause = NULL;
    g_autoptr(json_t) answer = floe_cache_line_call(
        borrower->line, request, &(struct floe_client){feel_pulse, .data = &vigil}, &cause);
    g_autofree char *why = vigil.why ? vigil.why : g_strdup(floe_json_string(answer, "failure"));
    if (floe_json_string(answer, "gap"))
        floe_fail(&listing->gap, EIO, "%s", floe_json_string(answer, "gap"));
    if (!why)
        return answer || floe_fail_with(error, cause);
    floe_log_at(FLOE_LOG_WARNING, "cannot look for newer commits: %s", why);
    borrower->borrowing.catches_up = false;
    borrower->fetches = borrower->has_catalog;
    borrower->is_primary_gone = true;
    borrower->is_primary_silent = vigil.why && !borrower->has_catalog;
    return true;
}

static void add_entry(floe_listing *listing, const json_t *row)
{
    g_autofree char *path = g_uri_unescape_string(floe_json_string(row, "path"), NULL);
    struct floe_catalog_entry *entry = floe_listing_add(listing, path ? path : "");
    const char *uri = floe_json_string(row, "uri");
    if (!uri) {
        floe_fail(&entry->error, ENODATA, "%s", floe_json_string(row, "error"));
        return;
    }
    entry->group = g_strdup(floe_json_string(row, "group"));
    if (entry->group &&
        !g_ptr_array_find_with_equal_func(listing->groups, entry->group, g_str_equal, NULL))
        g_ptr_array_add(listing->groups, g_strdup(entry->group));
    entry->metadata_uri = g_strdup(uri);
    entry->stamp = g_strdup_printf("%" PRIu64 " %" PRIu64, floe_json_inode(row, "table"),
                                   floe_json_inode(row, "version"));
    entry->overrides = FLOE_NO_OVERRIDES;
}

/* A follower logs each when it first comes. */
static void log_warnings(struct borrower *borrower, const json_t *warnings)
{
    g_autoptr(GHashTable) before = borrower->warnings;
    borrower->warnings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        if (!warning)
            continue;
        g_hash_table_add(borrower->warnings, g_strdup(warning));
        if (!before || !g_hash_table_contains(before, warning))
            floe_log_at(FLOE_LOG_WARNING, "%s", warning);
    }
}

static void keep_member(json_t **kept, const json_t *answer, const char *key)
{
    json_decref(*kept);
    *kept = json_incref(json_object_get(answer, key));
}

static floe_listing *list(struct floe_origin *origin, GError **error)
{
    struct borrower *borrower = (struct borrower *)origin;
    g_autoptr(floe_listing) listing = floe_listing_new();
    g_autoptr(json_t) request = request_for(borrower, "list");
    json_object_set_new(request, "takes_dropped", json_boolean(borrower->borrowing.takes_dropped));
    json_object_set_new(request, "accepts_drops", json_boolean(borrower->borrowing.accepts_drops));
    json_object_set_new(request, "guesses_version",
                        json_boolean(borrower->borrowing.replica.catalog.guesses_version));
    if (borrower->borrowing.at.kind == FLOE_POINT_SNAPSHOT)
        json_object_set_new(request, "snapshot", json_integer(borrower->borrowing.at.number));
    g_autoptr(json_t) answer = catch_up(borrower, listing, error)
                                   ? floe_cache_line_call(borrower->line, request, NULL, error)
                                   : NULL;
    if (!answer)
        return NULL;
    const json_t *rows = json_object_get(answer, "tables");
    for (size_t i = 0; i < json_array_size(rows); i++)
        add_entry(listing, json_array_get(rows, i));
    log_warnings(borrower, json_object_get(answer, "warnings"));
    keep_member(&origin->dropped, answer, "dropped");
    keep_member(&origin->held, answer, "held");
    origin->is_failing = json_is_true(json_object_get(answer, "is_failing"));
    if (!origin->name)
        origin->name = g_strdup(floe_json_string(answer, "name"));
    borrower->borrowing.accepts_drops = false;
    return g_steal_pointer(&listing);
}

/* Fills in the original's `fd` and `uri`. */
static json_t *borrow(struct borrower *borrower, json_t *request, uint64_t claimed_size,
                      floe_original *original, GError **error)
{
    unsigned weight = claimed_size >= LARGE_BYTES ? LARGE_WEIGHT : 1;
    json_object_set_new(request, "fetches", json_boolean(borrower->fetches));
    floe_latch_enter(&borrower->loans, weight, MAX_LOANS);
    g_autoptr(json_t) answer = floe_cache_line_call(borrower->line, request, NULL, error);
    floe_latch_leave(&borrower->loans, weight);
    if (json_is_true(json_object_get(answer, "is_lost"))) {
        floe_fail(error, ENOENT, "the primary has lost it");
        return NULL;
    }
    original->fd = (int)floe_json_integer(answer, "loan", -1);
    if (answer && original->fd < 0)
        floe_fail(error, EMFILE, "its file did not arrive from the cache; raise ulimit -n");
    if (!answer || original->fd < 0)
        return NULL;
    original->uri = g_strdup_printf("/proc/self/fd/%d", original->fd);
    original->primary_tag = g_strdup(floe_json_string(answer, "tag"));
    return g_steal_pointer(&answer);
}

/* The path as a shell word, and as a glob that matches it alone. */
static char *include_for(const char *path)
{
    if (path[strspn(path, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/_-.")] == '\0')
        return g_strdup(path);
    g_autoptr(GString) glob = g_string_new(NULL);
    for (const char *next = path; *next; next++)
        g_string_append_printf(glob, "%s%c", strchr("*?[\\", *next) ? "\\" : "", *next);
    return g_shell_quote(glob->str);
}

/* Ends the lender's refusal with what can be pushed instead. Returns false. */
static bool add_advice(const floe_edition *edition, GError **error)
{
    struct borrower *borrower = (struct borrower *)edition->origin;
    const struct floe_catalog_entry *entry = edition->entry;
    if ((*error)->code != EIO)
        return false;
    FLOE_LOCK(&borrower->advice_lock);
    if (g_strcmp0(borrower->advised_stamp, entry->stamp) != 0) {
        g_autoptr(json_t) request = request_about(edition, "advise");
        g_autofree char *include = *entry->path ? include_for(entry->path) : NULL;
        json_object_set_new(request, "include", floe_json_text(include));
        g_autoptr(json_t) answer = floe_cache_line_call(borrower->line, request, NULL, NULL);
        floe_text_set(&borrower->advice, floe_json_string(answer, "advice"));
        floe_text_set(&borrower->advised_stamp, entry->stamp);
    }
    g_autofree char *cause = (*error)->message;
    (*error)->message = g_strjoin("; ", cause, borrower->advice, NULL);
    return false;
}

static bool take_prefixes(floe_edition *edition, const json_t *prefixes, GError **error)
{
    size_t count = json_array_size(prefixes);
    edition->placement.prefixes = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        edition->placement.prefixes[i] = g_strdup(json_string_value(json_array_get(prefixes, i)));
    return count > 0 || floe_fail(error, EPROTO, "the replica has no path map for it");
}

/* First as the replica shows it, and then as the push asks. */
static bool pin(floe_edition *edition, const json_t *answer, GError **error)
{
    const struct borrower *borrower = (struct borrower *)edition->origin;
    json_int_t ids[4];
    const char *at;
    if (json_unpack((json_t *)answer, "{s[IIII]ss}", "overrides", &ids[0], &ids[1], &ids[2],
                    &ids[3], "at", &at) != 0)
        return floe_fail(error, EPROTO, "the replica does not say how it shows it");
    struct floe_pin shown = {{ids[0], ids[1], ids[2], ids[3]}, .at = at};
    struct floe_pin asked = {FLOE_NO_OVERRIDES, .at = borrower->borrowing.at.text};
    return floe_metadata_pin(edition->metadata, &shown, error) &&
           (g_str_equal(shown.at, asked.at) || floe_metadata_pin(edition->metadata, &asked, error));
}

static bool load(floe_edition *edition, GError **error)
{
    g_auto(floe_original) original = FLOE_ORIGINAL_INIT;
    g_autoptr(json_t) request = request_about(edition, "lend");
    g_autoptr(json_t) answer =
        borrow((struct borrower *)edition->origin, request, 0, &original, error);
    original.object =
        (struct floe_sighting){.stores = edition->origin->stores, .uri = original.uri};
    g_autoptr(GBytes) bytes =
        answer ? floe_get_whole(&original.object, FLOE_METADATA_MAX_BYTES, error) : NULL;
    edition->metadata = bytes ? floe_metadata_parse(floe_span_of_bytes(bytes), error) : NULL;
    edition->uri = g_strdup(edition->entry->metadata_uri);
    if (edition->metadata)
        return pin(edition, answer, error) &&
               take_prefixes(edition, json_object_get(answer, "prefixes"), error);
    g_prefix_error(error, "%s: ", edition->entry->metadata_uri);
    return add_advice(edition, error);
}

static bool open_original(const floe_edition *edition, const struct floe_reference *file,
                          floe_original *original, GError **error)
{
    struct borrower *borrower = (struct borrower *)edition->origin;
    g_autoptr(json_t) request = request_about(edition, "lend");
    g_autofree char *encoded = floe_uri_encode(file->path, "/:");
    json_object_update_new(request,
                           json_pack("{sssb}", "file", encoded, "is_optional", file->is_optional));
    if (!file->is_ambiguous)
        json_object_update_new(request, json_pack("{sIsI}", "added_by", (json_int_t)file->added_by,
                                                  "size", (json_int_t)file->size));
    g_autoptr(json_t) answer = borrow(borrower, request, file->size, original, error);
    original->label = g_strdup(file->path);
    if (answer)
        return true;
    if (!file->is_optional || (*error)->code != EIO)
        return add_advice(edition, error);
    /* Statistics that are gone with the primary must not keep its rows from being restored. */
    if (borrower->is_primary_gone) {
        (*error)->code = ENOENT;
        return false;
    }
    g_autofree char *cause = (*error)->message;
    (*error)->message =
        g_strconcat(cause,
                    "; push from the primary's address with this --cache, which fetches "
                    "statistics, or leaves them out if they or the primary are gone",
                    NULL);
    return false;
}

static json_t *sample(struct floe_origin *origin, const char *folder, GError **error)
{
    struct borrower *borrower = (struct borrower *)origin;
    if (borrower->is_primary_silent) {
        floe_fail(error, EHOSTDOWN, "the primary does not answer");
        return NULL;
    }
    g_autoptr(json_t) request = request_for(borrower, "sample");
    g_autofree char *encoded = floe_uri_encode(folder, "/:");
    json_object_set_new(request, "folder", json_string(encoded));
    g_autoptr(json_t) answer = floe_cache_line_call(borrower->line, request, NULL, error);
    json_t *files = json_object_get(answer, "files");
    const char *failure = floe_json_string(answer, "failure");
    if (answer && !files)
        floe_fail(error, (int)floe_json_integer(answer, "errno", EIO), "%s",
                  failure ? failure : "the replica lists nothing");
    return json_incref(files);
}

static void refresh(struct floe_origin *origin)
{
    floe_cache_line_refresh(((struct borrower *)origin)->line);
}

static void interrupt(struct floe_origin *origin)
{
    floe_stores_cancel(origin->stores);
    floe_cache_line_interrupt(((struct borrower *)origin)->line);
}

static void borrower_free(struct floe_origin *origin)
{
    struct borrower *borrower = (struct borrower *)origin;
    floe_cache_line_free(borrower->line);
    floe_stores_free(origin->stores);
    g_free(origin->name);
    json_decref(origin->dropped);
    json_decref(origin->held);
    g_clear_pointer(&borrower->warnings, g_hash_table_unref);
    g_free(borrower->scope);
    g_free(borrower->path);
    g_free(borrower->advised_stamp);
    g_free(borrower->advice);
    g_free(borrower);
}

/* A push chooses among the owner's tables and times, but cannot have another reference. */
static bool check_ref(struct borrower *borrower, GError **error)
{
    const json_t *ref = json_object_get(borrower->borrowing.replica.terms, "--ref");
    if (!ref)
        return true;
    g_autoptr(json_t) request =
        json_pack("{sss{sO}}", "command", "describe", "terms", "--ref", ref);
    g_autoptr(json_t) answer = floe_cache_line_call(borrower->line, request, NULL, error);
    return answer;
}

struct floe_origin *floe_borrower_new(const struct floe_borrowing *borrowing, json_t **description,
                                      GError **error)
{
    const struct floe_catalog_config *catalog = &borrowing->replica.catalog;
    struct borrower *borrower = g_new(struct borrower, 1);
    *borrower = (struct borrower){
        {list, load, open_original, refresh, interrupt, borrower_free,
         .stores = floe_stores_new(catalog->settings, catalog->timeout_ms)},
        *borrowing,
        g_strdup(borrowing->path),
        floe_cache_line_new(&borrowing->replica, borrowing->takeover),
        FLOE_LATCH_INIT,
        .fetches = true,
        .advice_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    g_autoptr(json_t) request = request_for(borrower, "describe");
    *description = check_ref(borrower, error)
                       ? floe_cache_line_call(borrower->line, request, NULL, error)
                       : NULL;
    const char *source = floe_json_string(*description, "source");
    if (source) {
        borrower->has_catalog = floe_source_kind(source) > FLOE_SOURCE_FILE;
        if (json_is_true(json_object_get(*description, "is_online"))) {
            borrower->origin.sample = sample;
            borrower->origin.scope = borrower->scope = floe_source_scope(source);
        }
        return &borrower->origin;
    }
    if (*description)
        floe_fail(error, EPROTO, "the floefs that owns the cache does not say what it holds");
    g_prefix_error(error, "cannot push from the cache %s: ", borrowing->replica.cache_folder);
    borrower_free(&borrower->origin);
    return NULL;
}
