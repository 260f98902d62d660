/* Names come from files and may hold any bytes. These keep them from commanding a terminal, or from
 * breaking a log's lines or a JSON text. */
#ifndef NB_BASE_PRINTABLE_H
#define NB_BASE_PRINTABLE_H

#include <stddef.h>

typedef enum nb_spelling {
    NB_SPELL_MESSAGE, /* control characters, and bytes that are no UTF-8, become \xNN */
    NB_SPELL_UTF8,    /* bytes that are no UTF-8 become U+FFFD */
    NB_SPELL_JSON     /* the control characters that JSON allows in a string become \uNNNN */
} nb_spelling;

/* Writes as many whole characters as fit `room` bytes, and a terminator unless that is 0. Returns
 * the length of the whole result, as snprintf does. Spelling a result again changes nothing. */
size_t nb_spell(char *result, size_t room, const char *text, nb_spelling spelling);

#endif
