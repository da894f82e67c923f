/* A file that only takes up room, so that there is some to give on a full disk:
 * LMDB cannot even delete without writing new pages. It is lent for one write at a
 * time and then taken back, which leaves others little chance to fill the gap. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FLOE_BALLAST_FILE "ballast"

typedef struct floe_ballast floe_ballast;

/* Borrows the descriptor of the cache's folder. Where the file cannot be made, it
 * simply holds nothing. */
floe_ballast *floe_ballast_new(int folder_fd);
void floe_ballast_free(floe_ballast *ballast);

/* These two go around a write, on one thread, and others wait their turn. Room is
 * given only if the disk is nearly full, or the write before has failed. */
void floe_ballast_lend(floe_ballast *ballast);
void floe_ballast_reclaim(floe_ballast *ballast, bool has_failed);

struct floe_disk {
    int64_t total_bytes;
    int64_t free_bytes;    /* as if the ballast were whole, and so below 0 at times */
    int64_t ballast_bytes; /* when it is whole */
};

/* Waits only while the file changes size. A disk that does not tell its size counts as vast. */
struct floe_disk floe_ballast_disk(floe_ballast *ballast);
