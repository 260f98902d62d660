/* What passes between the back end and the server as text: errors, the log and JSON. */
#ifndef NB_TRITON_MESSAGES_H
#define NB_TRITON_MESSAGES_H

#include "triton/server.h"
#include <cJSON.h>
#include <netbuild.h>

#define TRITON_TRY(call)                                                                           \
    do {                                                                                           \
        server_error *tried = (call);                                                              \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

#define TRITON_TRY_NB(call) TRITON_TRY(triton_check(call))
#define TRITON_INVALID(...) triton_fail(SERVER_INVALID, __VA_ARGS__)
#define TRITON_OUT_OF_MEMORY triton_fail(SERVER_INTERNAL, "out of memory")

__attribute__((format(printf, 2, 3), returns_nonnull)) server_error *
triton_fail(server_code code, const char *format, ...);

/* NULL for NB_OK; else netbuild's message. */
server_error *triton_check(nb_status status);

/* Logs and deletes an error that nobody can be given. Takes NULL. */
void triton_drop(server_error *error);

__attribute__((format(printf, 2, 3))) void triton_log(server_level level, const char *format, ...);

server_error *triton_parse(server_json *message, cJSON **json);

/* A member of an object. What is absent, in an absent object too, is NULL, "" or 0. */
cJSON *triton_member(const cJSON *object, const char *name);
const char *triton_text(const cJSON *object, const char *name);
double triton_number(const cJSON *object, const char *name);

/* Reads all of `text` as a number from 0 to `most`. `what` names it in the error. */
server_error *triton_read_count(const char *what, const char *text, int64_t most, int64_t *count);

#endif
