/* Checks the whole cache against its checksums, slowly, over and over, so that damage is found
 * while the primary can still make it good. Damage is recorded as `verify` records it. The scrub
 * keeps its place in the index, and goes on from there after a restart. */
#pragma once

#include "src/replica/replica.h"

typedef struct floe_scrub floe_scrub;

floe_scrub *floe_scrub_new(floe_replica *replica);
/* Saves its place. Interrupt the replica first. */
void floe_scrub_free(floe_scrub *scrub);

/* Starts a second's worth of work, if that is due. Never waits. For one thread, which calls it
 * at least once a second. */
void floe_scrub_tick(floe_scrub *scrub);
