/* What every target defines. A property that does not hold aborts, which libFuzzer reports. */
#pragma once

#include "tests/unit/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whether a call succeeded. One that fails must say why, and one that succeeds must not.
 * Takes the error. */
static inline bool accepted(bool succeeded, GError **error)
{
    g_assert_cmpint(succeeded, ==, !*error);
    g_assert_true(succeeded || ((*error)->domain == FLOE_ERROR && *(*error)->message));
    g_clear_error(error);
    return succeeded;
}
