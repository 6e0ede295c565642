#include "base/text.h"

#include <errno.h>

#include "base/hash.h"

#define N_TEMPORARIES 8

bool kp_is_harmless(gunichar character)
{
    GUnicodeType type = g_unichar_type(character);

    return type != G_UNICODE_CONTROL && type != G_UNICODE_FORMAT &&
           type != G_UNICODE_LINE_SEPARATOR && type != G_UNICODE_PARAGRAPH_SEPARATOR;
}

char *kp_printable(const char *text)
{
    const char *at = text;

    while (g_ascii_isprint(*at))
        at++;
    if (!*at)
        return g_strndup(text, at - text);

    GString *shown = g_string_new_len(text, at - text);
    while (*at) {
        gunichar character = g_utf8_get_char_validated(at, -1);

        if (!g_unichar_validate(character) || (character < 0x80 && !kp_is_harmless(character))) {
            g_string_append_printf(shown, "\\x%02x", (unsigned char)*at++);
            continue;
        }
        if (kp_is_harmless(character))
            g_string_append_unichar(shown, character);
        else
            g_string_append_printf(shown, "\\u%04x", character);
        at = g_utf8_next_char(at);
    }
    return g_string_free(shown, FALSE);
}

const char *kp_temporary(char *text)
{
    static GPrivate of_thread = G_PRIVATE_INIT((GDestroyNotify)g_ptr_array_unref);
    GPtrArray *recent = g_private_get(&of_thread);

    if (!recent)
        g_private_set(&of_thread, recent = g_ptr_array_new_with_free_func(g_free));
    if (recent->len == N_TEMPORARIES)
        g_ptr_array_remove_index(recent, 0);
    g_ptr_array_add(recent, text);
    return text;
}

const char *kp_shown(const char *text)
{
    int cause = errno;
    const char *shown = kp_temporary(kp_printable(text));

    errno = cause;
    return shown;
}

wchar_t *kp_displayable(const char *text)
{
    g_autofree char *shown = kp_printable(text);
    GArray *characters = g_array_new(TRUE, FALSE, sizeof(wchar_t));

    for (const char *at = shown; *at; at = g_utf8_next_char(at)) {
        wchar_t escape[12] = {(wchar_t)g_utf8_get_char(at)};
        int length = wcwidth(escape[0]) >= 0
                         ? 1
                         : swprintf(escape, G_N_ELEMENTS(escape), L"\\u%04x", escape[0]);

        g_array_append_vals(characters, escape, length);
    }
    return (wchar_t *)g_array_free(characters, FALSE);
}

const char *kp_strings_take(GStringChunk *strings, char *text)
{
    g_autofree char *owned = text;

    return g_string_chunk_insert(strings, owned ?: "");
}

/* g_intern_string() would leak a copy of its whole table each time that the table grows. */
const char *kp_intern(const char *text)
{
    static GMutex lock;
    static KpTextSet *texts;

    if (!text || !*text)
        return NULL;
    g_mutex_lock(&lock);
    if (!texts)
        texts = kp_text_set_new();
    text = kp_text_set_add(texts, text);
    g_mutex_unlock(&lock);
    return text;
}

const char *kp_counted(uint64_t count, const char *noun)
{
    return kp_format("%" G_GUINT64_FORMAT " %s%s", count, noun, count == 1 ? "" : "s");
}
