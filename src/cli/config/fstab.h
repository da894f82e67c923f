/* floefs as mount(8)'s helper for the type fuse.floefs. mount runs /sbin/mount.fuse.floefs, a link
 * to this program; where that is missing, it runs mount.fuse, which runs the floefs on PATH. */
#pragma once

#include "src/base/error.h"

/* Whether either of them has started `program`. */
bool floe_fstab_is_caller(const char *program, char **arguments);

/* The arguments of `floefs mount` for a helper's: SOURCE MOUNTPOINT [-sfnv] [-o OPTIONS]. `is_fake`
 * is set if they are only to be checked. Every failure is wrong usage. */
GStrv floe_fstab_translate(char **arguments, bool *is_fake, GError **error);
