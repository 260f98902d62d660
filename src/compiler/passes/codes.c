/* Keeps quantized weights as narrow as the model has them. Where a matmul's weights, or a table
 * that is gathered from, are dequantized from a constant, they become an NB_DECODE, which is not
 * folded.
 *
 * A matrix is looked at as [N, K], with its blocks along K. */
#include "compiler/passes/codes.h"
#include "base/id_map.h"
#include "ir/graph/quantize.h"
#include <math.h>

/* (code - offset - zero_points) * scales, or table[code] * scales. */
typedef struct {
    nb_given_codes codes;
    int offset;
    nb_value scales, zero_points, table; /* the last two may be NULL */
    bool is_one_map;                     /* an NB_DEQUANTIZE, which is not folded either */
} dequantization;

typedef struct {
    nb_id_map decodes; /* by the ids of the matrices that they stand for */
    bool quantizes_activations;
} coder;

/* ---- Recognising ---- */

bool nb_as_map(nb_graph *graph, nb_value value, nb_opcode code, nb_value *inputs) {
    nb_value map = value && nb_is_plain_reindex(value) ? value->inputs[0] : value;
    if (!map || !nb_node_is_map(map, code))
        return false;
    for (int i = 0; i < map->input_count; i++)
        inputs[i] = map == value ? map->inputs[i]
                                 : nb_reindex(graph, map->inputs[i], value->shape,
                                              value->attributes.coordinates);
    return nb_graph_status(graph) == NB_OK;
}

/* The first input of such a map if its second is `number` everywhere; else NULL. */
static nb_value with_number(nb_graph *graph, nb_value value, nb_opcode code, double number) {
    nb_value inputs[2] = {0};
    double found;
    return nb_as_map(graph, value, code, inputs) && nb_uniform(graph, inputs[1], &found) &&
                   found == number
               ? inputs[0]
               : NULL;
}

/* What `value` is a cast of, if that has `type`; else NULL. */
static nb_value cast_from(nb_graph *graph, nb_value value, nb_type type) {
    nb_value input = NULL;
    return nb_as_map(graph, value, NB_CAST, &input) && input && input->type == type ? input : NULL;
}

/* How many of the bits of some uint8 values may be set. */
static int bits_of(const nb_graph *graph, nb_value value) {
    while ((value->primitive == NB_REINDEX || value->primitive == NB_GATHER) &&
           !value->attributes.fill.integer)
        value = value->inputs[0];
    double mask = 0;
    if (nb_node_is_map(value, NB_AND))
        nb_uniform(graph, value->inputs[1], &mask);
    return mask == 3 ? 2 : mask == 15 ? 4 : 8;
}

/* See small_types.c and quantize.c for the ways in which codes become int8. */
static bool find_integers(nb_graph *graph, nb_value value, dequantization *d) {
    if (!value || (value->type != NB_UINT8 && value->type != NB_INT8))
        return false;
    if (value->type == NB_UINT8) {
        d->codes = (nb_given_codes){value, bits_of(graph, value), 0};
        return true;
    }
    for (int bits = 2, sign = 2; bits <= 4; bits += 2, sign *= 4) {
        nb_value biased = cast_from(graph, with_number(graph, value, NB_SUB, sign), NB_UINT8);
        nb_value codes = with_number(graph, biased, NB_XOR, sign);
        if (codes && bits_of(graph, codes) == bits) {
            d->codes = (nb_given_codes){codes, bits, sign};
            d->offset = sign;
            return true;
        }
    }
    nb_value bytes = cast_from(graph, value, NB_UINT8);
    if (bytes && bits_of(graph, bytes) < 8)
        return find_integers(graph, bytes, d);
    d->offset = 128;
    bytes = with_number(graph, bytes, NB_XOR, 128);
    d->codes = bytes ? (nb_given_codes){bytes, 8, 0} : (nb_given_codes){value, 8, 128};
    return true;
}

static bool find_table(nb_graph *graph, nb_value value, dequantization *d) {
    nb_value gather = value && nb_is_plain_reindex(value) ? value->inputs[0] : value;
    if (!gather || gather->primitive != NB_GATHER || gather->input_count != 2 ||
        gather->type != NB_FLOAT32)
        return false;
    nb_value table = gather->inputs[0], indices = gather->inputs[1];
    if (gather != value)
        indices = nb_reindex(graph, indices, value->shape, value->attributes.coordinates);
    nb_value codes = cast_from(graph, indices, NB_UINT8);
    if (!codes || bits_of(graph, codes) != 4 || table->shape.rank != 1 ||
        nb_shape_fixed_volume(&graph->pool, &table->shape) != NB_CODE_TABLE_SIZE)
        return false;
    d->codes = (nb_given_codes){codes, 4, 0};
    d->table = table;
    return true;
}

static bool find_dequantization(nb_graph *graph, nb_value matrix, dequantization *d) {
    nb_value inputs[3] = {0}, wide = cast_from(graph, matrix, NB_FLOAT32);
    matrix = wide ? wide : matrix;
    if (nb_as_map(graph, matrix, NB_DEQUANTIZE, inputs)) {
        *d = (dequantization){.scales = inputs[1], .zero_points = inputs[2], .is_one_map = true};
        return find_integers(graph, inputs[0], d);
    }
    if (matrix->type != NB_FLOAT32 || !nb_as_map(graph, matrix, NB_MUL, inputs))
        return false;
    *d = (dequantization){.scales = inputs[1]};
    if (find_table(graph, inputs[0], d))
        return true;
    if (nb_as_map(graph, inputs[0], NB_SUB, inputs))
        d->zero_points = inputs[1];
    return nb_as_map(graph, inputs[0], NB_CAST, inputs) && find_integers(graph, inputs[0], d);
}

/* ---- Blocks. Each function gives a length that they are sure to have, or 0 for any. ---- */

/* Of (k + multiples of something) / divisor. */
static int64_t block_of_quotient(const nb_expr_pool *pool, nb_expr dividend, int64_t divisor) {
    const nb_expr_node *sum = nb_expr_at(pool, dividend);
    if (sum->kind != NB_EXPR_SUM)
        return sum->kind == NB_EXPR_VARIABLE ? divisor : 1;
    int64_t block = nb_common_divisor(divisor, sum->number);
    for (const nb_term *term = sum->terms; term < sum->terms + sum->count; term++) {
        if (!(nb_expr_variables(pool, term->expr) & 2))
            block = nb_common_divisor(block, term->factor);
        else if (term->factor != 1 || nb_expr_at(pool, term->expr)->kind != NB_EXPR_VARIABLE)
            return 1;
    }
    return block;
}

static int64_t block_of_index(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    if (!(node->variables & 2) || node->kind == NB_EXPR_VARIABLE)
        return (node->variables & 2) != 0;
    int64_t block = 0;
    for (int i = 0; i < node->count; i++)
        block = nb_common_divisor(block, block_of_index(pool, node->terms[i].expr));
    if (node->kind != NB_EXPR_DIVIDE || !nb_expr_is_number(pool, node->terms[1].expr) ||
        nb_expr_low(pool, node->terms[1].expr) < 1)
        return block;
    return nb_larger(block, block_of_quotient(pool, node->terms[0].expr,
                                              nb_expr_low(pool, node->terms[1].expr)));
}

/* Of scales or zero points. A uint8's zero points lose 128 after they were repeated. */
static int64_t block_of(nb_graph *graph, nb_value parameters) {
    nb_value repeated = with_number(graph, parameters, NB_SUB, 128);
    parameters = repeated ? repeated : parameters;
    if (!parameters || !(parameters->varying & 2))
        return 0;
    int64_t block = !nb_is_plain_reindex(parameters);
    for (int axis = 0; axis < NB_MAX_RANK; axis++)
        block = nb_common_divisor(
            block, block_of_index(&graph->pool, parameters->attributes.coordinates[axis]));
    return block;
}

/* ---- Making the node ---- */

static nb_value of_each_block(nb_graph *graph, nb_value parameters, int64_t block) {
    nb_expr_pool *pool = &graph->pool;
    nb_shape shape = parameters->shape;
    nb_expr at[NB_MAX_RANK] = {0};
    shape.d[1] = nb_expr_div_up(pool, shape.d[1], nb_expr_number(pool, block));
    nb_shape_variables(pool, &shape, at);
    at[1] = nb_expr_times(pool, at[1], block);
    return nb_reindex(graph, parameters, shape, at);
}

static nb_type stored_type(nb_value scales) {
    nb_value source = nb_underlying_constant(scales);
    for (; source && scales != source; scales = scales->inputs[0])
        if (scales->primitive == NB_REINDEX && scales->attributes.fill.integer)
            return NB_FLOAT32;
    return source ? source->type : NB_FLOAT32;
}

/* The first of these that holds them all: uint8 for codes, the scales' type, and float32. Gives no
 * type, but the `number`, if they are all one code. */
static nb_type zero_point_type(nb_graph *graph, nb_value zero_points, int bits, nb_type of_scales,
                               int64_t *number) {
    nb_value distinct = nb_shrink(graph, zero_points, UINT8_MAX);
    nb_blob *blob = NULL;
    if (distinct)
        nb_sticky_keep(&graph->error,
                       nb_compute_constant(graph, distinct, NB_FLOAT32,
                                           nb_layout_order(NB_LAYOUT_LINEAR, 2), &blob));
    if (!blob)
        return NB_TYPE_NONE;
    const float *all = blob->data, *end = all + blob->size / sizeof *all;
    bool are_codes = true, are_equal = true, fit = true;
    for (const float *at = all; at < end; at++) {
        are_codes &= *at >= 0 && *at < (float)(1 << bits) && *at == floorf(*at);
        are_equal &= *at == *all;
    }
    for (const float *at = all; !are_codes && fit && at < end; at++) {
        uint32_t stored;
        nb_scalar_store(of_scales, &stored, 0, (nb_scalar){.real = *at});
        fit = nb_scalar_load(of_scales, &stored, 0).real == *at;
    }
    *number = are_codes && are_equal ? (int64_t)*all : 0;
    nb_blob_release(blob);
    return are_codes ? (are_equal ? NB_TYPE_NONE : NB_UINT8) : fit ? of_scales : NB_FLOAT32;
}

static nb_value computed(nb_graph *graph, nb_value value, nb_type type) {
    return value ? nb_computed_constant(graph, value, type) : NULL;
}

/* NULL for a table that float16 cannot hold, since kernels round its entries before the scale. */
static nb_value make_decode(nb_graph *graph, nb_value matrix, const dequantization *d,
                            int64_t block) {
    nb_value table = computed(graph, d->table, NB_FLOAT32);
    if (table && !nb_weights_fit(table, NB_FLOAT16))
        return NULL;
    nb_value inputs[NB_CODE_EXTRA + 1] = {nb_pack_codes(graph, &d->codes)};
    nb_node draft = {
        .primitive = NB_DECODE,
        .type = matrix->type,
        .shape = matrix->shape,
        .attributes = {.port = d->codes.bits, .groups = block, .fill.integer = d->offset},
        .input_count = 2,
        .inputs = inputs};
    nb_type type = stored_type(d->scales);
    if (d->table)
        inputs[draft.input_count++] = table;
    if (d->zero_points) {
        nb_value codes =
            nb_with_number(graph, NB_ADD, of_each_block(graph, d->zero_points, block), d->offset);
        nb_type own =
            zero_point_type(graph, codes, d->codes.bits, type, &draft.attributes.fill.integer);
        if (own)
            inputs[draft.input_count++] = computed(graph, codes, own);
        type = own == NB_FLOAT32 ? own : type;
    }
    inputs[NB_CODE_SCALES] = computed(graph, of_each_block(graph, d->scales, block), type);
    return nb_graph_add(graph, &draft);
}

/* NULL if it is no such matrix. A row that is shorter than a block would gain nothing. Beside
 * quantized activations, an NB_DEQUANTIZE of 8 bits is left to "quantized-calls" and epilogues. */
static nb_value as_decode(nb_graph *graph, coder *c, nb_value matrix, bool is_beside_quantized) {
    dequantization d;
    if (!matrix || !find_dequantization(graph, matrix, &d) ||
        (is_beside_quantized && d.is_one_map && d.codes.bits == 8) ||
        d.codes.values->varying != nb_shape_long_axes(&matrix->shape))
        return NULL;
    int64_t depth = nb_expr_low(&graph->pool, matrix->shape.d[1]);
    int64_t block = nb_common_divisor(block_of(graph, d.scales), block_of(graph, d.zero_points));
    if (block == 0 || block >= depth)
        block = nb_divide_up(depth, NB_CODE_ALIGNMENT) * NB_CODE_ALIGNMENT;
    if (depth < NB_CODE_ALIGNMENT || block % NB_CODE_ALIGNMENT)
        return NULL;
    nb_value decode = nb_id_map_get(&c->decodes, matrix->id);
    if (!decode && (decode = make_decode(graph, matrix, &d, block)))
        nb_graph_allocated(graph, nb_id_map_set(&c->decodes, matrix->id, decode));
    return decode;
}

/* ---- The pass ---- */

static nb_value beneath_moves(nb_value value) {
    while (value->primitive == NB_REINDEX ||
           (nb_node_is_map(value, NB_CAST) && nb_type_is_float(value->inputs[0]->type)))
        value = value->inputs[0];
    return value;
}

static nb_value coded_weights(nb_graph *graph, coder *c, nb_value matmul,
                              bool is_beside_quantized) {
    nb_expr_pool *pool = &graph->pool;
    nb_value x = matmul->inputs[0], weights = matmul->inputs[1];
    int last = weights->shape.rank - 1;
    nb_shape shape = {2, {weights->shape.d[last], weights->shape.d[last - 1]}};
    if (x->constant || weights->varying & ((1U << (last - 1)) - 1) ||
        nb_shape_fixed_volume(pool, &shape) <= 0)
        return NULL;
    nb_expr at[NB_MAX_RANK] = {0}, back[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < 2; axis++) {
        at[last - axis] = nb_expr_variable(pool, axis, shape.d[axis]);
        back[axis] = nb_expr_variable(pool, last - axis, shape.d[axis]);
    }
    nb_value decode =
        as_decode(graph, c, nb_reindex(graph, weights, shape, at), is_beside_quantized);
    return nb_reindex(graph, decode, weights->shape, back);
}

nb_value nb_coded_weights(nb_graph *graph, nb_value matmul) {
    coder c = {0};
    nb_value weights = coded_weights(graph, &c, matmul, false);
    nb_id_map_release(&c.decodes);
    return weights;
}

/* A table's rows may lie along any of its axes. */
static nb_value coded_table(nb_graph *graph, coder *c, nb_value table) {
    nb_expr_pool *pool = &graph->pool;
    int64_t volume = nb_shape_fixed_volume(pool, &table->shape);
    int last = table->shape.rank - 1;
    for (int axis = last; volume > 0 && axis >= 0; axis--) {
        int swap[NB_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
        swap[axis] = last;
        swap[last] = axis;
        nb_expr depth = table->shape.d[axis];
        nb_shape shape = {2, {nb_expr_number(pool, volume / nb_expr_low(pool, depth)), depth}};
        nb_value turned = nb_transpose(graph, table, swap);
        nb_value decode =
            as_decode(graph, c, nb_reshape(graph, turned, shape), c->quantizes_activations);
        if (decode)
            return nb_transpose(graph, nb_reshape(graph, decode, turned->shape), swap);
    }
    return NULL;
}

static nb_value keep_codes(nb_graph *graph, nb_value node, void *state) {
    bool is_matmul = node->primitive == NB_MATMUL && !graph->is_to_be_calibrated;
    if ((!is_matmul && node->primitive != NB_GATHER) || nb_compute_type(node->type) != NB_FLOAT32)
        return node;
    nb_value inputs[1 + NB_MAX_RANK], *own = &inputs[is_matmul];
    memcpy((void *)inputs, (void *)node->inputs, (size_t)node->input_count * sizeof(nb_value));
    if (!(*own)->constant || beneath_moves(*own)->primitive != NB_MAP)
        return node;
    graph->origin = NULL; /* other readers may share what is made of the weights */
    bool is_beside_quantized = nb_dequantizes_from(beneath_moves(node->inputs[0]));
    *own = is_matmul ? coded_weights(graph, state, node, is_beside_quantized)
                     : coded_table(graph, state, *own);
    graph->origin = node->origin;
    return *own ? nb_with_inputs(graph, node, inputs) : node;
}

nb_status nb_keep_codes(nb_graph *graph) {
    coder c = {0};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        c.quantizes_activations |= nb_quantizes_to(node) && !node->constant;
    }
    nb_status status = nb_graph_rewrite(graph, keep_codes, &c);
    nb_id_map_release(&c.decodes);
    return status;
}
