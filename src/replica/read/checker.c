#include "src/replica/read/checker.h"

#include <sys/stat.h>

#define NS_PER_MS 1000000LL
#define NS_PER_S 1000000000LL
/* File times come from a clock that ticks every 10 ms or sooner, but some file systems keep only
 * whole seconds, or even ones. */
#define FINE_TICK_MS 20
#define COARSE_TICK_MS 2020
#define STEP_BYTES ((uint64_t)8 << 20)
/* A step waits for a pause in reading of QUIET_MS, but no longer than MAX_YIELD_MS. */
#define QUIET_MS 20
#define MAX_YIELD_MS 500
/* Some 12 MB of memory. Past it, files are forgotten and so checked again. */
#define MAX_FILES 131072

struct passed {
    struct floe_object_id id;
    struct floe_file_stamp stamp;
};

struct floe_checker {
    floe_replica *replica;
    floe_pool *pool;
    pthread_mutex_t lock; /* guards the rest */
    GHashTable *passed;   /* the set of struct passed, by id */
    GHashTable *queued;   /* a set of ids */
};

floe_checker *floe_checker_new(floe_replica *replica)
{
    floe_checker *checker = g_new(floe_checker, 1);
    *checker = (floe_checker){
        .replica = replica,
        .pool = floe_pool_new("checker", 1, checker),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .passed = g_hash_table_new_full(floe_object_id_hash, floe_object_id_equal, g_free, NULL),
        .queued = floe_object_set_new(),
    };
    return checker;
}

void floe_checker_free(floe_checker *checker)
{
    floe_pool_free(checker->pool);
    g_hash_table_unref(checker->queued);
    g_hash_table_unref(checker->passed);
    pthread_mutex_destroy(&checker->lock);
    g_free(checker);
}

static bool take_stamp(floe_object *object, struct floe_file_stamp *stamp)
{
    struct stat file;
    /* A failed sync takes blocks away again, and the kernel would read what is left of them. */
    if (!floe_object_is_durable(object) || fstat(floe_object_fd(object), &file) != 0)
        return false;
    *stamp = (struct floe_file_stamp){
        .inode = file.st_ino,
        .ctime_ns = file.st_ctim.tv_sec * NS_PER_S + file.st_ctim.tv_nsec,
    };
    return true;
}

/* How long a change might still get the stamp's own time. One that lies well ahead of the clock,
 * which has been set back, cannot come again soon. */
static int64_t unsettled_ms(struct floe_file_stamp stamp)
{
    int64_t tick_ms = stamp.ctime_ns % NS_PER_S == 0 ? COARSE_TICK_MS : FINE_TICK_MS;
    int64_t age_ms = floe_wall_ms() - stamp.ctime_ns / NS_PER_MS;
    return age_ms < -tick_ms ? 0 : MAX(tick_ms - age_ms, 0);
}

bool floe_checker_begin(floe_object *object, struct floe_file_stamp *stamp)
{
    return take_stamp(object, stamp) && unsettled_ms(*stamp) == 0;
}

/* If the file has changed during the check, it no longer has this stamp. */
void floe_checker_end(floe_checker *checker, struct floe_object_id id, struct floe_file_stamp stamp)
{
    struct passed passed = {.id = id, .stamp = stamp};
    FLOE_LOCK(&checker->lock);
    if (g_hash_table_size(checker->passed) >= MAX_FILES)
        g_hash_table_remove_all(checker->passed);
    g_hash_table_add(checker->passed, g_memdup2(&passed, sizeof passed));
}

bool floe_checker_has_passed(floe_checker *checker, struct floe_object_id id, floe_object *object)
{
    struct floe_file_stamp now;
    if (!take_stamp(object, &now))
        return false;
    FLOE_LOCK(&checker->lock);
    const struct passed *passed = g_hash_table_lookup(checker->passed, &id);
    return passed && passed->stamp.inode == now.inode && passed->stamp.ctime_ns == now.ctime_ns;
}

static void give_way(const floe_replica *replica)
{
    int64_t deadline_ms = floe_now_ms() + MAX_YIELD_MS;
    uint64_t before;
    do {
        before = replica->served.hits + replica->served.misses;
        g_usleep(QUIET_MS * 1000);
    } while (replica->served.hits + replica->served.misses != before &&
             floe_now_ms() < deadline_ms && !replica->stopping);
}

/* Damage that it finds is recorded, and so leaves the object no longer durable. */
static bool check(floe_checker *checker, struct floe_object_id id, floe_object *object,
                  bool gives_way)
{
    const floe_replica *replica = checker->replica;
    struct floe_file_stamp stamp;
    uint64_t size;
    if (!floe_object_size(object, &size) || !take_stamp(object, &stamp))
        return false;
    g_usleep((gulong)unsettled_ms(stamp) * 1000);
    unsigned losses = floe_object_losses(object);
    for (uint64_t offset = 0; offset < size; offset += STEP_BYTES) {
        if (gives_way)
            give_way(replica);
        /* A reader may have got to the end first. */
        if (floe_checker_has_passed(checker, id, object))
            return true;
        if (replica->stopping ||
            !floe_object_verify(object, (struct floe_range){offset, STEP_BYTES}, NULL))
            return false;
    }
    if (floe_object_losses(object) == losses)
        floe_checker_end(checker, id, stamp);
    return floe_checker_has_passed(checker, id, object);
}

bool floe_checker_check_now(floe_checker *checker, struct floe_object_id id, floe_object *object)
{
    return check(checker, id, object, false);
}

static void check_queued(void *owner, void *data)
{
    floe_checker *checker = owner;
    g_autofree struct floe_object_id *id = data;
    g_autoptr(floe_object) object =
        checker->replica->stopping ? NULL : floe_object_open(checker->replica->cache, *id, NULL);
    if (object && !floe_checker_has_passed(checker, *id, object))
        check(checker, *id, object, true);
    FLOE_LOCK(&checker->lock);
    g_hash_table_remove(checker->queued, id);
}

void floe_checker_queue(floe_checker *checker, struct floe_object_id id)
{
    {
        FLOE_LOCK(&checker->lock);
        if (g_hash_table_size(checker->queued) >= MAX_FILES ||
            !floe_object_set_add(checker->queued, id))
            return;
    }
    floe_pool_push(checker->pool, FLOE_PRIORITY_BACKGROUND, check_queued,
                   g_memdup2(&id, sizeof id));
}
