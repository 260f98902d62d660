/* Computes in float32 the norms that a float16 or bfloat16 network spells out.
 *
 * A kernel's arithmetic is float32 anyway, but a 16-bit value is rounded if it is stored between
 * two kernels, and so is the result of each layer that sums. A norm cannot bear that: its squares
 * pass 65504 or vanish. So each of its parts gets a float32 twin, which reads the twins of the
 * parts before it. Whatever else reads a part still gets it in the declared type. */
#include "compiler/passes.h"

typedef enum {
    UNRELATED,
    HALF,      /* a 16-bit value, or one that follows from such by float32 arithmetic */
    TERM,      /* a product on its way to a sum */
    STATISTIC, /* a sum of 16-bit values, or what follows from such sums alone */
    APPLIED    /* a statistic applied to a tensor, which may since have been scaled or shifted */
} part;

typedef struct {
    part part;
    bool is_summed;    /* a sum reads it, if only through moves and casts */
    bool escapes;      /* it reaches something other than through a sum */
    bool has_products; /* it is a term, or a statistic of terms */
    bool is_rounded;   /* something needs it in its declared type */
    nb_value image;    /* what replaces it, in that type */
    nb_value twin;
} facts;

typedef struct {
    bool of_constants; /* which of the two kinds of node are in hand */
    facts *facts;
    size_t visited; /* the id that the node in hand had before the rewriting */
} widener;

static bool is_sum(nb_value node) {
    return node->primitive == NB_REDUCE && node->attributes.code == NB_ADD;
}

static bool is_square(nb_value node) {
    return nb_node_is_map(node, NB_POW) ||
           (nb_node_is_map(node, NB_MUL) && node->inputs[0] == node->inputs[1]);
}

static bool only_passes(nb_value node) {
    return node->primitive == NB_REINDEX || node->primitive == NB_CONCAT ||
           nb_node_is_map(node, NB_CAST);
}

/* Rounding to whole numbers is left out: there the declared type's last digit decides. */
static bool can_be_part(nb_value node) {
    int64_t code = node->attributes.code;
    bool is_arithmetic =
        node->primitive == NB_MAP && code != NB_FLOOR && code != NB_CEIL && code != NB_ROUND;
    return nb_compute_type(node->type) == NB_FLOAT32 &&
           (is_arithmetic || only_passes(node) || node->primitive == NB_REDUCE);
}

/* ---- Finding the parts ---- */

static void find_sums(const nb_graph *graph, facts *all) {
    for (size_t i = 0; i < graph->outputs.count; i++)
        all[graph->outputs.items[i].value->id].escapes = true;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        nb_value node = graph->nodes.items[i];
        for (int k = 0; k < node->input_count; k++) {
            facts *input = &all[node->inputs[k]->id];
            input->is_summed |= is_sum(node) || (only_passes(node) && all[i].is_summed);
            input->escapes |= !is_sum(node) && (!can_be_part(node) || all[i].escapes);
        }
    }
}

static bool follows_call(nb_value value, int depth) {
    bool may_be_epilogue = value->primitive == NB_REINDEX || nb_node_is_map(value, NB_ADD);
    for (int i = 0; may_be_epilogue && depth > 0 && i < value->input_count; i++)
        if (follows_call(value->inputs[i], depth - 1))
            return true;
    return nb_node_is_library(value);
}

/* Whether it adds a whole tensor, such as a pooled one, to a library call's result. */
static bool adds_residual(nb_value node) {
    return nb_node_is_map(node, NB_ADD) && node->inputs[0]->varying == node->inputs[1]->varying &&
           follows_call(node, 3);
}

static part part_of(const facts *all, nb_value node) {
    bool reads[APPLIED + 1] = {false}, reads_tensor = false;
    for (int i = 0; i < node->input_count; i++) {
        nb_value input = node->inputs[i];
        part own = all[input->id].part;
        reads[own] = true;
        reads_tensor |= own <= HALF && input->varying && nb_type_is_float(input->type) &&
                        input->constant == node->constant;
    }
    bool is_half = nb_type_is_half(node->type);
    if (!can_be_part(node) ||
        !(is_half || reads[HALF] || reads[TERM] || reads[STATISTIC] || reads[APPLIED]))
        return is_half ? HALF : UNRELATED;
    if (node->primitive == NB_REDUCE)
        return is_sum(node) || reads[STATISTIC] ? STATISTIC : HALF;
    const facts *own = &all[node->id];
    bool is_product =
        is_square(node) || nb_node_is_map(node, NB_MUL) || nb_node_is_map(node, NB_DIV);
    if (reads[STATISTIC] && !reads_tensor && !reads[TERM] && !reads[APPLIED])
        return STATISTIC;
    if ((!own->escapes && (is_product || reads[TERM])) ||
        (own->is_summed && (is_square(node) || (only_passes(node) && reads[TERM]))))
        return TERM;
    if (reads[STATISTIC])
        return adds_residual(node) ? HALF : APPLIED;
    bool ends_norm = nb_node_is_map(node, NB_CAST) && is_half;
    return reads[APPLIED] && !reads_tensor && !ends_norm ? APPLIED : HALF;
}

static void find_parts(const nb_graph *graph, const widener *w) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        facts *own = &w->facts[i];
        own->part = node->constant == w->of_constants ? part_of(w->facts, node) : UNRELATED;
        own->has_products = own->part == TERM;
        for (int k = 0; own->part == STATISTIC && k < node->input_count; k++)
            own->has_products |= w->facts[node->inputs[k]->id].has_products;
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        w->facts[graph->outputs.items[i].value->id].is_rounded = true;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        nb_value node = graph->nodes.items[i];
        bool rounds = w->facts[i].part <= HALF || (only_passes(node) && w->facts[i].is_rounded);
        for (int k = 0; k < node->input_count; k++)
            w->facts[node->inputs[k]->id].is_rounded |= rounds;
    }
}

/* ---- Making their twins ---- */

/* A part that is stored in 16 bits anyway is read from there, unless it may not fit them. */
static nb_value wide_operand(nb_graph *graph, const facts *own) {
    nb_value declared = own->image;
    if (own->twin && (own->has_products || !own->is_rounded))
        return own->twin;
    if (!nb_type_is_half(declared->type))
        return declared;
    if (!declared->constant || !nb_is_plain_reindex(declared))
        return nb_cast(graph, declared, NB_FLOAT32);
    return nb_reindex(graph, nb_cast(graph, declared->inputs[0], NB_FLOAT32), declared->shape,
                      declared->attributes.coordinates);
}

static nb_value widen(nb_graph *graph, nb_value node, void *state) {
    widener *w = state;
    facts *own = &w->facts[w->visited];
    nb_value original = graph->nodes.items[w->visited++], inputs[NB_MAX_CONCAT];
    own->image = node;
    if (own->part <= HALF)
        return node;
    for (int i = 0; i < original->input_count; i++)
        inputs[i] = wide_operand(graph, &w->facts[original->inputs[i]->id]);
    nb_node draft = *original;
    draft.type = NB_FLOAT32;
    own->twin = nb_with_inputs(graph, &draft, inputs);
    if (!only_passes(original))
        own->image = nb_cast(graph, own->twin, node->type);
    return own->image;
}

/* ---- Sums of squares that are spelled as matmuls ---- */

static nb_value as_sum_of_squares(nb_graph *graph, nb_value node, void *state) {
    (void)state;
    int last = node->shape.rank - 1;
    if (node->primitive != NB_MATMUL || node->shape.d[last] != NB_ONE ||
        !(nb_type_is_half(node->type) ||
          (node->type == NB_FLOAT32 && nb_narrow_type(graph, node) == NB_FLOAT16)))
        return node;
    int swap[NB_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    swap[last] = last - 1;
    swap[last - 1] = last;
    nb_value a = node->inputs[0], b = nb_transpose(graph, node->inputs[1], swap);
    if (a != b && !is_square(a->primitive == NB_REINDEX ? a->inputs[0] : a))
        return node;
    nb_value sums = nb_reduce(graph, NB_ADD, nb_mul(graph, a, b), 1U << last);
    return sums && nb_shape_identical(&sums->shape, &node->shape) ? sums : node;
}

/* ---- The passes ---- */

static nb_status widen_norms(nb_graph *graph, bool of_constants) {
    if (!nb_graph_has_halves(graph))
        return NB_OK;
    widener w = {of_constants, NB_NEW(facts, graph->nodes.count), 0};
    if (!w.facts)
        return NB_ERROR_OUT_OF_MEMORY;
    find_sums(graph, w.facts);
    find_parts(graph, &w);
    nb_status status = nb_graph_rewrite(graph, widen, &w);
    nb_free(w.facts);
    return status;
}

nb_status nb_widen_constant_norms(nb_graph *graph) {
    return widen_norms(graph, true);
}

nb_status nb_widen_norms(nb_graph *graph) {
    NB_TRY(nb_graph_rewrite(graph, as_sum_of_squares, NULL));
    return widen_norms(graph, false);
}
