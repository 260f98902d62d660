#include "base/text.h"
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void nb_text_append_list(nb_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    size_t size = (size_t)length + 1;
    text->failed = text->failed || length < 0 ||
                   !nb_reserve(&text->chars, &text->capacity, text->length + size, 1);
    if (!text->failed)
        text->length += (size_t)vsnprintf(text->chars + text->length, size, format, arguments);
}

void nb_text_append(nb_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    nb_text_append_list(text, format, arguments);
    va_end(arguments);
}

void nb_text_end_line(nb_text *text) {
    const char *line = nb_text_string(text) + text->line;
    size_t size = nb_escape(line, NB_ESCAPE_TEXT, NULL, 0) + 1;
    char *escaped = NB_NEW(char, size);
    if (!(text->failed |= !escaped)) {
        nb_escape(line, NB_ESCAPE_TEXT, escaped, size);
        text->length = text->line;
        nb_text_append(text, "%s\n", escaped);
        text->line = text->length;
    }
    nb_free(escaped);
}

const char *nb_text_string(const nb_text *text) {
    return text->chars ? text->chars : "";
}

void nb_text_release(nb_text *text) {
    nb_free(text->chars);
    *text = (nb_text){0};
}

void nb_label_append(nb_label *label, const char *format, ...) {
    size_t length = strlen(label->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label->text + length, sizeof label->text - length, format, arguments);
    va_end(arguments);
}

nb_label nb_dims_label(nb_dims dims) {
    nb_label label = {"["};
    for (int axis = 0; axis < dims.rank && axis < NB_MAX_RANK; axis++)
        nb_label_append(&label, "%s%" PRId64, axis ? "," : "", dims.d[axis]);
    nb_label_append(&label, "]");
    return label;
}
