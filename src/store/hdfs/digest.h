/* The checksum that HDFS gives for a file, worked out from its bytes: the MD5 of each block's
 * MD5 of the CRC of each of its chunks. Bytes in, no I/O. */
#pragma once

#include "src/base/span.h"

typedef struct floe_hdfs_digest floe_hdfs_digest;

/* One of the kind in `answer`, which is to GETFILECHECKSUM; NULL if that kind is not known. */
floe_hdfs_digest *floe_hdfs_digest_new(struct floe_span answer, uint64_t block_bytes);
void floe_hdfs_digest_free(floe_hdfs_digest *digest);

/* All but the last of these must be whole chunks, or nothing will match. */
void floe_hdfs_digest_add(floe_hdfs_digest *digest, struct floe_span bytes);

/* Whether the bytes so far have the checksum in `answer`. */
bool floe_hdfs_digest_matches(const floe_hdfs_digest *digest, struct floe_span answer);
