/* CRC-32C (Castagnoli), which libdeflate lacks. */
#pragma once

#include "src/base/span.h"

/* Extends `crc`, which is 0 to begin with. */
uint32_t floe_crc32c(uint32_t crc, struct floe_span bytes);
