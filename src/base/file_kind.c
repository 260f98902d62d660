#include "base/file_kind.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/status.h"
#include <ctype.h>
#include <string.h>
#include <strings.h>

#define SAVE_IT "save the input with numpy.save"

static const nb_signature
    engine = {NB_FILE_ENGINE, "a netbuild engine", "it is built already, so load it", SAVE_IT},
    array = {NB_FILE_ARRAY, "a NumPy array",
             "give a model or an engine here, and arrays as its inputs", NULL},
    tensorrt = {NB_FILE_OTHER, "a TensorRT engine",
                "only TensorRT can read it, so build a netbuild engine from the ONNX model that it "
                "was made from",
                SAVE_IT},
    scales = {NB_FILE_OTHER, "a TensorRT calibration cache",
              "netbuild calibrates on samples, and saves its own", NULL},
    pointer = {NB_FILE_OTHER, "a Git LFS pointer", "fetch the real file with `git lfs pull`", NULL},
    page = {NB_FILE_OTHER, "an HTML page", "download the raw file instead", NULL},
    zip = {NB_FILE_OTHER, "a zip archive, such as a PyTorch checkpoint or an .npz file",
           "unpack it, or export the model with torch.onnx.export",
           "unzip an .npz file, or save the tensor with numpy.save"};

static bool starts_with(nb_bytes file, const char *start) {
    return file.size >= strlen(start) && memcmp(file.data, start, strlen(start)) == 0;
}

static bool starts_as_page(nb_bytes file) {
    static const char *const starts[] = {"<!doctype html", "<html"};
    const char *text = file.data;
    size_t at = starts_with(file, "\xEF\xBB\xBF") ? 3 : 0;
    while (at < file.size && isspace((unsigned char)text[at]))
        at++;
    for (size_t i = 0; i < NB_COUNT(starts); i++)
        if (file.size - at >= strlen(starts[i]) &&
            strncasecmp(text + at, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

const nb_signature *nb_recognise_file(const void *data, size_t size) {
    static const struct {
        const char *start;
        const nb_signature *signature;
    } starts[] = {{NB_ENGINE_MAGIC, &engine},
                  {NB_NPY_MAGIC, &array},
                  {"ftrt", &tensorrt},
                  {"ptrt", &tensorrt},
                  {"version https://git-lfs", &pointer},
                  {"PK\3\4", &zip}};
    nb_bytes file = {data, size < NB_TELLING_BYTES ? size : NB_TELLING_BYTES};
    for (size_t i = 0; i < NB_COUNT(starts); i++)
        if (starts_with(file, starts[i].start))
            return starts[i].signature;
    if (starts_with(file, "TRT-") && size > 4 && isdigit(((const unsigned char *)data)[4]))
        return &scales;
    return starts_as_page(file) ? &page : NULL;
}

bool nb_starts_as_model(const void *data, size_t size) {
    return starts_with((nb_bytes){data, size}, "\x08");
}

nb_file_name nb_classify_name(const char *path) {
    static const char foreign[] =
        ".csv .tsv .txt .json .jpg .jpeg .png .bmp .tif .tiff .webp .wav .npz .gz .zip .xz "
        ".zst .tar .pt .pth .ckpt .pkl .pickle .mat .h5 .hdf5 .gguf .tflite .ort";
    static const char *const endings[] = {[NB_NAMED_MODEL] = ".onnx",
                                          [NB_NAMED_ENGINE] = ".engine .plan .trt",
                                          [NB_NAMED_NPY] = ".npy",
                                          [NB_NAMED_TENSOR] = ".pb",
                                          [NB_NAMED_EXTERNAL_DATA] = ".data _data",
                                          [NB_NAMED_SAFETENSORS] = ".safetensors",
                                          [NB_NAMED_FOREIGN] = foreign};
    size_t length = strlen(path);
    for (size_t name = NB_NAMED_MODEL; name < NB_COUNT(endings); name++)
        for (const char *ending = endings[name]; *ending; ending += strspn(ending, " ")) {
            size_t size = strcspn(ending, " ");
            if (size <= length && strncasecmp(path + length - size, ending, size) == 0)
                return (nb_file_name)name;
            ending += size;
        }
    return NB_NAMED_ANYHOW;
}

static nb_file_kind kind_of(const char *path, const nb_blob *start) {
    const nb_signature *signature = nb_recognise_file(start->data, start->size);
    if (signature && signature->kind != NB_FILE_OTHER)
        return signature->kind;
    /* One byte says less than a name does, except that no engine starts with it. */
    bool may_be_model = nb_starts_as_model(start->data, start->size);
    switch (nb_classify_name(path)) {
    case NB_NAMED_MODEL: return NB_FILE_MODEL;
    case NB_NAMED_ENGINE: return may_be_model ? NB_FILE_MODEL : NB_FILE_ENGINE;
    case NB_NAMED_NPY:
    case NB_NAMED_TENSOR: return NB_FILE_ARRAY;
    case NB_NAMED_EXTERNAL_DATA:
    case NB_NAMED_SAFETENSORS: return NB_FILE_WEIGHTS;
    default: return may_be_model ? NB_FILE_MODEL : NB_FILE_OTHER;
    }
}

nb_status nb_identify_file(const char *path, nb_file_kind *kind) {
    NB_REQUIRE(kind);
    *kind = NB_FILE_OTHER;
    NB_REQUIRE(path);
    nb_blob *start;
    NB_TRY(nb_file_read_start(path, NB_TELLING_BYTES, &start));
    *kind = kind_of(path, start);
    nb_blob_release(start);
    return NB_OK;
}
