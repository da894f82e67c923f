/* What the reports of a push and of a mirror have in common. */
#pragma once

#include "src/base/json.h"

/* The traffic of all the targets, in the words of a prefetch's progress report. */
json_t *floe_traffic_report(const GPtrArray *targets, bool is_over);

/* One line on stdout, safe for a terminal. */
void floe_print_json_line(const json_t *json);

/* "3 files, 1.4 MB". */
char *floe_amount_words(uint64_t files, uint64_t bytes);
