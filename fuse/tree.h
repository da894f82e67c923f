/* A read-only tree, as the kernel side needs it.
 *
 * Inodes are numbers that are never reused; the root is 1. Answering ESTALE for
 * one that has gone makes the kernel look its path up again.
 * A method that takes a request may return before it has an answer. It, or any
 * other thread, then ends the request with exactly one floe_reply_* call. */
#pragma once

#include "src/base/error.h"
#include "src/base/span.h"

#define FLOE_ROOT_INODE 1

/* The most that one read asks for, which is also the kernel's read-ahead window. Left to
 * itself, the kernel would read 2 MiB past the end of every large read. */
#define FLOE_REQUEST_BYTES ((uint64_t)128 << 10)

/* The name that floe_reply_incomplete adds to a listing. Looking it up must fail. */
#define FLOE_INCOMPLETE_NAME "~incomplete"

typedef struct floe_request floe_request;

/* The name of the program that has made a request, or "". */
char *floe_request_program(const floe_request *request);

/* How long the kernel may trust a name without asking again. */
enum floe_name_life {
    FLOE_NAME_LASTS, /* until floe_server_forget */
    FLOE_NAME_MAY_GO,
    FLOE_NAME_MOVES, /* it may come to mean another inode at any moment */
};

struct floe_attr {
    uint64_t inode;
    uint64_t size;
    int64_t mtime_s;
    bool is_folder;
    bool size_is_guess; /* the kernel must ask again, and `open` must learn the truth */
    enum floe_name_life name_life;
};

/* Adds one name to a listing; false if it did not fit. A later listing resumes
 * after `cursor`, which is never 0. */
typedef bool floe_entry_fn(void *listing, const char *name, uint64_t inode, bool is_folder,
                           uint64_t cursor);

struct floe_tree_ops {
    /* Ends in floe_reply_attr. While it waits, so do other lookups in `folder`. */
    void (*lookup)(void *tree, floe_request *request, uint64_t folder, const char *name);
    /* Ends in floe_reply_attr. */
    void (*getattr)(void *tree, floe_request *request, uint64_t inode);
    /* Ends in floe_reply_ready or floe_reply_incomplete, once the folder can be listed. */
    void (*opendir)(void *tree, floe_request *request, uint64_t folder);
    /* Lists from the start (cursor 0) or after a cursor. */
    bool (*readdir)(void *tree, uint64_t folder, uint64_t cursor, floe_entry_fn *add, void *listing,
                    GError **error);
    /* Ends in floe_reply_file. */
    void (*open)(void *tree, floe_request *request, uint64_t inode);
    /* Ends in floe_reply_bytes, with all of the range that lies inside the file. */
    void (*read)(void *tree, floe_request *request, void *file, struct floe_range range);
    /* A borrowed descriptor from which the kernel may read all of the file, or -1. If
     * `is_needed`, the open fails without one, so the tree may take its time. */
    int (*backing_fd)(void *tree, void *file, bool is_needed);
    /* Whether the pages that the kernel has from earlier opens are sure to be right. */
    bool (*keeps_pages)(void *tree, void *file);
    void (*release)(void *tree, void *file);
    /* The value of an extended attribute, to be freed with g_free, or NULL. */
    char *(*getxattr)(void *tree, uint64_t inode, const char *name);
    /* Is told of every EIO before the kernel is. `operation` is a word such as "read". */
    void (*failed)(void *tree, const char *operation, uint64_t inode, const GError *cause);
};

/* ENOENT for a name that is not there, or ESTALE for an inode that has gone. */
void floe_reply_absent(floe_request *request, int code);
/* EIO, whatever the cause's code. */
void floe_reply_failure(floe_request *request, const GError *cause);
void floe_reply_attr(floe_request *request, struct floe_attr attr);
void floe_reply_ready(floe_request *request);
/* The folder can be listed, but may lack names. Its listing gains one of unknown type, which every
 * walk of the tree must look up, and so learns of the error. */
void floe_reply_incomplete(floe_request *request);
void floe_reply_file(floe_request *request, void *file, uint64_t size);
void floe_reply_bytes(floe_request *request, struct floe_span bytes);
