#include "src/cli/config/text.h"

#include <stdio.h>
#include <string.h>

#define MAX_FILE_BYTES (1 << 20)
#define BLANKS " \t"
#define ANY_BLANKS "(?:[ \t\r]|\xC2\xA0)*+"
#define STRAY_BLANKS                                                                               \
    "^" ANY_BLANKS "(?:([A-Za-z0-9_.-]++)" ANY_BLANKS "(=)" ANY_BLANKS ")?|\xC2\xA0" ANY_BLANKS "$"
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static char *read_text(const char *path, GError **error)
{
    g_autofree char *bytes = g_malloc0(MAX_FILE_BYTES + 2);
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(bytes, 1, MAX_FILE_BYTES + 1, file) : 0;
    bool is_read =
        (file && !ferror(file)) || floe_fail_errno(error, "cannot read --config %s", path);
    if (file)
        fclose(file);
    if (!is_read)
        return NULL;
    if (size > MAX_FILE_BYTES) {
        floe_fail(error, EINVAL, "--config %s is not a text file of at most 1 MiB", path);
        return NULL;
    }
    if (!g_utf8_validate_len(bytes, size, NULL)) {
        floe_fail(error, EINVAL, "--config %s is not a text file in UTF-8; save it as UTF-8", path);
        return NULL;
    }
    return g_strdup(bytes +
                    (g_str_has_prefix(bytes, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0));
}

static bool says_nothing(const char *text)
{
    text += strspn(text, BLANKS);
    return !*text || *text == '#' || *text == ';';
}

/* A secret may hold '#' or ';', or begin with one, so a comment needs a blank before it, and
 * where it stands for the whole value, one after it too. */
static char *bare_value(const char *text)
{
    if (says_nothing(text) && (!*text || !text[1] || strchr(BLANKS, text[1])))
        return g_strdup("");
    size_t size = 1;
    while (text[size] && !(strchr(BLANKS, text[size]) && says_nothing(text + size)))
        size++;
    return g_strndup(text, size);
}

/* Quotes know no escapes. NULL if they are left open. */
static char *value_of(const char *text)
{
    text += strspn(text, BLANKS);
    if (*text != '"' && *text != '\'')
        return bare_value(text);
    for (const char *end = strchr(text + 1, *text); end; end = strchr(end + 1, *text)) {
        if (says_nothing(end + 1))
            return g_strndup(text + 1, (size_t)(end - text - 1));
    }
    return NULL;
}

/* These return what is wrong, or NULL. */
static const char *parse_title(char *text, struct floe_config_line *line)
{
    char *end = strchr(text, ']');
    if (!end || !says_nothing(end + 1))
        return "a section's title must end with ]";
    *end = '\0';
    g_strstrip(text);
    size_t size = strcspn(text, BLANKS);
    line->is_title = true;
    line->key = g_ascii_strdown(text, (gssize)size);
    line->value = text[size] ? value_of(text + size) : NULL;
    return line->value || !text[size] ? NULL : "a quote is left open";
}

static const char *parse_entry(const char *text, struct floe_config_line *line)
{
    size_t size = strcspn(text, "=" BLANKS);
    line->key = g_strndup(text, size);
    const char *rest = text + size + strspn(text + size, BLANKS);
    if (says_nothing(rest))
        return NULL;
    if (*rest != '=' || size == 0)
        return "this is neither KEY = VALUE nor [SECTION]";
    line->value = value_of(rest + 1);
    return line->value ? NULL : "a quote is left open, or something follows it";
}

/* Text pasted from a web page has no-break spaces. At a line's ends and around its first '=' they
 * are blanks; inside a value they may be meant. */
static char *trim(const GRegex *stray_blanks, const char *line)
{
    return g_strstrip(g_regex_replace(stray_blanks, line, -1, 0, "\\1\\2", 0, NULL));
}

static void line_clear(void *data)
{
    struct floe_config_line *line = data;
    g_free(line->key);
    g_free(line->value);
}

GArray *floe_config_text_read(const char *path, GError **error)
{
    g_autofree char *whole = read_text(path, error);
    if (!whole)
        return NULL;
    g_autoptr(GArray) lines = g_array_new(FALSE, FALSE, sizeof(struct floe_config_line));
    g_array_set_clear_func(lines, line_clear);
    g_auto(GStrv) texts = g_strsplit(whole, strchr(whole, '\n') ? "\n" : "\r", -1);
    g_autoptr(GRegex) stray_blanks = g_regex_new(STRAY_BLANKS, G_REGEX_RAW, 0, NULL);
    for (unsigned i = 0; texts[i]; i++) {
        g_autofree char *text = trim(stray_blanks, texts[i]);
        if (says_nothing(text))
            continue;
        struct floe_config_line line = {.number = i + 1};
        const char *fault = *text == '[' ? parse_title(text + 1, &line) : parse_entry(text, &line);
        g_array_append_val(lines, line);
        if (fault) {
            floe_fail(error, EINVAL, "%s:%u: %s", path, line.number, fault);
            return NULL;
        }
    }
    return g_steal_pointer(&lines);
}
