#include "src/cli/commands/push_output.h"

#include "src/base/log.h"
#include "src/cli/term/units.h"
#include "src/push/target/target.h"

#include <stdio.h>

json_t *floe_traffic_report(const GPtrArray *targets, bool is_over)
{
    uint64_t files_due = 0, files_sent = 0, bytes_due = 0, bytes_sent = 0;
    for (guint i = 0; i < targets->len; i++) {
        const struct floe_traffic *traffic = &((floe_target *)targets->pdata[i])->traffic;
        files_due += traffic->files_due;
        files_sent += traffic->files_sent;
        bytes_due += traffic->bytes_due;
        bytes_sent += traffic->bytes_sent;
    }
    return json_pack("{sbsIsIsIsI}", "planned", is_over, "files_total", (json_int_t)files_due,
                     "files_local", (json_int_t)files_sent, "bytes_total", (json_int_t)bytes_due,
                     "bytes_local", (json_int_t)bytes_sent);
}

void floe_print_json_line(const json_t *json)
{
    g_autofree char *text = floe_json_format(json);
    g_autofree char *line = floe_printable_json(text);
    puts(line);
}

char *floe_amount_words(uint64_t files, uint64_t bytes)
{
    return g_strdup_printf("%s, %s", floe_count_words(files, "file").text,
                           floe_size_words(bytes).text);
}
