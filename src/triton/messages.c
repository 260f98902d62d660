#include "triton/messages.h"
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_MESSAGE = 4096 };

server_error *triton_fail(server_code code, const char *format, ...) {
    char text[LONGEST_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return TRITONSERVER_ErrorNew(code, text);
}

server_error *triton_check(nb_status status) {
    nb_detail detail = status == NB_OK ? NB_DETAIL_NONE : nb_last_detail();
    if (detail == NB_DETAIL_MEMORY_LIMIT || detail == NB_DETAIL_ITERATION_LIMIT)
        return triton_fail(SERVER_INVALID, "%s (the model's parameter %s_limit sets that)",
                           nb_last_error(),
                           detail == NB_DETAIL_MEMORY_LIMIT ? "memory" : "iteration");
    switch (status) {
    case NB_OK: return NULL;
    case NB_ERROR_INVALID_ARGUMENT:
    case NB_ERROR_INVALID_FILE: return triton_fail(SERVER_INVALID, "%s", nb_last_error());
    case NB_ERROR_UNSUPPORTED: return triton_fail(SERVER_UNSUPPORTED, "%s", nb_last_error());
    case NB_ERROR_UNAVAILABLE: return triton_fail(SERVER_UNAVAILABLE, "%s", nb_last_error());
    default: return triton_fail(SERVER_INTERNAL, "%s", nb_last_error());
    }
}

void triton_drop(server_error *error) {
    if (!error)
        return;
    triton_log(SERVER_WARNING, "%s", TRITONSERVER_ErrorMessage(error));
    TRITONSERVER_ErrorDelete(error);
}

void triton_log(server_level level, const char *format, ...) {
    char text[LONGEST_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    server_error *error = TRITONSERVER_LogMessage(level, "netbuild", 0, text);
    if (error)
        TRITONSERVER_ErrorDelete(error);
}

server_error *triton_parse(server_json *message, cJSON **json) {
    const char *text;
    size_t size;
    TRITON_TRY(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
    *json = cJSON_ParseWithLength(text, size);
    return *json ? NULL : triton_fail(SERVER_INTERNAL, "cannot read the server's configuration");
}

cJSON *triton_member(const cJSON *object, const char *name) {
    return cJSON_GetObjectItemCaseSensitive(object, name);
}

const char *triton_text(const cJSON *object, const char *name) {
    const char *text = cJSON_GetStringValue(triton_member(object, name));
    return text ? text : "";
}

double triton_number(const cJSON *object, const char *name) {
    const cJSON *number = triton_member(object, name);
    return cJSON_IsNumber(number) ? cJSON_GetNumberValue(number) : 0;
}

server_error *triton_read_count(const char *what, const char *text, int64_t most, int64_t *count) {
    char *end;
    errno = 0;
    *count = strtoll(text, &end, 10);
    if (errno || end == text || *end || *count < 0 || *count > most)
        return TRITON_INVALID("%s is \"%s\", but has to be a whole number from 0 to %" PRId64, what,
                              text, most);
    return NULL;
}
