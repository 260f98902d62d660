#include "ir/graph/codes.h"
#include "ir/graph/ops.h"

static bool is_matrix(const nb_expr_pool *pool, nb_value value, int64_t rows, int64_t columns) {
    nb_dims dims = nb_shape_to_dims(pool, &value->shape);
    return value->constant && dims.rank == 2 && dims.d[0] == rows && dims.d[1] == columns;
}

bool nb_decode_is_sound(const nb_expr_pool *pool, const nb_node *draft) {
    nb_dims own = nb_shape_to_dims(pool, &draft->shape);
    int64_t bits = draft->attributes.port, block = nb_code_block(draft);
    int64_t zero_point = draft->attributes.fill.integer;
    if (draft->input_count < 2 || draft->input_count > 3 || own.rank != 2 || own.d[0] < 1 ||
        own.d[1] < 1 || (bits != 2 && bits != 4 && bits != 8) || block < 1 ||
        block % NB_CODE_ALIGNMENT || block >= own.d[1] + NB_CODE_ALIGNMENT || zero_point < 0 ||
        zero_point >> bits || nb_compute_type(draft->type) != NB_FLOAT32)
        return false;
    nb_value bytes = draft->inputs[NB_CODE_BYTES], scales = draft->inputs[NB_CODE_SCALES];
    int64_t blocks = nb_divide_up(own.d[1], block);
    if (bytes->type != NB_UINT8 ||
        !is_matrix(pool, bytes, own.d[0], nb_code_pitch(own.d[1], bits)) ||
        nb_compute_type(scales->type) != NB_FLOAT32 || !is_matrix(pool, scales, own.d[0], blocks))
        return false;
    if (draft->input_count == 2)
        return true;
    nb_value extra = draft->inputs[NB_CODE_EXTRA];
    if (nb_decodes_by_table(draft))
        return !zero_point && bits == 4 && extra->constant && extra->type == NB_FLOAT32 &&
               nb_shape_fixed_volume(pool, &extra->shape) == NB_CODE_TABLE_SIZE;
    return !zero_point && (extra->type == NB_UINT8 || extra->type == scales->type) &&
           is_matrix(pool, extra, own.d[0], blocks);
}

nb_value nb_transposed_decode(nb_graph *graph, nb_value weights) {
    nb_value decode = nb_is_plain_reindex(weights) ? weights->inputs[0] : NULL;
    if (!decode || decode->primitive != NB_DECODE || weights->shape.rank < 2)
        return NULL;
    for (int axis = 0, own = weights->shape.rank - 1; axis < 2; axis++, own--)
        if (weights->shape.d[own] != decode->shape.d[axis] ||
            weights->attributes.coordinates[axis] !=
                nb_expr_variable(&graph->pool, own, weights->shape.d[own]))
            return NULL;
    return decode;
}

bool nb_decodes_are_alike(const nb_node *a, const nb_node *b) {
    bool alike = a->type == b->type && a->shape.d[1] == b->shape.d[1] &&
                 a->input_count == b->input_count && nb_code_bits(a) == nb_code_bits(b) &&
                 nb_code_block(a) == nb_code_block(b) &&
                 a->attributes.fill.integer == b->attributes.fill.integer;
    for (int i = 0; alike && i < a->input_count; i++)
        alike = a->inputs[i]->type == b->inputs[i]->type;
    return alike && (!(nb_decodes_by_table(a) || nb_decodes_by_table(b)) ||
                     a->inputs[NB_CODE_EXTRA] == b->inputs[NB_CODE_EXTRA]);
}

nb_value nb_join_decodes(nb_graph *graph, const nb_value *parts, int count) {
    nb_node draft = *parts[0];
    nb_value inputs[NB_CODE_EXTRA + 1] = {0}, pieces[NB_MAX_CONCAT];
    for (int i = 0; i < draft.input_count; i++) {
        for (int k = 0; k < count; k++)
            pieces[k] = parts[k]->inputs[i];
        inputs[i] = i == NB_CODE_EXTRA && nb_decodes_by_table(&draft)
                        ? draft.inputs[i]
                        : nb_concat(graph, pieces, count, 0);
    }
    if (!inputs[NB_CODE_BYTES])
        return NULL;
    draft.shape.d[0] = inputs[NB_CODE_BYTES]->shape.d[0];
    return nb_with_inputs(graph, &draft, inputs);
}
