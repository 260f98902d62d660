#include "base/printable.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_SPELLING = 8 };

/* The bytes of the character at `text`, or 0 if there is none. */
static size_t character_at(const unsigned char *text, uint32_t *code) {
    size_t length = (size_t)__builtin_clz(~((uint32_t)text[0] << 24));
    *code = text[0] & 0x7FU >> length;
    if (length < 2 || length > 4)
        return length == 0;
    for (size_t i = 1; i < length; i++) {
        if (text[i] >> 6 != 2)
            return 0;
        *code = *code << 6 | (text[i] & 0x3FU);
    }
    size_t shortest = *code < 0x80 ? 1 : *code < 0x800 ? 2 : *code < 0x10000 ? 3 : 4;
    return length == shortest && *code <= 0x10FFFF && *code >> 11 != 0x1B ? length : 0;
}

/* Beyond ASCII there are a second set of controls, line separators, and marks that turn the rest of
 * a line round. */
static bool is_control(uint32_t code) {
    return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Spells the start of `*text`, and moves past that. */
static size_t spell_next(const char **text, nb_spelling spelling, char *spelled) {
    const char *start = *text;
    uint32_t code;
    size_t length = character_at((const unsigned char *)start, &code);
    if (spelling == NB_SPELL_MESSAGE && (!length || is_control(code))) {
        ++*text;
        return (size_t)snprintf(spelled, LONGEST_SPELLING, "\\x%02x", (unsigned char)*start);
    }
    *text += length ? length : 1;
    if (!length)
        return (size_t)snprintf(spelled, LONGEST_SPELLING, "\uFFFD");
    if (spelling == NB_SPELL_JSON && code >= 0x7F && is_control(code))
        return (size_t)snprintf(spelled, LONGEST_SPELLING, "\\u%04x", code & 0xFFFF);
    memcpy(spelled, start, length);
    return length;
}

size_t nb_spell(char *result, size_t room, const char *text, nb_spelling spelling) {
    size_t total = 0, written = 0;
    while (*text) {
        char spelled[LONGEST_SPELLING];
        const char *piece = text;
        while (*text >= ' ' && *text <= '~')
            text++;
        bool is_plain = text > piece;
        size_t length = is_plain ? (size_t)(text - piece) : spell_next(&text, spelling, spelled);
        size_t left = written == total && room ? room - 1 - written : 0;
        size_t taken = length <= left ? length : is_plain ? left : 0;
        if (taken)
            memcpy(result + written, is_plain ? piece : spelled, taken);
        written += taken;
        total += length;
    }
    if (room)
        result[written] = '\0';
    return total;
}
