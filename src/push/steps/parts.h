/* The plain files that a target lacks of one version, in the order of their paths. A plan cuts
 * them into parts. A copy step finds its own among them again, so it can bring no other file. */
#pragma once

#include "src/push/steps/step.h"

#define FLOE_DEFAULT_PART_BYTES ((uint64_t)1 << 30)
#define FLOE_PART_FILES 1000

typedef struct floe_parts floe_parts;

floe_parts *floe_parts_new(void);
void floe_parts_free(floe_parts *parts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_parts, floe_parts_free)

/* A floe_reference_fn for floe_copy_files_list_missing, which keeps the plain files. */
bool floe_parts_add(void *parts, const struct floe_reference *file, GError **error);

struct floe_cut {
    const struct floe_destination *destination;
    json_t *subject;     /* names the version */
    uint64_t part_bytes; /* only a part of one file is larger */
    bool names_files;    /* for when the version lacks others too, which other steps bring */
};

/* Appends a copy step for each part. */
void floe_parts_cut(floe_parts *parts, const struct floe_cut *cut, json_t *steps);

/* A new array of a copy step's files, as struct floe_reference. Their paths are borrowed. */
GArray *floe_parts_pick(floe_parts *parts, const floe_push_step *step);
