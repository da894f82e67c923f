/* Nessie, through its API v2: the tables of one or more branches or tags.
 *
 * A poll asks where the references are, and reads the commit of each that has moved.
 * A reference is listed whole or not at all: what cannot be read is the listing's gap. */
#include "src/catalog/backend.h"

#include "src/catalog/nessie/commit.h"

struct nessie_catalog {
    struct floe_catalog catalog;
    struct floe_catalog_config config;
    floe_api *api;
    GHashTable *commits; /* by reference: the last that was read, or tried */
    GPtrArray *pinned;   /* under --at: the heads, once all of them have been read */
    GHashTable *known;   /* under --include: the paths of the tables not known to be dropped */
    bool has_matched;    /* --ref has chosen some reference */
};

static void commit_free(void *commit)
{
    floe_nessie_commit_free(commit);
}

static GHashTable *commits_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, commit_free);
}

static bool is_current(const struct nessie_catalog *self, const floe_nessie_commit *commit,
                       const struct floe_nessie_head *head)
{
    if (!commit || floe_nessie_commit_error(commit))
        return false;
    if (self->catalog.handles_at)
        return true;
    return floe_nessie_commit_is(commit, head->hash) &&
           !floe_nessie_commit_withholds(commit, self->known);
}

/* Forgets the references that are gone. One that gave no answer keeps its commit. */
static void read_commits(struct nessie_catalog *self, const GPtrArray *heads)
{
    g_autoptr(GHashTable) before = self->commits;
    self->commits = commits_new();
    for (guint i = 0; i < heads->len; i++) {
        const struct floe_nessie_head *head = heads->pdata[i];
        void *name, *commit;
        if (g_hash_table_steal_extended(before, head->name, &name, &commit))
            g_hash_table_insert(self->commits, name, commit);
        if (!head->error && !is_current(self, g_hash_table_lookup(self->commits, head->name), head))
            g_hash_table_insert(self->commits, g_strdup(head->name),
                                floe_nessie_commit_read(self->api, &self->config, head));
    }
    floe_api_run(self->api);
}

/* Fails if no reference could be read. */
static floe_listing *gather(const struct nessie_catalog *self, const GPtrArray *heads,
                            GError **error)
{
    g_autoptr(floe_listing) listing = floe_listing_new();
    bool has_any = false;
    for (guint i = 0; i < heads->len; i++) {
        const struct floe_nessie_head *head = heads->pdata[i];
        const floe_nessie_commit *commit = g_hash_table_lookup(self->commits, head->name);
        const GError *problem = head->error ? head->error : floe_nessie_commit_error(commit);
        if (!problem)
            floe_nessie_commit_list(commit, self->known, listing);
        else if (!listing->gap)
            floe_fail_with(&listing->gap, problem);
        has_any |= !problem;
    }
    if (has_any || !listing->gap)
        return g_steal_pointer(&listing);
    floe_fail_with(error, listing->gap);
    return NULL;
}

/* At first, a glob that matches nothing is a mistake. Later, its references have been deleted. */
static bool check_matched(struct nessie_catalog *self, const GPtrArray *heads, GError **error)
{
    self->has_matched |= heads->len > 0;
    return self->has_matched ||
           floe_fail(error, ENOENT, "no branch or tag matches --ref %s", self->config.refs[0]);
}

static void remember(struct floe_catalog *catalog, const char *path)
{
    const struct nessie_catalog *self = (struct nessie_catalog *)catalog;
    if (*self->config.filter.include)
        g_hash_table_add(self->known, g_strdup(path));
}

static void remember_listed(struct nessie_catalog *self, const floe_listing *listing)
{
    if (!listing->gap)
        g_hash_table_remove_all(self->known);
    for (guint i = 0; i < listing->entries->len; i++)
        remember(&self->catalog, ((struct floe_catalog_entry *)listing->entries->pdata[i])->path);
}

static floe_listing *list(struct floe_catalog *catalog, GError **error)
{
    struct nessie_catalog *self = (struct nessie_catalog *)catalog;
    if (self->pinned)
        return gather(self, self->pinned, error);
    g_autoptr(GPtrArray) heads = floe_nessie_heads(self->api, &self->config, error);
    if (!heads || !check_matched(self, heads, error))
        return NULL;
    read_commits(self, heads);

    g_autoptr(floe_listing) listing = gather(self, heads, error);
    if (listing)
        remember_listed(self, listing);
    if (!listing || listing->gap || !catalog->handles_at)
        return g_steal_pointer(&listing);
    if (listing->entries->len == 0) {
        floe_fail(error, ENOENT, "%s has no table to show --at %s", self->config.source,
                  self->config.at.text);
        return NULL;
    }
    self->pinned = g_steal_pointer(&heads);
    return g_steal_pointer(&listing);
}

static void catalog_free(struct floe_catalog *catalog)
{
    struct nessie_catalog *self = (struct nessie_catalog *)catalog;
    g_clear_pointer(&self->pinned, g_ptr_array_unref);
    g_hash_table_unref(self->commits);
    g_hash_table_unref(self->known);
    floe_api_free(self->api);
    g_free(self);
}

struct floe_catalog *floe_nessie_catalog_new(const struct floe_catalog_config *config)
{
    bool handles_at = config->at.kind == FLOE_POINT_NAME || config->at.kind == FLOE_POINT_TIME;
    struct nessie_catalog *self = g_new(struct nessie_catalog, 1);
    *self = (struct nessie_catalog){
        .catalog = {.list = list,
                    .free = catalog_free,
                    .remember = remember,
                    .handles_at = handles_at},
        .config = *config,
        .api = floe_api_new(FLOE_DIALECT_NESSIE, config->source + strlen("nessie+"),
                            config->settings, config->stores),
        .commits = commits_new(),
        .known = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    return &self->catalog;
}
