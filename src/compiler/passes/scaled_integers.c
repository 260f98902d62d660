/* A dynamically quantized model multiplies 8-bit values as int32, and then scales the sums. That is
 * a product of two dequantized tensors, and in this form its weights stay 8 bits wide. */
#include "compiler/passes/codes.h"
#include "ir/graph/quantize.h"

typedef struct {
    nb_value codes, zero_points; /* the second may be NULL */
} factor;

/* An operand of the map that `value` is, or only moves the elements of; else NULL. */
static nb_value operand_of(nb_graph *graph, nb_value value, nb_opcode code, int index) {
    nb_value inputs[2];
    return nb_as_map(graph, value, code, inputs) ? inputs[index] : NULL;
}

static bool is_byte(nb_value value) {
    return value && (value->type == NB_INT8 || value->type == NB_UINT8);
}

static bool as_factor(nb_graph *graph, nb_value value, factor *found) {
    nb_value minuend = operand_of(graph, value, NB_SUB, 0);
    *found = (factor){operand_of(graph, minuend ? minuend : value, NB_CAST, 0), NULL};
    if (!minuend || !is_byte(found->codes))
        return is_byte(found->codes);
    nb_value wide = operand_of(graph, value, NB_SUB, 1), own = operand_of(graph, wide, NB_CAST, 0);
    double number, least = found->codes->type == NB_INT8 ? INT8_MIN : 0;
    bool fits = own ? own->type == found->codes->type
                    : nb_uniform(graph, wide, &number) && number >= least && number < least + 256;
    if (fits)
        found->zero_points =
            nb_cast(graph, nb_shrink(graph, own ? own : wide, UINT8_MAX), NB_FLOAT32);
    return fits;
}

static nb_value dequantized(nb_graph *graph, factor own, nb_value scales) {
    return nb_dequantize(graph, own.codes, nb_shrink(graph, scales, UINT8_MAX), own.zero_points,
                         own.codes->type);
}

static bool is_sums(nb_value value) {
    return nb_node_is_map(value, NB_CAST) && value->inputs[0]->primitive == NB_MATMUL &&
           value->inputs[0]->type == NB_INT32;
}

/* The sums in sums * (a * b) or (sums * a) * b, and those two scales; else NULL. */
static nb_value find_sums(nb_graph *graph, nb_value node, nb_value *scales) {
    for (int i = 0; i < 2; i++) {
        nb_value own = node->inputs[i], other = node->inputs[1 - i];
        if (is_sums(own)) {
            scales[0] = operand_of(graph, other, NB_MUL, 0);
            scales[1] = operand_of(graph, other, NB_MUL, 1);
            return scales[0] && scales[1] ? own->inputs[0] : NULL;
        }
        for (int k = 0; nb_node_is_map(own, NB_MUL) && own->uses == 1 && k < 2; k++)
            if (is_sums(own->inputs[k])) {
                scales[0] = own->inputs[1 - k];
                scales[1] = other;
                return own->inputs[k]->inputs[0];
            }
    }
    return NULL;
}

static nb_value match(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    nb_value scales[2];
    nb_value sums = nb_node_is_map(node, NB_MUL) && node->type == NB_FLOAT32
                        ? find_sums(graph, node, scales)
                        : NULL;
    if (!sums || sums->constant || !sums->inputs[1]->constant ||
        nb_shape_volume(&graph->pool, &node->shape) == NB_ZERO) /* its scales would not shrink */
        return node;
    uint32_t columns = 1U << (node->shape.rank - 1);
    factor x, w;
    for (int i = 0; i < 2; i++) {
        nb_value of_x = scales[i], of_w = scales[1 - i];
        if (!of_w->constant || of_w->varying & ~columns || of_x->varying & columns ||
            !as_factor(graph, sums->inputs[0], &x) || !as_factor(graph, sums->inputs[1], &w))
            continue;
        nb_graph_absorb(graph, sums);
        nb_value a = dequantized(graph, x, of_x);
        return nb_matmul(graph, a, dequantized(graph, w, of_w));
    }
    return node;
}

nb_status nb_match_scaled_integers(nb_graph *graph) {
    return nb_graph_rewrite(graph, match, NULL);
}
