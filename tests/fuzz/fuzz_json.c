/* The two kinds of file that hold JSON: table metadata, with its pins, and Puffin.
 * An input is a file of either kind, or a bare Puffin footer, which is framed here. */
#include "src/format/puffin.h"
#include "src/iceberg/metadata.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/rewriting.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

/* Whatever state a pin chooses is a table again. */
static void check_pins(struct floe_span file)
{
    const struct floe_pin pins[] = {
        {FLOE_NO_OVERRIDES, .at = "1"},
        {FLOE_NO_OVERRIDES, .at = "tag"},
        {FLOE_NO_OVERRIDES, .at = "2023-11-14T22:13:21"},
        {{.snapshot_id = 1, .schema_id = 1, .spec_id = 1, .sort_order_id = 1}, .at = ""},
        {{.snapshot_id = FLOE_NO_SNAPSHOT}, .at = "main"},
    };
    struct floe_rewriter rewriter = rewriter_of_seeds;
    rewriter.pin = &pins[file.size % G_N_ELEMENTS(pins)];
    g_autoptr(GByteArray) pinned = rewrite(FLOE_FILE_METADATA, file, &rewriter);
    if (!pinned)
        return;
    g_autoptr(floe_metadata) metadata = NULL;
    ASSERT_OK(metadata = floe_metadata_parse(floe_span_of_array(pinned), &error));
    g_assert_cmpstr(metadata->location, ==, rewriter.location);
}

static void map_blob(const json_t *blob)
{
    json_t *path = json_object_get(json_object_get(blob, "properties"), "referenced-data-file");
    if (!json_is_string(path))
        return;
    g_autofree char *mapped = floe_rewriter_path(&rewriter_of_seeds, json_string_value(path));
    json_string_set(path, mapped);
}

/* Nothing changes but the paths in the footer. */
static void check_vectors(struct floe_span file)
{
    g_autoptr(GByteArray) rewritten = rewrite(FLOE_FILE_VECTORS, file, &rewriter_of_seeds);
    if (!rewritten)
        return;
    if (!floe_puffin_has_magic(file)) {
        assert_same_bytes(floe_span_of_array(rewritten), file);
        return;
    }
    struct floe_span body, new_body;
    g_autoptr(json_t) footer = NULL;
    g_autoptr(json_t) new_footer = NULL;
    ASSERT_OK(footer = floe_puffin_read(file, &body, &error));
    ASSERT_OK(new_footer = floe_puffin_read(floe_span_of_array(rewritten), &new_body, &error));
    assert_same_bytes(new_body, body);
    const json_t *blobs = json_object_get(footer, "blobs");
    for (size_t i = 0; i < json_array_size(blobs); i++)
        map_blob(json_array_get(blobs, i));
    g_autofree char *expected = floe_json_format(footer);
    assert_new_string(floe_json_format(new_footer), expected);
}

static void check_as_footer(struct floe_span text)
{
    static const uint8_t body[256] = "PFA1";
    g_autoptr(json_t) footer = floe_json_parse(text, NULL);
    if (!json_object_get(footer, "blobs"))
        return;
    g_autoptr(GByteArray) file = g_byte_array_new();
    struct floe_output output = floe_output_to_array(file);
    ASSERT_OK(floe_puffin_write((struct floe_span){body, sizeof body}, footer, &output, &error));
    check_vectors(floe_span_of_array(file));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct floe_span file = {data, size};
    check_references_survive(FLOE_FILE_METADATA, file);
    check_pins(file);
    check_vectors(file);
    check_as_footer(file);
    return 0;
}

/* A member of an object, or an item of an array. */
struct slot {
    json_t *parent;
    const char *key;
    size_t index;
    json_t *value;
};

static void gather_slots(json_t *parent, GArray *slots)
{
    struct slot slot = {.parent = parent};
    json_array_foreach (parent, slot.index, slot.value) {
        g_array_append_val(slots, slot);
        gather_slots(slot.value, slots);
    }
    json_object_foreach (parent, slot.key, slot.value) {
        g_array_append_val(slots, slot);
        gather_slots(slot.value, slots);
    }
}

/* Drops one value, or puts in its place a copy of another, a small number or null. */
static void mutate_tree(json_t *json, GRand *rand)
{
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(struct slot));
    gather_slots(json, slots);
    if (slots->len == 0)
        return;
    struct slot to = g_array_index(slots, struct slot, random_below(rand, slots->len));
    struct slot from = g_array_index(slots, struct slot, random_below(rand, slots->len));
    g_autoptr(json_t) copy = json_deep_copy(from.value);
    g_autoptr(json_t) number = json_integer(g_rand_int_range(rand, -2, 5));
    json_t *values[] = {NULL, copy, number, json_null()};
    json_t *value = RANDOM_ITEM(rand, values);
    if (to.key && value)
        json_object_set(to.parent, to.key, value);
    else if (to.key)
        json_object_del(to.parent, to.key);
    else if (value)
        json_array_insert(to.parent, to.index, value);
    else
        json_array_remove(to.parent, to.index);
}

/* Most changes to the bytes get no further than jansson, so half are made to the tree. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    g_autoptr(json_t) json =
        seed % 2 ? floe_json_parse((struct floe_span){data, size}, NULL) : NULL;
    if (!json)
        return LLVMFuzzerMutate(data, size, max_size);
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    mutate_tree(json, rand);
    g_autofree char *text = floe_json_format(json);
    size = MIN(strlen(text), max_size);
    memcpy(data, text, size);
    return size;
}
