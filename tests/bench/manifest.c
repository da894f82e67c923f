/* Rewrites the paths of a manifest, as floefs does or with avro-c's generic values:
 *
 *     manifest floefs|avro-c INPUT OUTPUT OLD_LOCATION NEW_LOCATION
 *
 * Both ways read a file and write an uncompressed one, with the same path map. */
#include "src/iceberg/file.h"

#include <avro.h>
#include <stdio.h>

#define AVRO_BLOCK_BYTES ((size_t)1 << 20)

static bool write_to_stream(void *stream, struct floe_span bytes, GError **error)
{
    return fwrite(bytes.data, 1, bytes.size, stream) == bytes.size ||
           floe_fail_errno(error, "cannot write");
}

static bool rewrite_with_floefs(const char *from, const char *to,
                                const struct floe_rewriter *rewriter, GError **error)
{
    g_autoptr(GMappedFile) input = g_mapped_file_new(from, FALSE, error);
    if (!input)
        return false;
    FILE *stream = fopen(to, "w");
    if (!stream)
        return floe_fail_errno(error, "cannot make %s", to);
    g_autoptr(GBytes) bytes = g_mapped_file_get_bytes(input);
    struct floe_output output = {.write = write_to_stream, .data = stream};
    struct floe_rewritten result = {0};
    bool done = floe_file_rewrite(FLOE_FILE_MANIFEST, floe_span_of_bytes(bytes), rewriter, &output,
                                  &result, error);
    floe_rewritten_clear(&result);
    if (fclose(stream) != 0 && done)
        return floe_fail_errno(error, "cannot write");
    return done;
}

static bool check(int result, GError **error)
{
    return result == 0 || floe_fail(error, EIO, "avro-c: %s", avro_strerror());
}

static bool replace_path(avro_value_t *entry, const struct floe_rewriter *rewriter, GError **error)
{
    avro_value_t file, path;
    const char *recorded;
    if (!check(avro_value_get_by_name(entry, "data_file", &file, NULL), error) ||
        !check(avro_value_get_by_name(&file, "file_path", &path, NULL), error) ||
        !check(avro_value_get_string(&path, &recorded, NULL), error))
        return false;
    g_autofree char *served = floe_rewriter_path(rewriter, recorded);
    return check(avro_value_set_string(&path, served), error);
}

/* One value serves every entry, which is avro-c at its fastest. */
static bool copy_entries(avro_file_reader_t reader, avro_file_writer_t writer, avro_schema_t schema,
                         const struct floe_rewriter *rewriter, GError **error)
{
    avro_value_iface_t *type = avro_generic_class_from_schema(schema);
    avro_value_t entry;
    if (!check(type ? avro_generic_value_new(type, &entry) : EINVAL, error))
        return false;
    bool sound = true;
    for (int result; sound && (result = avro_file_reader_read_value(reader, &entry)) != EOF;)
        sound = check(result, error) && replace_path(&entry, rewriter, error) &&
                check(avro_file_writer_append_value(writer, &entry), error);
    avro_value_decref(&entry);
    avro_value_iface_decref(type);
    return sound;
}

static bool rewrite_with_avro_c(const char *from, const char *to,
                                const struct floe_rewriter *rewriter, GError **error)
{
    avro_file_reader_t reader;
    if (!check(avro_file_reader(from, &reader), error))
        return false;
    avro_schema_t schema = avro_file_reader_get_writer_schema(reader);
    avro_file_writer_t writer;
    bool done = check(
        avro_file_writer_create_with_codec(to, schema, &writer, "null", AVRO_BLOCK_BYTES), error);
    if (done) {
        done = copy_entries(reader, writer, schema, rewriter, error);
        done &= check(avro_file_writer_close(writer), done ? error : NULL);
    }
    avro_schema_decref(schema);
    avro_file_reader_close(reader);
    return done;
}

int main(int argc, char **argv)
{
    if (argc != 6 || !(g_str_equal(argv[1], "floefs") || g_str_equal(argv[1], "avro-c"))) {
        fputs("usage: manifest floefs|avro-c INPUT OUTPUT OLD_LOCATION NEW_LOCATION\n", stderr);
        return 2;
    }
    struct floe_rewriter rewriter = {.prefixes = (char *[]){argv[4], NULL}, .location = argv[5]};
    g_autoptr(GError) error = NULL;
    if (g_str_equal(argv[1], "floefs") ? rewrite_with_floefs(argv[2], argv[3], &rewriter, &error)
                                       : rewrite_with_avro_c(argv[2], argv[3], &rewriter, &error))
        return 0;
    fprintf(stderr, "manifest: %s\n", error->message);
    return 1;
}
