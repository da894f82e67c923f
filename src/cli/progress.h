/* The progress bar of a copy, on stderr, and only if that is a terminal. */
#pragma once

#include "base/json.h"

struct floe_progress {
    bool is_shown;
    int64_t sampled_ms;
    uint64_t sampled_bytes;
    double bytes_per_s;
};

/* Draws a report that has a tally's fields. Fits struct floe_client. */
bool floe_progress_draw(void *progress, const json_t *report);

/* Draws the last report, if there is one, and leaves the bar's line. */
void floe_progress_end(struct floe_progress *progress, const json_t *report);

/* How much of such a report is local: 100 only when all of it is. */
int floe_percent_local(const json_t *report);

uint64_t floe_report_count(const json_t *report, const char *key);
