/* What the caller's ranges change about the model's inputs. */
#include "base/text.h"
#include "base/types.h"
#include "onnx_import/import.h"
#include <string.h>

/* An axis of an input, or all that are tied by a name, over all profiles. */
typedef struct {
    const char *name, *input;
    bool has_range;
    int64_t low, high;
    uint64_t hash; /* of its points, in the profiles' order */
} span;

static void widen(span *all, int64_t low, int64_t high) {
    all->low = all->has_range ? nb_smaller(all->low, low) : low;
    all->high = all->has_range ? nb_larger(all->high, high) : high;
    all->has_range = true;
}

static nb_status add_range(nb_onnx_input *input, const nb_shape_range *range, span *axes) {
    NB_TRY(nb_dims_check(range->min, "the minimum of a range", 0));
    if (input->shape.rank < 0)
        for (input->shape.rank = 0; input->shape.rank < range->min.rank;)
            input->shape.d[input->shape.rank++] = -1;
    int rank = input->shape.rank;
    if (range->min.rank != rank || range->opt.rank != rank || range->max.rank != rank)
        return NB_INVALID("input \"%s\" has rank %d, but its range has another", input->name, rank);
    for (int axis = 0; axis < rank; axis++) {
        int64_t points[] = {range->min.d[axis], range->opt.d[axis], range->max.d[axis]};
        if (points[0] > points[1] || points[1] > points[2] || points[2] > INT32_MAX)
            return NB_INVALID(
                "input \"%s\" has min %s, opt %s and max %s, but they have to be in that order, "
                "up to %d",
                input->name, nb_dims_label(range->min).text, nb_dims_label(range->opt).text,
                nb_dims_label(range->max).text, INT32_MAX);
        widen(&axes[axis], points[0], points[2]);
        for (size_t i = 0; i < NB_COUNT(points); i++)
            axes[axis].hash = nb_hash_mix(axes[axis].hash, (uint64_t)points[i]);
    }
    return NB_OK;
}

static bool has_name(const void *first, const void *name) {
    return strcmp(((const span *)first)->name, name) == 0;
}

/* The first axis of a name that has a range stands for all. One of an input that only one branch
 * reads stays tied, since that input may have any shape while the other branch runs. */
static nb_status tie(const nb_onnx_import *import, nb_table *named, nb_onnx_input *input, int axis,
                     span *own) {
    own->name = input->axis_names[axis];
    own->input = input->name;
    if (!own->name || !own->has_range)
        return NB_OK;
    uint64_t hash = nb_hash_string(own->name);
    span *first = nb_table_find(named, hash, has_name, own->name);
    if (!first)
        return nb_table_insert(named, hash, own) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    if (first->hash == own->hash || nb_onnx_is_of_one_branch(import, first->input) ||
        nb_onnx_is_of_one_branch(import, own->input))
        widen(first, own->low, own->high);
    else
        input->axis_names[axis] = NULL;
    return NB_OK;
}

static void fix_extents(const nb_table *named, nb_onnx_input *input, const span *axes) {
    for (int axis = 0; axis < input->shape.rank; axis++) {
        const char *name = input->axis_names[axis];
        const span *all =
            name ? nb_table_find(named, nb_hash_string(name), has_name, name) : &axes[axis];
        if (all && all->has_range && all->low == all->high && input->shape.d[axis] < 0)
            input->shape.d[axis] = all->low;
    }
}

nb_status nb_onnx_apply_ranges(nb_onnx_import *import, nb_onnx_input *inputs, size_t count,
                               const nb_onnx_options *options) {
    if (options->range_count == 0)
        return NB_OK;
    span(*spans)[NB_MAX_RANK] = nb_onnx_allocate(import, count, sizeof *spans);
    if (!spans)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t k = 0, i = 0; k < options->range_count; k++) {
        const nb_shape_range *range = &options->ranges[k];
        NB_TRY(NB_CHECK_RESERVED(range));
        if (!range->name)
            return NB_INVALID("range %zu has no name", k);
        i = nb_onnx_find_input(inputs, count, range->name, i);
        if (i == count)
            return NB_INVALID("the model has no input named \"%s\"", range->name);
        NB_TRY(add_range(&inputs[i], range, spans[i]));
    }
    nb_table named = {0};
    nb_status status = NB_OK;
    for (size_t i = 0; i < count; i++)
        for (int axis = 0; status == NB_OK && axis < inputs[i].shape.rank; axis++)
            status = tie(import, &named, &inputs[i], axis, &spans[i][axis]);
    for (size_t i = 0; status == NB_OK && !options->keep_extents_dynamic && i < count; i++)
        fix_extents(&named, &inputs[i], spans[i]);
    nb_table_release(&named);
    return status;
}

bool nb_onnx_has_all_ranges(const nb_onnx_import *import) {
    for (int32_t i = 0; i < nb_network_input_count(import->network); i++) {
        const char *name = nb_network_input_name(import->network, i);
        size_t k = 0;
        while (k < import->range_count && strcmp(import->ranges[k].name, name) != 0)
            k++;
        if (k == import->range_count &&
            nb_dims_volume(nb_tensor_shape(nb_network_input(import->network, i))) < 0)
            return false;
    }
    return true;
}
