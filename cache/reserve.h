/* A file that only takes up space, so that there is some to give on a full disk:
 * LMDB cannot even delete without writing new pages. It is released for one write at a
 * time and then taken back, which leaves others little chance to fill the gap. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FLOE_RESERVE_FILE "ballast"

typedef struct floe_reserve floe_reserve;

/* Borrows the descriptor of the cache's folder. Where the file cannot be made, it
 * simply holds nothing. */
floe_reserve *floe_reserve_new(int folder_fd);
void floe_reserve_free(floe_reserve *reserve);

/* These two go around a write, on one thread, and others wait their turn. Space is
 * given only if the disk is nearly full, or the write before has failed. */
void floe_reserve_release(floe_reserve *reserve);
void floe_reserve_reclaim(floe_reserve *reserve, bool has_failed);

struct floe_disk {
    int64_t total_bytes;
    int64_t free_bytes;    /* as if the reserve were whole, and so below 0 at times */
    int64_t reserve_bytes; /* when it is whole */
};

/* Waits only while the file changes size. A disk that does not tell its size counts as vast. */
struct floe_disk floe_reserve_disk(floe_reserve *reserve);
