/* Naming the files that are commonly given in place of a model, an engine or an array. */
#ifndef NB_BASE_FOREIGN_H
#define NB_BASE_FOREIGN_H

#include <stdbool.h>
#include <stddef.h>

typedef struct nb_file_kind {
    const char *what;     /* "a Git LFS pointer" */
    const char *as_model; /* advice for one who meant a model or an engine */
    const char *as_array; /* and for one who meant an array; NULL if `as_model` serves */
    bool is_doubtful;     /* raw values might start that way by chance */
} nb_file_kind;

/* What a file is by its bytes, or NULL. No ONNX model or tensor gives an answer. */
const nb_file_kind *nb_recognise_file(const void *data, size_t size);

#endif
