/* Tells from its first and last bytes that a file was caught while it was being written. */
#include "src/format/avro/container.h"
#include "src/format/varint.h"
#include "src/iceberg/file.h"

#include <inttypes.h>

#define END_BYTES 16
/* No format of Iceberg's starts or ends with this many zeros. */
#define ZERO_RUN_BYTES 8
#define MAGIC_BYTES 4
/* How much of an Avro file is read at a time. A longer header is not judged. */
#define AVRO_WINDOW_BYTES ((uint64_t)1 << 20)
/* A block's count and its size. */
#define AVRO_BLOCK_HEAD_BYTES 20

struct file {
    const struct floe_reference *self;
    floe_peek_fn *peek;
    void *data;
    uint64_t size;
    uint8_t head[END_BYTES];
    uint8_t tail[END_BYTES];
};

static bool are_zeros(const uint8_t *bytes)
{
    static const uint8_t zeros[ZERO_RUN_BYTES];
    return memcmp(bytes, zeros, sizeof zeros) == 0;
}

bool floe_file_check_head(struct floe_span head, GError **error)
{
    if (head.size >= ZERO_RUN_BYTES && are_zeros(head.data))
        return floe_fail(error, EBADMSG, "damaged: it starts with zeros, as if half-written");
    return true;
}

bool floe_file_check_tail(struct floe_span tail, GError **error)
{
    if (tail.size >= ZERO_RUN_BYTES && are_zeros(tail.data + tail.size - ZERO_RUN_BYTES))
        return floe_fail(error, EBADMSG, "damaged: it ends in zeros, as if half-written");
    return true;
}

static bool is_short(const struct file *file)
{
    return file->size < file->self->size;
}

static bool fail_unfinished(const struct file *file, GError **error)
{
    if (is_short(file))
        return floe_fail(error, EBADMSG, "damaged: cut short at %" PRIu64 " bytes", file->size);
    return floe_fail(error, EBADMSG, "damaged: it lacks its closing mark, as if half-written");
}

/* Adds up what the blocks from `offset` on claim to hold. `window` is for it to use. */
static bool count_avro_records(const struct file *file, uint64_t offset, uint8_t *window,
                               uint64_t *total, GError **error)
{
    for (struct floe_range read = {0}; offset < file->size;) {
        if (MIN(offset + AVRO_BLOCK_HEAD_BYTES, file->size) > floe_range_end(read)) {
            read = floe_range_clamp((struct floe_range){offset, AVRO_WINDOW_BYTES}, file->size);
            if (!file->peek(file->data, read, window, error))
                return false;
        }
        struct floe_span rest = {window + (offset - read.offset), floe_range_end(read) - offset};
        int64_t count, size;
        if (!floe_zigzag_take(&rest, &count) || !floe_zigzag_take(&rest, &size) || count < 0 ||
            (uint64_t)size > file->size)
            return fail_unfinished(file, error);
        *total += MIN((uint64_t)count, UINT64_MAX - *total);
        offset = floe_range_end(read) - rest.size + (uint64_t)size + FLOE_AVRO_SYNC_BYTES;
    }
    return true;
}

/* Every block ends with the header's marker, so a cut between two shows only in the count. */
static bool check_avro(const struct file *file, GError **error)
{
    if (!is_short(file) && file->tail[END_BYTES - 1] != 0)
        return true;
    struct floe_range first = {0, MIN(file->size, AVRO_WINDOW_BYTES)};
    g_autofree uint8_t *window = g_malloc(first.size);
    if (!file->peek(file->data, first, window, error))
        return false;
    struct floe_avro_container avro;
    g_autoptr(GError) cause = NULL;
    if (!floe_avro_container_open(&avro, (struct floe_span){window, first.size}, &cause)) {
        if (cause->code == EBADMSG && first.size == file->size)
            return fail_unfinished(file, error);
        return floe_file_check_tail((struct floe_span){file->tail, END_BYTES}, error);
    }
    if (memcmp(avro.sync.data, file->tail, FLOE_AVRO_SYNC_BYTES) != 0)
        return fail_unfinished(file, error);
    if (!is_short(file))
        return true;
    uint64_t records = 0;
    if (!count_avro_records(file, avro.header.size, window, &records, error))
        return false;
    return records >= file->self->entries || fail_unfinished(file, error);
}

/* The last byte is the postscript's length. The oldest files have no magic before it. */
static bool check_orc(const struct file *file, GError **error)
{
    bool has_magic = memcmp(file->tail + END_BYTES - MAGIC_BYTES, "ORC", 3) == 0;
    if (file->tail[END_BYTES - 1] == 0 || (is_short(file) && !has_magic))
        return fail_unfinished(file, error);
    return true;
}

/* Parquet, plain or encrypted, and Puffin end as they start. At its full size a file is
 * half-written only if zeros stand for the rest; with any other end it is served as it is. */
static bool check_closing_magic(const struct file *file, GError **error)
{
    const char *closing = (const char *)file->tail + END_BYTES - MAGIC_BYTES;
    if (memcmp(file->head, closing, MAGIC_BYTES) == 0)
        return true;
    bool is_zeroed = memcmp(file->head, closing, strnlen(closing, MAGIC_BYTES)) == 0;
    return !(is_short(file) || is_zeroed) || fail_unfinished(file, error);
}

static bool starts_with(const struct file *file, const char *magic)
{
    return memcmp(file->head, magic, strlen(magic)) == 0;
}

bool floe_file_check_ends(const struct floe_reference *self, floe_peek_fn *peek, void *data,
                          uint64_t size, GError **error)
{
    struct file file = {.self = self, .peek = peek, .data = data, .size = size};
    /* Too small for any format, and to be judged by anything but its recorded size. */
    if (size < END_BYTES)
        return !is_short(&file) || fail_unfinished(&file, error);
    if (!peek(data, (struct floe_range){0, END_BYTES}, file.head, error) ||
        !peek(data, (struct floe_range){size - END_BYTES, END_BYTES}, file.tail, error))
        return false;
    if (starts_with(&file, "Obj\1"))
        return check_avro(&file, error);
    if (!floe_file_check_head((struct floe_span){file.head, END_BYTES}, error) ||
        !floe_file_check_tail((struct floe_span){file.tail, END_BYTES}, error))
        return false;
    if (starts_with(&file, "ORC"))
        return check_orc(&file, error);
    if (starts_with(&file, "PAR1") || starts_with(&file, "PARE") || starts_with(&file, "PFA1"))
        return check_closing_magic(&file, error);
    return true;
}

static bool peek_span(void *data, struct floe_range range, void *buf, GError **error)
{
    const struct floe_span *bytes = data;
    memcpy(buf, bytes->data + range.offset, range.size);
    return true;
}

bool floe_file_check_ends_of(const struct floe_reference *self, struct floe_span bytes,
                             GError **error)
{
    return floe_file_check_ends(self, peek_span, &bytes, bytes.size, error);
}
