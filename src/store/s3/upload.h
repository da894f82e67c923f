/* S3's multipart uploads. sink.h gives the rules. */
#pragma once

#include "src/store/parts.h"
#include "src/store/s3/call.h"

struct floe_s3_upload {
    struct floe_upload upload;
    struct floe_s3_sink *sink;
    char *uri;
    char *query; /* "uploadId=ID" */
    bool has_crc32;
    struct floe_upload_parts parts; /* a receipt is the part's element in the closing document */
};

/* Parts are at least `part_bytes` long. */
struct floe_s3_upload *floe_s3_upload_begin(struct floe_s3_sink *sink, const char *uri,
                                            uint64_t size, uint64_t part_bytes, bool wants_crc32,
                                            GError **error);

/* Makes the PUT that `call` describes, of bytes or of a copy, for one part. */
bool floe_s3_upload_send(struct floe_s3_upload *upload, unsigned index, struct floe_s3_call call,
                         GError **error);

bool floe_s3_upload_put_part(struct floe_upload *base, unsigned index, struct floe_span bytes,
                             GError **error);
bool floe_s3_upload_finish(struct floe_upload *base, char **tag, GError **error);
void floe_s3_upload_abort(struct floe_upload *base);

/* Aborts every upload of `uri`, but for the one whose query is `spared`, which may be NULL. */
bool floe_s3_uploads_clear(struct floe_s3_sink *sink, const char *uri, const char *spared,
                           GError **error);
