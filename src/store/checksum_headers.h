/* Finds the checksums that an answer of S3, GCS or Azure offers. A CRC or SHA is always taken. MD5
 * is slow, so it is taken where there is no TLS to guard the bytes, and for small objects. */
#pragma once

#include "src/http/http.h"
#include "src/store/checksum.h"

/* Azure takes the checksum of a range up to this size, if it is asked to. */
#define FLOE_AZURE_RANGE_MD5_HEADER "x-ms-range-get-content-md5: true"
#define FLOE_AZURE_RANGE_MD5_BYTES ((uint64_t)4 << 20)

/* What was asked, and what came. */
struct floe_checksum_context {
    bool has_tls;
    bool etag_may_be_md5;
    bool asked_range_md5;
    bool is_whole; /* the answer holds or describes all of the object */
    uint64_t size; /* of the object */
};

struct floe_checksum_offer {
    struct floe_checksum of_object;
    /* `of_object` only looks like a checksum, or is its writer's unproven word. */
    bool is_doubtful;
    struct floe_checksum of_range; /* that was sent */
};

struct floe_checksum_offer floe_checksum_offer_of(const struct floe_http_response *response,
                                                  const struct floe_checksum_context *context);
