#include "base/foreign.h"
#include "base/memory.h"
#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#define SAVE_IT "save the input with numpy.save"
#define EXPORT_IT "load it in PyTorch, and export the model with torch.onnx.export"
#define ARRAYS_ARE_INPUTS "give a model or an engine here, and arrays as its inputs"

static const nb_file_kind
    tensorrt = {"a TensorRT engine",
                "only TensorRT can read it, so build a netbuild engine from the ONNX model that it "
                "was made from",
                SAVE_IT, false},
    scales = {"a TensorRT calibration cache", "netbuild calibrates on samples, and saves its own",
              NULL, false},
    engine = {"a netbuild engine", "it is built already, so load it", SAVE_IT, false},
    pointer = {"a Git LFS pointer", "fetch the real file with `git lfs pull`", NULL, false},
    page = {"an HTML page", "download the raw file instead", NULL, false},
    checkpoint = {"a PyTorch checkpoint", EXPORT_IT, "save the tensor with numpy.save", false},
    weights = {"a safetensors file, with weights but no graph", EXPORT_IT,
               "save the tensor with numpy.save", false},
    pickle = {"a Python pickle", "load it in Python, and export the model to ONNX", SAVE_IT, true},
    array = {"a NumPy array", ARRAYS_ARE_INPUTS, NULL, false},
    arrays = {"an .npz archive of arrays", ARRAYS_ARE_INPUTS,
              "unzip it to get an .npy file for each", false},
    zip = {"a zip archive", "unpack it first", NULL, true},
    gzip = {"compressed with gzip", "unpack it first", NULL, true},
    gguf = {"a GGUF model", "export the original model to ONNX", SAVE_IT, true},
    hdf5 = {"an HDF5 file", "if it is a Keras model, convert it with tf2onnx", SAVE_IT, false},
    lite = {"a TensorFlow Lite model", "convert it with tf2onnx", SAVE_IT, false},
    ort = {"in ONNX Runtime's own format", "use the .onnx file that it was made from", SAVE_IT,
           false};

typedef struct {
    const unsigned char *bytes;
    size_t size;
} view;

static bool has(view file, size_t offset, const char *text) {
    size_t length = strlen(text);
    return offset <= file.size && length <= file.size - offset &&
           memcmp(file.bytes + offset, text, length) == 0;
}

/* Little-endian; 0 beyond the end. */
static size_t number_at(view file, size_t offset, size_t width) {
    uint64_t number = 0;
    if (offset + width <= file.size)
        memcpy(&number, file.bytes + offset, width);
    return number;
}

static bool starts_plan(view file, size_t offset) {
    return has(file, offset, "ftrt") || has(file, offset, "ptrt");
}

static bool starts_page(view file) {
    static const char *const starts[] = {"<!doctype html", "<html"};
    size_t at = has(file, 0, "\xEF\xBB\xBF") ? 3 : 0;
    while (at < file.size && isspace(file.bytes[at]))
        at++;
    for (size_t i = 0; i < NB_COUNT(starts); i++)
        if (file.size - at >= strlen(starts[i]) &&
            strncasecmp((const char *)file.bytes + at, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

/* By the name of the first member, which follows a header of 30 bytes. */
static const nb_file_kind *kind_of_zip(view file) {
    size_t end = 30 + number_at(file, 26, 2);
    return has(file, end - 4, ".npy") ? &arrays : has(file, end - 4, ".pkl") ? &checkpoint : &zip;
}

const nb_file_kind *nb_recognise_file(const void *data, size_t size) {
    static const struct {
        const char *start;
        const nb_file_kind *kind;
    } starts[] = {{"version https://git-lfs", &pointer},
                  {"\x89NBENG\r\n", &engine},
                  {"\x93NUMPY", &array},
                  {"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", &checkpoint}, /* before version 1.6 */
                  {"\x80\x02", &pickle},
                  {"\x80\x03", &pickle},
                  {"\x80\x04", &pickle},
                  {"\x80\x05", &pickle},
                  {"\x1F\x8B", &gzip},
                  {"GGUF", &gguf},
                  {"\x89HDF\r\n", &hdf5}};
    view file = {data, size};
    for (size_t i = 0; i < NB_COUNT(starts); i++)
        if (has(file, 0, starts[i].start))
            return starts[i].kind;
    if (has(file, 0, "TRT-") && size > 4 && isdigit(file.bytes[4]))
        return &scales;
    if (has(file, 0, "PK\3\4"))
        return kind_of_zip(file);
    /* Ultralytics puts a length and that much JSON before an engine. */
    size_t length = number_at(file, 0, 4);
    if (starts_plan(file, 0) || (has(file, 4, "{") && starts_plan(file, 4 + length)))
        return &tensorrt;
    size_t header = number_at(file, 0, 8);
    if (header > 2 && header < size && has(file, 8, "{\""))
        return &weights;
    if (length <= UINT8_MAX && (has(file, 4, "TFL3") || has(file, 4, "ORTM")))
        return has(file, 4, "TFL3") ? &lite : &ort;
    return starts_page(file) ? &page : NULL;
}
