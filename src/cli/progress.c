#include "src/cli/progress.h"

#include "base/thread.h"
#include "src/cli/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BAR_CELLS 20
#define SAMPLE_MS 500

uint64_t floe_report_count(const json_t *report, const char *key)
{
    return (uint64_t)floe_json_integer(report, key, 0);
}

int floe_percent_local(const json_t *report)
{
    if (json_is_true(json_object_get(report, "planned")) &&
        floe_report_count(report, "files_local") == floe_report_count(report, "files_total"))
        return 100;
    double local = (double)floe_report_count(report, "bytes_local");
    double total = (double)floe_report_count(report, "bytes_total");
    return total > 0 ? (int)MIN(100 * local / total, 99) : 0;
}

static void sample_rate(struct floe_progress *progress, uint64_t bytes)
{
    int64_t elapsed_ms = floe_now_ms() - progress->sampled_ms;
    if (progress->is_shown && elapsed_ms < SAMPLE_MS)
        return;
    if (progress->is_shown && bytes >= progress->sampled_bytes) {
        double rate = (double)(bytes - progress->sampled_bytes) * 1000 / (double)elapsed_ms;
        progress->bytes_per_s =
            progress->bytes_per_s > 0 ? (3 * progress->bytes_per_s + rate) / 4 : rate;
    }
    progress->sampled_ms = floe_now_ms();
    progress->sampled_bytes = bytes;
}

bool floe_progress_draw(void *data, const json_t *report)
{
    struct floe_progress *progress = data;
    if (!isatty(STDERR_FILENO))
        return true;
    uint64_t local = floe_report_count(report, "bytes_local");
    uint64_t total = floe_report_count(report, "bytes_total");
    sample_rate(progress, local);
    progress->is_shown = true;

    int percent = floe_percent_local(report);
    g_autoptr(GString) line = g_string_new("[");
    for (int cell = 0; cell < BAR_CELLS; cell++)
        g_string_append_c(line, cell < percent * BAR_CELLS / 100 ? '#' : '-');
    g_string_append_printf(line, "] %3d%%  %s of %s  %" PRIu64 "/%" PRIu64 " files", percent,
                           floe_size_words(local).text, floe_size_words(total).text,
                           floe_report_count(report, "files_local"),
                           floe_report_count(report, "files_total"));
    if (percent < 100 && progress->bytes_per_s >= 1 && total > local)
        g_string_append_printf(
            line, "  %s/s  %s left", floe_size_words((uint64_t)progress->bytes_per_s).text,
            floe_duration_words((double)(total - local) / progress->bytes_per_s).text);

    /* A line that wraps could not be drawn over. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", window.ws_col > 0 ? window.ws_col - 1 : 79, line->str);
    return true;
}

void floe_progress_end(struct floe_progress *progress, const json_t *report)
{
    if (report)
        floe_progress_draw(progress, report);
    if (progress->is_shown)
        fputc('\n', stderr);
}
