#include "src/push/target/target.h"

#include "src/push/target/clock.h"
#include "src/push/target/overlap_check.h"
#include "src/push/target/registry.h"
#include "src/push/target/retention.h"

#include <sys/resource.h>

#define FILE_THREADS 128
#define MIN_FILE_THREADS 2
/* All targets together hold this much, but each may always hold two parts and one file. */
#define PARTS_IN_MEMORY 20
#define FILE_MEMORY_KIB (48 << 10)
#define MAX_NAP_US 100000

/* Each may hold a source, a draft and a folder open, and sockets need their share too. */
static unsigned count_file_threads(unsigned target_count)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return FILE_THREADS;
    return (unsigned)CLAMP(files.rlim_cur / 12 / target_count, MIN_FILE_THREADS, FILE_THREADS);
}

floe_courier *floe_courier_new(const struct floe_push_config *config,
                               const struct floe_destination *destination, GError **error)
{
    floe_stores *stores = floe_stores_new(destination->settings, config->timeout_ms);
    struct floe_sink *sink = floe_stores_sink(stores, destination->uri, error);
    if (!sink) {
        g_prefix_error(error, "%s: ", destination->uri);
        floe_stores_free(stores);
        return NULL;
    }
    unsigned part_count = MAX(PARTS_IN_MEMORY / config->target_count, 2);
    floe_courier *courier = g_new(floe_courier, 1);
    *courier = (floe_courier){
        .config = config,
        .destination = destination,
        .stores = stores,
        .sink = sink,
        .registry = floe_registry_new(destination, config->timeout_ms),
        .apart = floe_apart_new(),
        .clock = floe_clock_new(),
        .retention = floe_target_retention_new(),
        .file_threads = floe_pool_new("files", count_file_threads(config->target_count), NULL),
        .part_threads = floe_pool_new("parts", part_count, NULL),
        .part_count = part_count,
        .parts = FLOE_LATCH_INIT,
        .uploads = FLOE_LATCH_INIT,
        .copies = FLOE_LATCH_INIT,
        .memory = FLOE_LATCH_INIT,
        .lock = PTHREAD_MUTEX_INITIALIZER};
    return courier;
}

void floe_courier_free(floe_courier *courier)
{
    floe_pool_free(courier->file_threads);
    floe_pool_free(courier->part_threads);
    g_clear_pointer(&courier->registry, floe_registry_free);
    floe_apart_free(courier->apart);
    floe_clock_free(courier->clock);
    floe_target_retention_free(courier->retention);
    floe_stores_free(courier->stores);
    g_slist_free_full(courier->spare_parts, g_free);
    g_clear_error(&courier->outage);
    g_free(courier);
}

bool floe_courier_each(floe_courier *courier, size_t count, floe_turn_fn *turn, void *data,
                       GError **error)
{
    return floe_crew_run(courier->file_threads, FILE_THREADS, count, turn, data, error);
}

floe_share floe_share_take(floe_courier *courier, uint64_t bytes)
{
    unsigned limit_kib = MAX(FILE_MEMORY_KIB / courier->config->target_count, 1);
    floe_share share = {&courier->memory, (unsigned)MIN((bytes >> 10) + 1, limit_kib)};
    floe_latch_enter(share.memory, share.kib, limit_kib);
    return share;
}

void floe_share_release(floe_share *share)
{
    floe_latch_leave(share->memory, share->kib);
}

static unsigned weight_of_part(const floe_courier *courier, uint64_t part_bytes)
{
    return (unsigned)MIN((part_bytes + FLOE_PART_BYTES - 1) / FLOE_PART_BYTES, courier->part_count);
}

void *floe_courier_take_part(floe_courier *courier, uint64_t part_bytes)
{
    floe_latch_enter(&courier->parts, weight_of_part(courier, part_bytes), courier->part_count);
    FLOE_LOCK(&courier->lock);
    if (part_bytes != FLOE_PART_BYTES)
        g_clear_slist(&courier->spare_parts, g_free);
    if (!courier->spare_parts)
        return g_malloc(part_bytes);
    void *buffer = courier->spare_parts->data;
    courier->spare_parts = g_slist_delete_link(courier->spare_parts, courier->spare_parts);
    return buffer;
}

void floe_courier_return_part(floe_courier *courier, void *buffer, uint64_t part_bytes)
{
    FLOE_LOCK(&courier->lock);
    if (part_bytes == FLOE_PART_BYTES)
        courier->spare_parts = g_slist_prepend(courier->spare_parts, buffer);
    else
        g_free(buffer);
    floe_latch_leave(&courier->parts, weight_of_part(courier, part_bytes));
}

static int64_t book_time_us(floe_courier *courier, uint64_t bytes, uint64_t bwlimit)
{
    FLOE_LOCK(&courier->lock);
    double cost_us = (double)bytes * G_USEC_PER_SEC / (double)bwlimit;
    courier->unpaid_until_us =
        MAX(courier->unpaid_until_us, g_get_monotonic_time()) + (int64_t)cost_us;
    return courier->unpaid_until_us;
}

void floe_courier_sleep_until(floe_courier *courier, int64_t due_us)
{
    for (int64_t left_us; (left_us = due_us - g_get_monotonic_time()) > 0 &&
                          !floe_stores_are_cancelled(courier->stores);)
        g_usleep((gulong)MIN(left_us, MAX_NAP_US));
}

void floe_courier_pace(floe_courier *courier, uint64_t bytes)
{
    uint64_t bwlimit = courier->config->bwlimit;
    if (bwlimit > 0)
        floe_courier_sleep_until(courier, book_time_us(courier, bytes, bwlimit));
}

static bool name_failure(bool is_done, const char *uri, GError **error)
{
    if (!is_done)
        g_prefix_error(error, "%s: ", uri);
    return is_done;
}

GBytes *floe_courier_get(floe_courier *courier, const char *uri, GError **error)
{
    g_auto(floe_sighting) object = {.stores = courier->stores, .uri = uri};
    GBytes *bytes = floe_get_whole(&object, FLOE_FILE_MAX_BYTES, error);
    name_failure(bytes, uri, error);
    return bytes;
}

bool floe_courier_put_tagged(floe_courier *courier, const char *uri, struct floe_span bytes,
                             enum floe_put_mode mode, char **tag, GError **error)
{
    return name_failure(courier->sink->put(courier->sink, uri, bytes, mode, tag, error), uri,
                        error);
}

bool floe_courier_put(floe_courier *courier, const char *uri, struct floe_span bytes,
                      enum floe_put_mode mode, GError **error)
{
    g_autofree char *tag = NULL;
    return floe_courier_put_tagged(courier, uri, bytes, mode, &tag, error);
}

bool floe_courier_remove(floe_courier *courier, const char *uri, GError **error)
{
    return name_failure(courier->sink->remove(courier->sink, uri, error), uri, error);
}

static bool check_alive(floe_courier *courier, GError **error)
{
    FLOE_LOCK(&courier->lock);
    return !courier->outage || floe_fail_with(error, courier->outage);
}

bool floe_courier_walk(floe_courier *courier, const char *folder, floe_walk_fn *visit, void *data,
                       GError **error)
{
    if (!check_alive(courier, error))
        return false;
    g_autoptr(GError) cause = NULL;
    if (courier->sink->walk(courier->sink, folder, visit, data, &cause)) {
        courier->has_answered = true;
        return true;
    }
    g_prefix_error(&cause, "listing the target: ");
    FLOE_LOCK(&courier->lock);
    if (cause->code == EHOSTDOWN && !courier->config->outlasts_outages && !courier->outage)
        courier->outage = g_error_copy(cause);
    return floe_fail_with(error, courier->outage ? courier->outage : cause);
}
