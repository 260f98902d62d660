/* Reading float32 weights from a .safetensors file: the size of a JSON header in 8 little-endian
 * bytes, the header, and then the tensors' data. */
#ifndef SAFETENSORS_H
#define SAFETENSORS_H

#include "recipe.h"
#include <cjson/cJSON.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    unsigned char *bytes;
    size_t size;
} file_contents;

static inline file_contents read_file(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    bool opened = file && fstat(fileno(file), &status) == 0;
    require(opened, path, strerror(errno));
    require(S_ISREG(status.st_mode), path, "it is not a plain file");
    file_contents contents = {allocate((size_t)status.st_size, 1), (size_t)status.st_size};
    require(fread(contents.bytes, 1, contents.size, file) == contents.size, path,
            "it could not be read to its end");
    fclose(file);
    return contents;
}

typedef struct {
    const char *path;
    file_contents contents;
    cJSON *header;
    size_t data_start;
} safetensors;

static inline safetensors safetensors_open(const char *path) {
    safetensors file = {.path = path, .contents = read_file(path)};
    uint64_t header_size = 0;
    for (size_t i = 0; i < 8 && i < file.contents.size; i++)
        header_size |= (uint64_t)file.contents.bytes[i] << 8 * i;
    if (file.contents.size > 8 && header_size <= file.contents.size - 8)
        file.header = cJSON_ParseWithLength((const char *)file.contents.bytes + 8, header_size);
    require(cJSON_IsObject(file.header), path, "it is not a safetensors file, or is cut short");
    file.data_start = 8 + header_size;
    return file;
}

static inline void safetensors_close(safetensors *file) {
    cJSON_Delete(file->header);
    free(file->contents.bytes);
}

static inline void require_of_tensor(bool holds, const safetensors *file, const char *name,
                                     const char *why) {
    if (holds)
        return;
    fprintf(stderr, "%s: tensor \"%s\" %s\n", file->path, name, why);
    exit(EXIT_FAILURE);
}

/* The bytes of a tensor that has to have this shape. They may not be aligned. */
static inline const void *safetensors_find(const safetensors *file, const char *name,
                                           nb_dims shape) {
    const cJSON *entry = cJSON_GetObjectItemCaseSensitive(file->header, name);
    require_of_tensor(entry != NULL, file, name, "is missing; are these another model's weights?");
    const char *type = cJSON_GetStringValue(cJSON_GetObjectItem(entry, "dtype"));
    require_of_tensor(type && strcmp(type, "F32") == 0, file, name, "is not float32");

    const cJSON *extents = cJSON_GetObjectItem(entry, "shape");
    bool same = cJSON_GetArraySize(extents) == shape.rank;
    for (int axis = 0; same && axis < shape.rank; axis++)
        same = cJSON_GetNumberValue(cJSON_GetArrayItem(extents, axis)) == (double)shape.d[axis];
    require_of_tensor(same, file, name, "has the wrong shape; are these another model's weights?");

    const cJSON *offsets = cJSON_GetObjectItem(entry, "data_offsets");
    double start = cJSON_GetNumberValue(cJSON_GetArrayItem(offsets, 0));
    double end = cJSON_GetNumberValue(cJSON_GetArrayItem(offsets, 1));
    require_of_tensor(start >= 0 && end - start == (double)nb_dims_volume(shape) * sizeof(float),
                      file, name, "has offsets that do not fit its shape");
    require_of_tensor(end <= (double)(file->contents.size - file->data_start), file, name,
                      "ends after the file does; was the download cut short?");
    return file->contents.bytes + file->data_start + (size_t)start;
}

#endif
