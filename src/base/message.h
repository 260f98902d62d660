/* Parsing protobuf messages with protobuf-c. */
#ifndef NB_BASE_MESSAGE_H
#define NB_BASE_MESSAGE_H

#include "base/memory.h"
#include <protobuf-c/protobuf-c.h>

/* The message lives in `heap`. Bytes that are no such message give NB_ERROR_INVALID_FILE and
 * "<what> cannot be parsed". protobuf-c has no limit on nesting, so `kind` must not be recursive.
 */
nb_status nb_message_unpack(const ProtobufCMessageDescriptor *kind, nb_bytes bytes,
                            const char *what, nb_bump *bump, void **message);

#endif
