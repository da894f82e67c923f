#include "src/replica/index/inode_set.h"

/* A table's inodes come in runs, so the set is a sparse bitmap. */
#define PAGE_INODES 4096

struct floe_marks {
    GHashTable *pages; /* inode / PAGE_INODES -> bits */
};

floe_marks *floe_marks_new(void)
{
    floe_marks *marks = g_new(floe_marks, 1);
    marks->pages = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return marks;
}

static void copy_page(void *number, void *page, void *pages)
{
    g_hash_table_insert(pages, number, g_memdup2(page, PAGE_INODES / 8));
}

floe_marks *floe_marks_copy(const floe_marks *marks)
{
    floe_marks *copy = floe_marks_new();
    if (marks)
        g_hash_table_foreach(marks->pages, copy_page, copy->pages);
    return copy;
}

void floe_marks_free(floe_marks *marks)
{
    g_hash_table_unref(marks->pages);
    g_free(marks);
}

bool floe_marks_has(const floe_marks *marks, uint64_t inode)
{
    const uint8_t *page = g_hash_table_lookup(marks->pages, GSIZE_TO_POINTER(inode / PAGE_INODES));
    return page && (page[inode % PAGE_INODES / 8] >> inode % 8 & 1);
}

bool floe_marks_add(floe_marks *marks, uint64_t inode)
{
    if (floe_marks_has(marks, inode))
        return false;
    void *number = GSIZE_TO_POINTER(inode / PAGE_INODES);
    uint8_t *page = g_hash_table_lookup(marks->pages, number);
    if (!page)
        g_hash_table_insert(marks->pages, number, page = g_malloc0(PAGE_INODES / 8));
    page[inode % PAGE_INODES / 8] |= (uint8_t)(1 << inode % 8);
    return true;
}

void floe_marks_remove(floe_marks *marks, uint64_t inode)
{
    uint8_t *page = g_hash_table_lookup(marks->pages, GSIZE_TO_POINTER(inode / PAGE_INODES));
    if (page)
        page[inode % PAGE_INODES / 8] &= (uint8_t) ~(1 << inode % 8);
}
