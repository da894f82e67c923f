/* A set of inodes, for one thread at a time. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct floe_marks floe_marks;

floe_marks *floe_marks_new(void);
/* NULL stands for an empty set. */
floe_marks *floe_marks_copy(const floe_marks *marks);
void floe_marks_free(floe_marks *marks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_marks, floe_marks_free)

/* False if it was there already. */
bool floe_marks_add(floe_marks *marks, uint64_t inode);
void floe_marks_remove(floe_marks *marks, uint64_t inode);
bool floe_marks_has(const floe_marks *marks, uint64_t inode);
