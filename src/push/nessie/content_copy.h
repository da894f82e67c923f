/* Puts the files of a source's contents in the target, and says what the mirror holds for each. */
#pragma once

#include "src/push/nessie/change.h"
#include "src/push/nessie/mirror.h"

typedef struct floe_freight floe_freight;

/* Borrows its arguments. */
floe_freight *floe_freight_new(floe_courier *courier, const struct floe_filter *filter);
void floe_freight_free(floe_freight *freight);

/* Who is shown each table version, in place of its being shipped. */
struct floe_visitor {
    floe_version_fn *visit;
    void *data;
};

/* Ships, side by side, the parcels that have not been; a dry run only counts. `visitor` is
 * optional. ENOENT means that the source has lost a file, and sets `*lost` to its parcel. */
bool floe_freight_ship(floe_freight *freight, const GPtrArray *parcels,
                       const struct floe_visitor *visitor, const struct floe_parcel **lost,
                       GError **error);

/* The same for the parcels of a head that the mirror has, each with its `held`. It sends again
 * what the target has lost or damaged, and passes over the versions that it has seen whole. Where
 * the source has lost a file, it is enough that the target has them all. */
bool floe_freight_check(floe_freight *freight, const GPtrArray *parcels, GError **error);

/* Forgets all that it has seen of the target. */
void floe_freight_forget(floe_freight *freight);
