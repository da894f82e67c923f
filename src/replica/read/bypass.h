/* Reads that pass through memory, for when the cache has no space. They are tied to
 * the object's ETag like any other, and nothing of them is kept on disk. All readers
 * share a fixed amount of memory, in which a scan is read ahead. */
#pragma once

#include "src/replica/fetch/loader.h"

typedef struct floe_bypass floe_bypass;

floe_bypass *floe_bypass_new(floe_loader *loader);

/* Waits for its transfers; cancel the stores first. */
void floe_bypass_free(floe_bypass *bypass);

/* Gets all the bytes, borrowed, or an error. Runs at once or on a store's thread. */
typedef void floe_bypassed_fn(void *data, struct floe_span bytes, const GError *error);

/* `object` is the bound original of `node`, and `range` lies inside it. Neither is
 * touched once `done` has been called. Never waits. */
void floe_bypass_read(floe_bypass *bypass, const floe_node *node, floe_object *object,
                      struct floe_range range, floe_bypassed_fn *done, void *data);
