/* Copies a file that is never altered: inside the store if it can, else through bounded
 * memory, whole or in parts. */
#pragma once

#include "src/push/target/target.h"

/* Blocks, and gives the file's true size and, as a sink does, its tag. Errors name the side at
 * fault. Moves the target's byte counts along, given that the size claimed for the original is
 * counted as due. */
bool floe_copy_file(floe_target *target, floe_original *original, const char *uri, uint64_t *size,
                    char **tag, GError **error);

/* Reads the least that makes the original's size true. */
bool floe_copy_measure(floe_original *original, GError **error);

/* Reads the original and an object of the target side by side. */
bool floe_copy_compare(floe_target *target, floe_original *original, const char *uri, bool *is_same,
                       GError **error);
