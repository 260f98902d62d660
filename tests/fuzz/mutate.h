/* Changing one field of a protobuf message, with the lengths round it kept right. Few changes of
 * plain bytes leave a message that parses. */
#ifndef NB_TESTS_FUZZ_MUTATE_H
#define NB_TESTS_FUZZ_MUTATE_H

#include "base/memory.h"
#include <protobuf-c/protobuf-c.h>

/* Gives a word for a string field of this name, or NULL to leave the choice to the mutator. */
typedef const char *(*word_source)(const char *field, uint64_t random);

/* Returns the new size, which is at most `room`. `words` may be NULL. */
size_t mutate_message(const ProtobufCMessageDescriptor *kind, uint8_t *data, size_t size,
                      size_t room, unsigned seed, word_source words);

#endif
