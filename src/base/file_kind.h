/* Telling files apart, by their first bytes and by their names. */
#ifndef NB_BASE_FILE_KIND_H
#define NB_BASE_FILE_KIND_H

#include "netbuild/base.h"

#define NB_ENGINE_MAGIC "\x89NBENG\r\n"
#define NB_NPY_MAGIC "\x93NUMPY"

/* No function here looks further into a file. */
enum { NB_TELLING_BYTES = 512 };

/* One of netbuild's files, or one that is commonly given in place of them. */
typedef struct nb_signature {
    nb_file_kind kind;
    const char *what;     /* "a Git LFS pointer" */
    const char *as_model; /* advice for one who meant a model or an engine */
    const char *as_array; /* and for one who meant an array; NULL if `as_model` serves */
} nb_signature;

/* What a file is by its bytes, or NULL. No ONNX model or tensor gives an answer. */
const nb_signature *nb_recognise_file(const void *data, size_t size);

/* ONNX has no signature, but every exporter starts a model with its version. */
bool nb_starts_as_model(const void *data, size_t size);

typedef enum nb_file_name {
    NB_NAMED_ANYHOW,
    NB_NAMED_MODEL,
    NB_NAMED_ENGINE,
    NB_NAMED_NPY,
    NB_NAMED_TENSOR,        /* .pb */
    NB_NAMED_EXTERNAL_DATA, /* raw values may have such a name too */
    NB_NAMED_SAFETENSORS,
    NB_NAMED_FOREIGN /* as text, an image, an archive or another framework's file */
} nb_file_name;

/* By its ending, in any letter case. */
nb_file_name nb_classify_name(const char *path);

#endif
