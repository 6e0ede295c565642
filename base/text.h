/* base/text.h: names from guests, files and users, made safe to show. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <wchar.h>

/* False for control and format characters, and for those that end a line. */
bool kp_is_harmless(gunichar character);

/*
 * A copy that is valid UTF-8 and cannot move a cursor, start a line or reorder text: control and
 * format characters and invalid bytes become \xNN or \uNNNN. Free it with g_free().
 */
char *kp_printable(const char *text);

/* The same as an argument of a message. It lasts as kp_temporary() says, and keeps errno. */
const char *kp_shown(const char *text);
/* Takes over `text` and returns it. It is freed once this thread has passed in 8 more. */
const char *kp_temporary(char *text);
#define kp_format(...) kp_temporary(g_strdup_printf(__VA_ARGS__))
/* As kp_printable(), in wide characters. What the locale cannot show becomes \uNNNN. */
wchar_t *kp_displayable(const char *text);

/* "1 sample" or "2 samples", for a noun whose plural adds an s. It lasts as kp_temporary() says. */
const char *kp_counted(uint64_t count, const char *noun);

/* Frees `text`, and returns a copy that lasts as long as `strings`. NULL becomes "". */
const char *kp_strings_take(GStringChunk *strings, char *text);

/* A copy that is never freed. Equal texts give equal pointers, and NULL or "" gives NULL. */
const char *kp_intern(const char *text);
