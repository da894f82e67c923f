#include "src/store/checksum_headers.h"

#define MD5_BYTES 16
#define SMALL_OBJECT_BYTES ((uint64_t)1 << 20)

/* For a range, S3 gives nothing or a part's checksum, and other servers the object's. One that is
 * made of the parts' checksums ends in "-N", but not always when a range was asked for. */
static struct floe_checksum find_s3_checksum(const struct floe_http_response *response)
{
    static const struct {
        const char *header;
        enum floe_checksum_kind kind;
    } headers[] = {
        {"x-amz-checksum-crc32", FLOE_CHECKSUM_CRC32},
        {"x-amz-checksum-crc32c", FLOE_CHECKSUM_CRC32C},
        {"x-amz-checksum-crc64nvme", FLOE_CHECKSUM_CRC64NVME},
        {"x-amz-checksum-sha1", FLOE_CHECKSUM_SHA1},
        {"x-amz-checksum-sha256", FLOE_CHECKSUM_SHA256},
    };
    const char *etag = floe_http_header(response, "ETag");
    bool may_be_composite = etag && strchr(etag, '-') && response->status == 206;
    const char *type = floe_http_header(response, "x-amz-checksum-type");
    if (type ? !g_str_equal(type, "FULL_OBJECT") : may_be_composite)
        return (struct floe_checksum){0};
    for (size_t i = 0; i < G_N_ELEMENTS(headers); i++) {
        const char *value = floe_http_header(response, headers[i].header);
        if (value && !strchr(value, '-'))
            return floe_checksum_of_base64(headers[i].kind, value);
    }
    return (struct floe_checksum){0};
}

static struct floe_checksum parse_gcs_hashes(const char *hashes)
{
    const char *name = hashes ? strstr(hashes, "crc32c=") : NULL;
    const char *value = name ? name + strlen("crc32c=") : NULL;
    g_autofree char *text = value ? g_strndup(value, strcspn(value, ", ")) : NULL;
    return floe_checksum_of_base64(FLOE_CHECKSUM_CRC32C, text);
}

/* The object's, whatever the range. It shares a header with the MD5, or is in the first or the last
 * of two. */
static struct floe_checksum find_gcs_checksum(const struct floe_http_response *response)
{
    const char *first = floe_http_header(response, "x-goog-hash");
    struct floe_checksum checksum = parse_gcs_hashes(first);
    if (!first || checksum.kind != FLOE_CHECKSUM_NONE)
        return checksum;
    g_autoptr(GHashTable) headers = floe_http_headers(response);
    return parse_gcs_hashes(g_hash_table_lookup(headers, "x-goog-hash"));
}

/* 32 hex digits in quotes, with "-1" after them for an upload of one part. */
static struct floe_checksum parse_etag(const char *etag)
{
    struct floe_checksum checksum = {0};
    const char *digits = etag ? etag + (*etag == '"') : "";
    if (strspn(digits, G_CSET_DIGITS "abcdefABCDEF") != (size_t)2 * MD5_BYTES)
        return checksum;
    for (size_t i = 0; i < MD5_BYTES; i++, digits += 2)
        checksum.bytes[i] =
            (uint8_t)(g_ascii_xdigit_value(digits[0]) << 4 | g_ascii_xdigit_value(digits[1]));
    g_autofree char *rest = g_strndup(digits, strcspn(digits, "\""));
    if (!*rest)
        checksum.kind = FLOE_CHECKSUM_MD5;
    else if (g_str_equal(rest, "-1"))
        checksum.kind = FLOE_CHECKSUM_MD5_OF_MD5;
    return checksum;
}

/* S3 and MinIO promise an MD5 for an object that was put in one piece and is not encrypted. */
static void offer_etag(const struct floe_http_response *response, struct floe_checksum_offer *offer)
{
    if (floe_http_header(response, "x-amz-server-side-encryption-customer-algorithm"))
        return;
    const char *encryption = floe_http_header(response, "x-amz-server-side-encryption");
    if (encryption && !g_str_equal(encryption, "AES256"))
        return;
    bool is_encrypted = encryption;
    const char *server = floe_http_header(response, "Server");
    bool is_promised = g_strcmp0(server, "AmazonS3") == 0 || g_strcmp0(server, "MinIO") == 0;
    offer->of_object = parse_etag(floe_http_header(response, "ETag"));
    offer->is_doubtful = is_encrypted || !is_promised || offer->of_object.kind != FLOE_CHECKSUM_MD5;
}

static struct floe_checksum find_md5(const struct floe_http_response *response, const char *header)
{
    return floe_checksum_of_base64(FLOE_CHECKSUM_MD5, floe_http_header(response, header));
}

struct floe_checksum_offer floe_checksum_offer_of(const struct floe_http_response *response,
                                                  const struct floe_checksum_context *context)
{
    struct floe_checksum_offer offer = {.of_object = find_gcs_checksum(response)};
    if (context->asked_range_md5)
        offer.of_range = find_md5(response, "Content-MD5");
    if (offer.of_object.kind == FLOE_CHECKSUM_NONE && context->is_whole)
        offer.of_object = find_s3_checksum(response);
    if (offer.of_object.kind != FLOE_CHECKSUM_NONE)
        return offer;
    if (context->has_tls && context->size > SMALL_OBJECT_BYTES)
        return offer;
    if (context->etag_may_be_md5) {
        offer_etag(response, &offer);
        return offer;
    }
    /* Azure does not check what a writer says of a blob that it sends in blocks. */
    offer.of_object =
        find_md5(response, response->status == 200 ? "Content-MD5" : "x-ms-blob-content-md5");
    offer.is_doubtful = context->has_tls;
    return offer;
}
