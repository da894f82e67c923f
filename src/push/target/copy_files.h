/* Brings a depot every file that an edition reaches, but for the metadata file itself.
 *
 * The order is data, deletes, manifests, lists: a file arrives after all that it names. So a
 * manifest that a version has reached stands for its files, and is not read again. A table of very
 * many files goes in several such rounds, which bounds memory. All of this blocks. */
#pragma once

#include "src/push/target/table.h"

bool floe_ship_all(floe_depot *depot, const floe_edition *edition, GError **error);

/* Writes nothing, and visits each file that the depot lacks once, on the calling thread. */
bool floe_ship_survey(floe_depot *depot, const floe_edition *edition, floe_reference_fn *visit,
                      void *data, GError **error);

/* Copies some of the plain files that a survey has named, and records them. */
bool floe_ship_some(floe_depot *depot, const floe_edition *edition,
                    const struct floe_reference *files, size_t count, GError **error);

/* The metadata file for the depot, without the statistics that shipping or a survey has found
 * lost. The edition's own tree is of no use afterwards. */
GBytes *floe_ship_metadata(floe_depot *depot, floe_edition *edition, GError **error);
