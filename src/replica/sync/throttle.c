/* Transfers that have started cannot be called back, so giving way means having few
 * under way. The window shrinks at once when a reader needs the store, and doubles with
 * every quiet moment after. It never closes, or a busy mount would never be whole. */
#include "src/replica/sync/throttle.h"

/* Small files are bound by round trips, and large ones by bytes. */
#define MIN_WINDOW_TRANSFERS 8U
#define MAX_WINDOW_TRANSFERS 128U
#define MIN_WINDOW_BYTES ((uint64_t)4 << 20)
#define MAX_WINDOW_BYTES ((uint64_t)256 << 20)
#define DOUBLING_MS 200
#define MAX_DOUBLINGS 6

/* A limit holds over this much time, and what it leaves unused is not saved for longer. */
#define BURST_US 100000
/* Keeps the sums in range at absurdly low rates. */
#define MAX_DEBT_S 1e9

struct floe_pacer {
    const floe_plan *plan;
    _Atomic uint64_t rate; /* changes only under the lock */
    pthread_mutex_t lock;  /* guards the rest */
    pthread_cond_t left;
    unsigned transfers;
    uint64_t bytes;
    int64_t paid_until_us; /* when all that was admitted has had its time at `rate` */
};

floe_pacer *floe_pacer_new(const floe_plan *plan, uint64_t rate)
{
    floe_pacer *pacer = g_new(floe_pacer, 1);
    *pacer = (floe_pacer){plan, rate, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, 0, 0};
    return pacer;
}

void floe_pacer_free(floe_pacer *pacer)
{
    g_free(pacer);
}

void floe_pacer_set_rate(floe_pacer *pacer, uint64_t rate)
{
    FLOE_LOCK(&pacer->lock);
    if (rate == pacer->rate)
        return;
    pacer->rate = rate;
    pacer->paid_until_us = 0;
    pthread_cond_broadcast(&pacer->left);
}

static unsigned doublings(const floe_pacer *pacer)
{
    int64_t read_ms = pacer->plan->read_ms, quiet_ms = floe_now_ms() - read_ms;
    return read_ms ? (unsigned)CLAMP(quiet_ms / DOUBLING_MS, 0, MAX_DOUBLINGS) : MAX_DOUBLINGS;
}

static uint64_t window_bytes(const floe_pacer *pacer)
{
    return MIN(MIN_WINDOW_BYTES << doublings(pacer), MAX_WINDOW_BYTES);
}

uint64_t floe_pacer_piece_bytes(const floe_pacer *pacer)
{
    uint64_t bytes = MIN(window_bytes(pacer) / 2, FLOE_TRANSFER_BYTES);
    uint64_t rate = pacer->rate;
    if (rate > 0)
        bytes = MIN(bytes, rate / (G_USEC_PER_SEC / BURST_US));
    return MAX(bytes - bytes % FLOE_BLOCK_BYTES, FLOE_BLOCK_BYTES);
}

static bool has_room(const floe_pacer *pacer, uint64_t bytes)
{
    unsigned most = MIN(MIN_WINDOW_TRANSFERS << doublings(pacer), MAX_WINDOW_TRANSFERS);
    return pacer->transfers == 0 ||
           (pacer->transfers < most && pacer->bytes + bytes <= window_bytes(pacer));
}

/* Fewer than no bytes are a refund. */
static void pay(floe_pacer *pacer, double bytes)
{
    if (pacer->rate > 0)
        pacer->paid_until_us =
            MAX(pacer->paid_until_us, g_get_monotonic_time() - BURST_US) +
            (int64_t)(MIN(bytes / (double)pacer->rate, MAX_DEBT_S) * G_USEC_PER_SEC);
}

bool floe_pacer_enter(floe_pacer *pacer, uint64_t bytes, int64_t patience_ms)
{
    int64_t deadline_ms = floe_now_ms() + patience_ms;
    FLOE_LOCK(&pacer->lock);
    for (;;) {
        int64_t now_ms = floe_now_ms(), due_ms = pacer->paid_until_us / 1000;
        if (due_ms <= now_ms && has_room(pacer, bytes))
            break;
        if (now_ms >= deadline_ms)
            return false;
        floe_cond_wait_until(&pacer->left, &pacer->lock,
                             due_ms > now_ms ? MIN(due_ms, deadline_ms) : deadline_ms);
    }
    pacer->transfers++;
    pacer->bytes += bytes;
    pay(pacer, (double)bytes);
    return true;
}

void floe_pacer_leave(floe_pacer *pacer, uint64_t bytes, uint64_t fetched_bytes)
{
    FLOE_LOCK(&pacer->lock);
    pacer->transfers--;
    pacer->bytes -= bytes;
    pay(pacer, (double)fetched_bytes - (double)bytes);
    pthread_cond_broadcast(&pacer->left);
}
