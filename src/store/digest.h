/* Checksums of bytes, in base64, as stores want them in headers. */
#pragma once

#include "src/base/span.h"

char *floe_md5_base64(struct floe_span bytes);
char *floe_crc32_base64(struct floe_span bytes);
