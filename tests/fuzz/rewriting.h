/* What must hold of a rewrite, whatever the file. Each check passes a file that is refused. */
#pragma once

#include "src/iceberg/file.h"

/* For the table in which seeds.py writes its files. */
extern const struct floe_rewriter rewriter_of_seeds;

/* The rewritten file, or NULL if it is refused. */
GByteArray *rewrite(enum floe_file_kind kind, struct floe_span file,
                    const struct floe_rewriter *rewriter);

/* A metadata file, list or manifest that scans can be rewritten, and then names the same
 * files, in the same order, at their places in the replica. */
void check_references_survive(enum floe_file_kind kind, struct floe_span file);

/* Rewritten position deletes hold the same rows, mapped and sorted. */
void check_rows_survive(enum floe_file_kind kind, struct floe_span file);
