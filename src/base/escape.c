/* nb_escape, which makes any bytes fit to be shown. */
#include "netbuild/base.h"
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

enum { LONGEST_CHARACTER = 4, LONGEST_ESCAPE = 8 };

/* Beyond ASCII there are a second set of controls, line separators, and marks that turn the rest of
 * a line round. */
static bool is_control(int32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Escapes the start of `*text`, and moves past that. */
static size_t escape_next(const char **text, nb_escaping escaping, char *escaped) {
    const char *start = *text;
    int32_t code;
    utf8proc_ssize_t length = utf8proc_iterate(
        (const uint8_t *)start, (utf8proc_ssize_t)strnlen(start, LONGEST_CHARACTER), &code);
    bool is_text = escaping != NB_ESCAPE_UTF8 && escaping != NB_ESCAPE_JSON;
    if (length < 0 || (is_text && is_control(code))) {
        ++*text;
        return (size_t)(is_text
                            ? snprintf(escaped, LONGEST_ESCAPE, "\\x%02x", (unsigned char)*start)
                            : snprintf(escaped, LONGEST_ESCAPE, "\uFFFD"));
    }
    *text += length;
    if (escaping == NB_ESCAPE_JSON && code >= 0x7F && is_control(code))
        return (size_t)snprintf(escaped, LONGEST_ESCAPE, "\\u%04x", (unsigned)code & 0xFFFF);
    memcpy(escaped, start, (size_t)length);
    return (size_t)length;
}

size_t nb_escape(const char *text, nb_escaping escaping, char *result, size_t room) {
    size_t total = 0, written = 0;
    while (text && *text) {
        char escaped[LONGEST_ESCAPE];
        const char *piece = text;
        while (*text >= ' ' && *text <= '~')
            text++;
        bool is_plain = text > piece;
        size_t length = is_plain ? (size_t)(text - piece) : escape_next(&text, escaping, escaped);
        size_t left = written == total && room ? room - 1 - written : 0;
        size_t taken = length <= left ? length : is_plain ? left : 0;
        if (result && taken)
            memcpy(result + written, is_plain ? piece : escaped, taken);
        written += taken;
        total += length;
    }
    if (result && room)
        result[written] = '\0';
    return total;
}
