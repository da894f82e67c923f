/* A primary as the source of a push: its catalog and its stores, with nothing kept on disk. */
#pragma once

#include "src/push/source.h"

/* What `config` and `remaps` point to must outlive it. Makes no request. */
struct floe_push_source *floe_primary_new(const struct floe_catalog_config *config,
                                          const struct floe_remap *remaps, size_t remap_count);
