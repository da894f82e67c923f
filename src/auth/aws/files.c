#include "src/auth/aws/files.h"

#include "src/base/text.h"

#include <string.h>

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

struct parser {
    GHashTable *sections;
    bool is_credentials_file;
    GHashTable *section;
    char *outer; /* the latest key that was not nested */
    size_t outer_indent;
};

GHashTable *floe_aws_sections_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                 (GDestroyNotify)g_hash_table_unref);
}

static char *section_name(const struct parser *parser, const char *title)
{
    if (parser->is_credentials_file || g_str_equal(title, "default"))
        return g_strconcat("profile ", title, NULL);
    int kind_size = (int)strcspn(title, BLANKS);
    const char *name = title + kind_size + strspn(title + kind_size, BLANKS);
    g_autofree char *unquoted = g_shell_unquote(name, NULL);
    return g_strdup_printf("%.*s %s", kind_size, title, unquoted ? unquoted : name);
}

static bool take_title(struct parser *parser, char *line)
{
    char *end = strchr(line, ']');
    if (!end)
        return false;
    *end = '\0';
    g_autofree char *name = section_name(parser, g_strstrip(line + 1));
    parser->section = g_hash_table_lookup(parser->sections, name);
    if (!parser->section) {
        parser->section = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        g_hash_table_insert(parser->sections, g_steal_pointer(&name), parser->section);
    }
    g_clear_pointer(&parser->outer, g_free);
    return true;
}

/* A '#' or ';' after a blank starts a comment, as for most of AWS's SDKs, but not in a command. */
static char *value_of(const char *key, const char *text)
{
    size_t size = strlen(text);
    bool is_command = g_str_equal(key, "credential_process");
    for (size_t i = 1; !is_command && i < size; i++) {
        if (strchr("#;", text[i]) && strchr(BLANKS, text[i - 1]))
            size = i;
    }
    return g_strstrip(g_strndup(text, size));
}

/* A line that is indented further than the last key goes on with that key's value, or
 * is nested if that has none. */
static bool take_setting(struct parser *parser, char *line, size_t indent)
{
    const char *outer_value = parser->outer && indent > parser->outer_indent
                                  ? g_hash_table_lookup(parser->section, parser->outer)
                                  : NULL;
    if (outer_value && *outer_value) {
        g_hash_table_insert(parser->section, g_strdup(parser->outer),
                            g_strjoin("\n", outer_value, line, NULL));
        return true;
    }
    char *separator = strpbrk(line, "=:");
    if (!separator || !parser->section)
        return false;
    g_autofree char *key = g_strchomp(g_ascii_strdown(line, separator - line));
    g_hash_table_insert(parser->section,
                        outer_value ? g_strjoin(".", parser->outer, key, NULL) : g_strdup(key),
                        value_of(key, separator + 1));
    if (!outer_value) {
        floe_text_set(&parser->outer, key);
        parser->outer_indent = indent;
    }
    return true;
}

static bool take_line(struct parser *parser, char *line)
{
    size_t indent = strspn(line, BLANKS);
    g_strstrip(line);
    if (!*line || *line == '#' || *line == ';')
        return true;
    return *line == '[' ? take_title(parser, line) : take_setting(parser, line, indent);
}

bool floe_aws_sections_parse(GHashTable *sections, const char *text, bool is_credentials_file,
                             GError **error)
{
    if (g_str_has_prefix(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    struct parser parser = {.sections = sections, .is_credentials_file = is_credentials_file};
    size_t count = 0;
    while (lines[count] && take_line(&parser, lines[count]))
        count++;
    g_free(parser.outer);
    return !lines[count] ||
           floe_fail(error, EINVAL, "line %zu is neither [SECTION] nor KEY = VALUE inside one",
                     count + 1);
}
