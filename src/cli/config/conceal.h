/* Every user can read a process's arguments, in ps and /proc, for as long as it runs. */
#pragma once

#include <glib.h>

/* Returns a copy of `arguments`, and wipes from the originals the values of secret
 * settings and the passwords in addresses. */
GStrv floe_arguments_conceal(char **arguments);
