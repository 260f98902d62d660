/* Writing a kernel's text. Nothing in it comes from a model but numbers. */
#include "targets/cuda/codegen/kernel.h"
#include <inttypes.h>

nb_kernel_source nb_source_begin(const nb_step *step, nb_kernel_call *call) {
    *call =
        (nb_kernel_call){.operand_count = step->operand_count, .grid = {NB_ONE, NB_ONE, NB_ONE}};
    return (nb_kernel_source){.pool = step->pool, .call = call};
}

const char *nb_source_type(nb_type type) {
    static const char *const names[] = {
        [NB_FLOAT32] = "float",       [NB_FLOAT16] = "Half",
        [NB_BFLOAT16] = "BFloat",     [NB_FLOAT64] = "double",
        [NB_INT8] = "signed char",    [NB_INT16] = "short",
        [NB_INT32] = "int",           [NB_INT64] = "long long",
        [NB_UINT8] = "unsigned char", [NB_UINT16] = "unsigned short",
        [NB_UINT32] = "unsigned",     [NB_UINT64] = "unsigned long long",
        [NB_BOOL] = "Flag",           [NB_FLOAT8_E4M3FN] = "Float8"};
    return names[type];
}

nb_label nb_source_size(nb_kernel_source *source, nb_expr size) {
    nb_label label = {""};
    if (nb_expr_is_number(source->pool, size)) {
        int64_t value = nb_expr_low(source->pool, size);
        if (value > INT32_MIN && value <= INT32_MAX)
            nb_label_append(&label, value < 0 ? "(%" PRId64 ")" : "%" PRId64, value);
        else
            nb_label_append(&label, "(long long)0x%" PRIx64 "ULL", (uint64_t)value);
        return label;
    }
    size_t index = 0;
    while (index < source->call->sizes.count && source->call->sizes.items[index] != size)
        index++;
    if (index == source->call->sizes.count)
        source->text.failed |= !NB_APPEND(&source->call->sizes, size);
    nb_label_append(&label, "arguments.sizes[%zu]", index);
    return label;
}

nb_label nb_source_slot(int slot) {
    nb_label label = {""};
    if (slot < NB_MAX_SLOTS)
        nb_label_append(&label, "arguments.slots[%d]", slot);
    else
        nb_label_append(&label, "arguments.%s", slot == NB_WORKSPACE_SLOT ? "workspace" : "packed");
    return label;
}

void nb_source_constant(nb_kernel_source *source, const char *name, int64_t value) {
    nb_text_append(&source->text, "constexpr long long given_%s = %" PRId64 ";\n", name, value);
}

nb_text *nb_source_macro(nb_kernel_source *source, const char *name) {
    if (source->in_namespace)
        nb_text_append(&source->undefinitions, "#undef %s\n", name);
    nb_text_append(&source->text, "#define %s", name);
    return &source->text;
}

void nb_source_define(nb_kernel_source *source, const char *name, int64_t value) {
    nb_text_append(nb_source_macro(source, name), " %" PRId64 "\n", value);
}

void nb_source_define_size(nb_kernel_source *source, const char *name, nb_expr size) {
    nb_label value = nb_source_size(source, size);
    nb_text_append(nb_source_macro(source, name), " ((int)%s)\n", value.text);
}

void nb_source_define_view(nb_kernel_source *source, const char *name, const nb_view *view) {
    nb_label type = {""}, data = {""}, offset = nb_source_size(source, view->offset);
    nb_label_append(&type, "%s_TYPE", name);
    nb_label_append(&data, "%s_DATA", name);
    nb_text_append(nb_source_macro(source, type.text), " %s\n", nb_source_type(view->type));
    nb_text_append(nb_source_macro(source, data.text), " ((%s *)%s + %s)\n", type.text,
                   nb_source_slot(view->slot).text, offset.text);
}

void nb_source_define_factors(nb_kernel_source *source, const nb_step *step) {
    const nb_view *zero_point = &step->x_quantization.zero_points;
    nb_source_define_view(source, "X", &step->x);
    nb_source_define_view(source, "W", &step->w);
    nb_source_constant(source, "W_IS_CONSTANT", step->operands[step->w.slot].constant);
    nb_source_define(source, "HAS_ZERO_POINT", zero_point->type != NB_TYPE_NONE);
    if (zero_point->type)
        nb_source_define_view(source, "ZERO_POINT", zero_point);
    nb_text_append(&source->text, "%s", nb_source_factors);
}

void nb_source_define_window(nb_kernel_source *source, const nb_step *step) {
    static const char *const names[NB_MAX_SPATIAL][6] = {
        {"IN_DEPTH", "OUT_DEPTH", "FILTER_DEPTH", "PADDING_D", "STRIDE_D", "DILATION_D"},
        {"IN_HEIGHT", "OUT_HEIGHT", "FILTER_HEIGHT", "PADDING_H", "STRIDE_H", "DILATION_H"},
        {"IN_WIDTH", "OUT_WIDTH", "FILTER_WIDTH", "PADDING_W", "STRIDE_W", "DILATION_W"}};
    const nb_attributes *window = &step->attributes;
    nb_source_define_size(source, "IMAGES", step->x.shape.d[0]);
    for (int i = 0; i < NB_MAX_SPATIAL; i++) {
        int axis = i + step->shape.rank - 2 - NB_MAX_SPATIAL;
        bool has = axis >= 0;
        nb_source_define_size(source, names[i][0], has ? step->x.shape.d[2 + axis] : NB_ONE);
        nb_source_define_size(source, names[i][1], has ? step->shape.d[2 + axis] : NB_ONE);
        nb_source_constant(source, names[i][2],
                           has ? nb_fixed_extent(step, step->w.shape.d[2 + axis]) : 1);
        nb_source_define_size(source, names[i][3], has ? window->padding[axis] : NB_ZERO);
        nb_source_constant(source, names[i][4], has ? window->stride[axis] : 1);
        nb_source_constant(source, names[i][5], has ? window->dilation[axis] : 1);
    }
    nb_source_constant(source, "HAS_DEPTH", step->shape.rank == 5);
    nb_text_append(&source->text, "%s", nb_source_window);
}

void nb_source_open_namespace(nb_kernel_source *source, const char *name) {
    nb_text_append(&source->text, "namespace %s {\n", name);
    source->in_namespace = true;
}

void nb_source_close_namespace(nb_kernel_source *source) {
    nb_text_append(&source->text, "}\n%s", nb_text_string(&source->undefinitions));
    source->text.failed |= source->undefinitions.failed;
    nb_text_release(&source->undefinitions);
    source->in_namespace = false;
}

static bool has_hash(const void *kernel, const void *hash) {
    return ((const nb_kernel *)kernel)->hash == *(const uint64_t *)hash;
}

/* Takes over the text if the device has no such kernel yet. */
static nb_kernel *find_or_add(nb_cuda_device *device, nb_text *text, const char *name,
                              size_t shared) {
    uint64_t hash = nb_hash_mix(nb_hash_bytes(text->chars, text->length), shared);
    nb_kernel *kernel = nb_table_find(&device->kernel_index, hash, has_hash, &hash);
    if (kernel)
        return kernel;
    kernel = NB_NEW(nb_kernel, 1);
    if (!kernel || !NB_RESERVE(&device->kernels, device->kernels.count + 1) ||
        !nb_table_insert(&device->kernel_index, hash, kernel)) {
        nb_free(kernel);
        return NULL;
    }
    *kernel = (nb_kernel){.text = text->chars, .name = name, .hash = hash, .shared = shared};
    *text = (nb_text){0};
    return device->kernels.items[device->kernels.count++] = kernel;
}

nb_status nb_source_end(nb_kernel_source *source, nb_cuda_device *device, const char *name,
                        size_t shared) {
    nb_kernel_call *call = source->call;
    nb_text whole = {.failed = source->text.failed || source->pool->failed};
    nb_text_append(&whole,
                   "%s%s%sstruct Arguments {\n    void *slots[%d], *workspace, *packed;\n    long "
                   "long sizes[%zu];\n    "
                   "long long pdl_independent;\n    long long *fault, first_check;\n};\n%s",
                   nb_source_intrinsics, nb_source_scalars, nb_source_parameters,
                   call->operand_count, call->sizes.count + 1, nb_text_string(&source->text));
    bool fits = call->sizes.count <= NB_MAX_KERNEL_SIZES && shared <= device->shared_limit;
    call->kernel = whole.failed || !fits ? NULL : find_or_add(device, &whole, name, shared);
    nb_text_release(&whole);
    nb_text_release(&source->text);
    if (!fits)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "a %s kernel needs too many arguments or too much shared memory", name);
    if (!call->kernel)
        return NB_NO_MEMORY;
    call->kernel->users++;
    return NB_APPEND(&device->requests, call->kernel) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}
