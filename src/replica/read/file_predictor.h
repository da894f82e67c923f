/* Which files of a table will be asked for next, judged from those that were.
 *
 * Engines go through files in the order of their manifests, either way round, or in
 * the order of their paths. Nothing is guessed until two files follow each other in
 * one of those orders; the guesses then grow with every one that proves right, and
 * stop if many are passed over. Thread-safe; answers from the index alone. */
#pragma once

#include "src/replica/index/node.h"

typedef struct floe_trail floe_trail;

/* It guesses up to `boldness` files ahead for each that has been reached in a row. */
floe_trail *floe_trail_new(floe_index *index, unsigned boldness);
void floe_trail_free(floe_trail *trail);

/* Notes that a file has been reached, and returns a new array of the floe_node that
 * are newly guessed to follow, so that at most `lead`, which is not 0, lie ahead. */
GPtrArray *floe_trail_reach(floe_trail *trail, const floe_node *file, unsigned lead);
