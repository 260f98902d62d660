/* NumPy's .npy files: a magic string, a version, a length, a Python dictionary, and the data. */
#include "arrays/array.h"
#include "base/file.h"
#include "base/file_kind.h"
#include <ctype.h>
#include <inttypes.h>

#define DAMAGED(...) NB_FAIL(NB_ERROR_INVALID_FILE, __VA_ARGS__)

enum { MAGIC_SIZE = sizeof NB_NPY_MAGIC - 1, LENGTH_AT = MAGIC_SIZE + 2, HEADER_ALIGNMENT = 64 };

static const char *const dtypes[] = {
    [NB_FLOAT16] = "f2", [NB_FLOAT32] = "f4", [NB_FLOAT64] = "f8", [NB_INT8] = "i1",
    [NB_INT16] = "i2",   [NB_INT32] = "i4",   [NB_INT64] = "i8",   [NB_UINT8] = "u1",
    [NB_UINT16] = "u2",  [NB_UINT32] = "u4",  [NB_UINT64] = "u8",  [NB_BOOL] = "b1"};

typedef struct {
    nb_type type;
    nb_dims shape;
    bool is_big_endian, is_fortran, has_order, has_shape;
} header;

/* What is left of the dictionary's text, which has no terminator. */
typedef struct {
    const char *at, *end;
} cursor;

static bool take(cursor *text, const char *word) {
    while (text->at < text->end && isspace((unsigned char)*text->at))
        text->at++;
    size_t length = strlen(word);
    if ((size_t)(text->end - text->at) < length || memcmp(text->at, word, length) != 0)
        return false;
    text->at += length;
    return true;
}

static bool take_string(cursor *text, nb_label *string) {
    if (!take(text, "'") && !take(text, "\""))
        return false;
    const char *close = memchr(text->at, text->at[-1], (size_t)(text->end - text->at));
    if (!close)
        return false;
    *string = (nb_label){""};
    nb_label_append(string, "%.*s", (int)nb_smaller(close - text->at, 64), text->at);
    text->at = close + 1;
    return true;
}

static bool take_extent(cursor *text, int64_t *extent) {
    take(text, "");
    const char *start = text->at;
    for (*extent = 0; text->at < text->end && isdigit((unsigned char)*text->at); text->at++)
        if (__builtin_mul_overflow(*extent, 10, extent) ||
            __builtin_add_overflow(*extent, *text->at - '0', extent))
            return false;
    bool found = text->at > start;
    take(text, "L"); /* Python 2 marked long integers */
    return found;
}

static nb_status malformed(void) {
    return DAMAGED("its .npy header is damaged");
}

static nb_status parse_shape(cursor *text, header *facts) {
    facts->shape.rank = 0;
    facts->has_shape = take(text, "(");
    for (bool more = true; !take(text, ")"); more = take(text, ",")) {
        if (facts->shape.rank == NB_MAX_RANK)
            return NB_FAIL(NB_ERROR_UNSUPPORTED, "its rank is above %d", NB_MAX_RANK);
        if (!more || !take_extent(text, &facts->shape.d[facts->shape.rank++]))
            return malformed();
    }
    return NB_OK;
}

static nb_status parse_type(cursor *text, header *facts) {
    nb_label name;
    if (take(text, "["))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "it holds records; save one of their fields");
    if (!take_string(text, &name))
        return malformed();
    facts->is_big_endian = name.text[0] == '>';
    const char *code = name.text + (name.text[0] && strchr("<>|=", name.text[0]));
    for (size_t type = 0; type < NB_COUNT(dtypes); type++)
        if (dtypes[type] && strcmp(code, dtypes[type]) == 0) {
            facts->type = (nb_type)type;
            return NB_OK;
        }
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "its dtype '%s' is not supported; save floats, integers or bools", name.text);
}

static nb_status parse_entry(cursor *text, header *facts) {
    nb_label key;
    if (!take_string(text, &key) || !take(text, ":"))
        return malformed();
    if (strcmp(key.text, "descr") == 0)
        return parse_type(text, facts);
    if (strcmp(key.text, "shape") == 0)
        return parse_shape(text, facts);
    facts->is_fortran = take(text, "True");
    facts->has_order = facts->is_fortran || take(text, "False");
    return facts->has_order && strcmp(key.text, "fortran_order") == 0 ? NB_OK : malformed();
}

/* Leaves only the data in `file`. */
static nb_status read_header(nb_bytes *file, header *facts) {
    const uint8_t *bytes = file->data;
    if (file->size < MAGIC_SIZE || memcmp(bytes, NB_NPY_MAGIC, MAGIC_SIZE) != 0)
        return DAMAGED("it is not an .npy file");
    int version = file->size > MAGIC_SIZE ? bytes[MAGIC_SIZE] : 1;
    if (version < 1 || version > 3)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "version %d of .npy is not supported", version);
    size_t start = LENGTH_AT + (version == 1 ? 2 : 4), length = 0;
    if (file->size >= start)
        memcpy(&length, bytes + LENGTH_AT, start - LENGTH_AT); /* hosts are little-endian */
    if (file->size < start + length)
        return DAMAGED("it is truncated: it ends inside its header");
    cursor text = {(const char *)bytes + start, (const char *)bytes + start + length};
    for (bool more = take(&text, "{"); !take(&text, "}"); more = take(&text, ","))
        NB_TRY(more ? parse_entry(&text, facts) : malformed());
    *file = (nb_bytes){text.end, file->size - start - length};
    return facts->type && facts->has_order && facts->has_shape ? NB_OK : malformed();
}

/* Where a Fortran-ordered file has the element with a row-major index. */
static size_t fortran_position(nb_dims shape, size_t index) {
    size_t position = 0;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        size_t extent = (size_t)shape.d[axis];
        position = position * extent + index % extent;
        index /= extent;
    }
    return position;
}

static void reorder(const header *facts, const char *from, char *to) {
    size_t count = (size_t)nb_dims_volume(facts->shape), size = nb_type_size(facts->type);
    for (size_t i = 0; i < count; i++) {
        size_t position = facts->is_fortran ? fortran_position(facts->shape, i) : i;
        for (size_t byte = 0; byte < size; byte++)
            to[i * size + byte] =
                from[position * size + (facts->is_big_endian ? size - 1 - byte : byte)];
    }
}

nb_status nb_npy_read(nb_bytes file, nb_array *array) {
    header facts = {0};
    NB_TRY(read_header(&file, &facts));
    size_t size = 0;
    if (nb_array_measure(&(nb_array){.type = facts.type, .shape = facts.shape}, &size) != NB_OK)
        return NB_ERROR_INVALID_FILE;
    if (file.size != size)
        return DAMAGED("it is %s: it has %zu bytes of data, but %s %s needs %zu",
                       file.size < size ? "truncated" : "too long", file.size,
                       nb_type_name(facts.type), nb_dims_label(facts.shape).text, size);
    NB_TRY(nb_array_create(facts.type, facts.shape, NB_LAYOUT_LINEAR, array));
    if (facts.is_fortran || facts.is_big_endian)
        reorder(&facts, file.data, array->data);
    else
        memcpy(array->data, file.data, size);
    nb_array_normalize(array);
    return NB_OK;
}

nb_status nb_npy_write(const nb_array *array, const char *path) {
    nb_text text = {0};
    nb_text_append(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                   nb_type_size(array->type) == 1 ? '|' : '<', dtypes[array->type]);
    for (int axis = 0; axis < array->shape.rank; axis++)
        nb_text_append(&text, "%s%" PRId64, axis ? ", " : "", array->shape.d[axis]);
    nb_text_append(&text, "%s), }", array->shape.rank == 1 ? "," : "");
    size_t end = LENGTH_AT + sizeof(uint16_t) + text.length + 1;
    nb_text_append(&text, "%*s\n", (int)(nb_round_up(end, HEADER_ALIGNMENT) - end), "");

    uint16_t length = (uint16_t)text.length;
    nb_bytes pieces[] = {{NB_NPY_MAGIC "\x01\x00", LENGTH_AT},
                         {&length, sizeof length},
                         {text.chars, text.length},
                         {array->data, nb_array_size(array)}};
    nb_status status = text.failed ? NB_NO_MEMORY : nb_file_write(path, pieces, NB_COUNT(pieces));
    nb_text_release(&text);
    return status;
}
