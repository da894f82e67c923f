/* `floefs prefetch`. */
#include "base/log.h"
#include "src/cli/commands.h"
#include "src/cli/progress.h"
#include "src/cli/target.h"
#include "src/cli/units.h"

#include <stdio.h>

static void print_summary(const char *path, const json_t *copied)
{
    g_autofree char *source = floe_source_normalise(path);
    g_autofree char *name = floe_printable(source);
    printf("%s is ready offline: %s, %s, %s\n", name,
           floe_count_words(floe_report_count(copied, "tables"), "table").text,
           floe_count_words(floe_report_count(copied, "files_local"), "file").text,
           floe_size_words(floe_report_count(copied, "bytes_local")).text);
}

enum floe_exit floe_command_prefetch(const floe_options *options)
{
    g_autoptr(json_t) request =
        json_pack("{ssso}", "command", "prefetch", "terms", floe_options_terms(options));
    if (options->bwlimit > 0)
        json_object_set_new(request, "bwlimit", json_integer((json_int_t)options->bwlimit));
    enum floe_exit code = FLOE_EXIT_DONE;
    for (guint i = 0; i < options->operands->len; i++) {
        const char *path = options->operands->pdata[i];
        struct floe_progress progress = {0};
        g_autoptr(json_t) answer = floe_target_call(
            path, &(struct floe_call){options, request, {floe_progress_draw, &progress}, true});
        const json_t *copied = json_object_get(answer, "copied");
        if (copied)
            floe_progress_draw(&progress, copied);
        floe_progress_end(&progress);
        if (floe_answer_report(answer))
            print_summary(path, copied);
        else
            code = FLOE_EXIT_FAILED;
        if (json_is_true(json_object_get(answer, "interrupted")))
            break;
    }
    return code;
}
