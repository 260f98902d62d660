/* What makes a node well formed. Extents that are not numbers are the business of guards. */
#include "base/ceilings.h"
#include "ir/graph/check.h"
#include "ir/graph/codes.h"
#include "ir/graph/control.h"
#include "ir/graph/routines.h"
#include "ir/graph/small_types.h"
#include "netbuild/plugin.h"

const char *nb_node_name(const nb_node *node) {
    if (nb_node_is_control(node))
        return nb_control_name(node->primitive);
    switch (node->primitive) {
    case NB_INPUT: return "input";
    case NB_CONSTANT: return "constant";
    case NB_IOTA: return "iota";
    case NB_MAP: return nb_opcode_name((nb_opcode)node->attributes.code);
    case NB_REINDEX: return "reindex";
    case NB_GATHER: return "gather";
    case NB_CHECK: return "check";
    case NB_CONCAT: return "concat";
    case NB_REDUCE: return "reduce";
    case NB_MATMUL: return "matmul";
    case NB_CONV: return "conv";
    case NB_RESULT: return "result";
    case NB_PLUGIN: return "plugin";
    case NB_DECODE: return "decode";
    case NB_SEED: return "seed";
    case NB_COPY: return "copy";
    case NB_ATTENTION: return "attention";
    case NB_ROW: return "row";
    case NB_STATE: return "state";
    case NB_INSERT: return "insert";
    default:
        return nb_node_is_builtin_routine(node) ? nb_builtin_routine_name(node->primitive)
                                                : "node of an unknown kind";
    }
}

bool nb_routine_synchronizes(const nb_node *node) {
    switch (node->primitive) {
    case NB_MEASURE: return true;
    case NB_PLUGIN: return node->attributes.code != 0;
    default: return false;
    }
}

bool nb_routine_folds(const nb_node *node) {
    /* The cost of a ROI align does not show in its shapes, so no limit on constants would hold. */
    return nb_node_is_builtin_routine(node) && node->primitive != NB_MEASURE &&
           node->primitive != NB_ROI_ALIGN &&
           (node->primitive != NB_DFT || node->attributes.variant == NB_FFT);
}

static bool may_equal(const nb_expr_pool *pool, nb_expr a, nb_expr b) {
    return a == b || !nb_expr_is_number(pool, a) || !nb_expr_is_number(pool, b);
}

static bool extents_may_equal(const nb_expr_pool *pool, const nb_shape *a, const nb_shape *b,
                              uint32_t axes) {
    bool ok = a->rank == b->rank;
    for (int axis = 0; ok && axis < a->rank; axis++)
        ok = !(axes >> axis & 1) || may_equal(pool, a->d[axis], b->d[axis]);
    return ok;
}

static bool is_condition(const nb_expr_pool *pool, nb_expr e) {
    return nb_expr_low(pool, e) >= 0 && nb_expr_high(pool, e) <= 1;
}

static bool map_is_sound(const nb_node *node) {
    nb_opcode code = (nb_opcode)node->attributes.code;
    if (node->attributes.code != code || node->input_count == 0 ||
        node->input_count != nb_opcode_arity(code))
        return false;
    nb_type operands = node->inputs[node->input_count - 1]->type;
    bool ok = nb_opcode_accepts(code, operands) &&
              (code == NB_CAST || node->type == nb_opcode_result(code, operands));
    for (int i = 0; i < node->input_count; i++)
        ok = ok && nb_shape_identical(&node->inputs[i]->shape, &node->shape) &&
             node->inputs[i]->type == (i ? operands : nb_opcode_first_operand(code, operands));
    return ok;
}

static bool gather_is_sound(const nb_node *node) {
    bool ok = (uint64_t)node->attributes.axes >> node->inputs[0]->shape.rank == 0 &&
              node->input_count == 1 + __builtin_popcount((unsigned)node->attributes.axes);
    for (int i = 1; i < node->input_count; i++)
        ok = ok && node->inputs[i]->type == NB_INT64 &&
             nb_shape_identical(&node->inputs[i]->shape, &node->shape);
    return ok;
}

static bool concat_is_sound(const nb_expr_pool *pool, const nb_node *node) {
    int64_t axis = node->attributes.axis, total = 0;
    if (axis < 0 || axis >= node->shape.rank || node->input_count > NB_MAX_CONCAT)
        return false;
    bool fixed = nb_expr_is_number(pool, node->shape.d[axis]);
    for (int i = 0; i < node->input_count; i++) {
        const nb_node *part = node->inputs[i];
        if (part->type != node->type ||
            !extents_may_equal(pool, &part->shape, &node->shape, ~(1U << axis)))
            return false;
        fixed &= nb_expr_is_number(pool, part->shape.d[axis]);
        total = nb_expr_apply(NB_EXPR_SUM, total, nb_expr_low(pool, part->shape.d[axis]));
    }
    return !fixed || total == nb_expr_low(pool, node->shape.d[axis]);
}

static bool reduce_is_sound(const nb_expr_pool *pool, const nb_node *node) {
    nb_opcode code = (nb_opcode)node->attributes.code;
    uint32_t axes = (uint32_t)node->attributes.axes;
    return node->input_count == 1 && node->attributes.code == code && nb_opcode_reduces(code) &&
           nb_opcode_accepts(code, node->type) &&
           (uint64_t)node->attributes.axes >> node->shape.rank == 0 &&
           !(nb_shape_long_axes(&node->shape) & axes) &&
           extents_may_equal(pool, &node->inputs[0]->shape, &node->shape, ~axes);
}

static bool has_library_operands(const nb_node *node) {
    return node->input_count == nb_scales_input(node, 2) && node->type != NB_BOOL &&
           (node->input_count > 2 ||
            (node->inputs[0]->type == node->inputs[1]->type &&
             (node->type == node->inputs[0]->type ||
              (nb_type_is_float(node->type) && nb_type_is_float(node->inputs[0]->type))))) &&
           node->shape.rank >= 2 && node->inputs[0]->shape.rank == node->shape.rank &&
           node->inputs[1]->shape.rank == node->shape.rank;
}

static bool matmul_is_sound(const nb_expr_pool *pool, const nb_node *node) {
    if (!has_library_operands(node))
        return false;
    const nb_shape *a = &node->inputs[0]->shape, *b = &node->inputs[1]->shape;
    int columns = node->shape.rank - 1, rows = columns - 1;
    return extents_may_equal(pool, a, &node->shape, ~(1U << columns)) &&
           extents_may_equal(pool, b, &node->shape, ~(1U << rows)) &&
           (nb_node_has_codes(node) || may_equal(pool, a->d[columns], b->d[rows]));
}

static bool conv_is_sound(nb_expr_pool *pool, const nb_node *node) {
    int spatial = node->shape.rank - 2;
    int64_t groups = node->attributes.groups;
    if (!has_library_operands(node) || spatial < 1 || spatial > NB_MAX_SPATIAL || groups < 1)
        return false;
    const nb_shape *x = &node->inputs[0]->shape, *w = &node->inputs[1]->shape;
    bool ok = may_equal(pool, x->d[0], node->shape.d[0]) &&
              may_equal(pool, w->d[0], node->shape.d[1]) &&
              may_equal(pool, x->d[1], nb_expr_times(pool, w->d[1], groups)) &&
              may_equal(pool, nb_expr_mod(pool, w->d[0], nb_expr_number(pool, groups)), NB_ZERO);
    for (int axis = 0; axis < spatial; axis++)
        ok = ok && node->attributes.stride[axis] >= 1 &&
             node->attributes.stride[axis] <= INT32_MAX && node->attributes.dilation[axis] >= 1 &&
             node->attributes.dilation[axis] <= INT32_MAX &&
             !nb_expr_variables(pool, node->attributes.padding[axis]);
    return ok;
}

static bool attention_is_sound(const nb_expr_pool *pool, const nb_node *node) {
    const nb_attributes *own = &node->attributes;
    int64_t plain = node->input_count - own->has_bounds - own->has_sinks;
    bool ok = (plain == 3 || plain == 4) && node->shape.rank == 4;
    for (int i = 0; ok && i < node->input_count; i++) {
        nb_type type = i < 3 ? node->type : own->has_bounds && i == plain ? NB_INT32 : NB_FLOAT32;
        ok = node->inputs[i]->type == type && node->inputs[i]->shape.rank == 4;
    }
    return ok && nb_compute_type(node->type) == NB_FLOAT32 &&
           extents_may_equal(pool, &node->inputs[0]->shape, &node->inputs[1]->shape,
                             1U | 1U << 3) &&
           extents_may_equal(pool, &node->inputs[1]->shape, &node->inputs[2]->shape, ~(1U << 3));
}

static bool input_is_sound(nb_expr_pool *pool, const nb_node *node, const nb_port *port) {
    nb_shape packed = nb_packed_shape(pool, port->type, port->shape);
    return nb_shape_identical(&node->shape, &port->shape) ||
           (nb_type_is_packed(port->type) &&
            extents_may_equal(pool, &node->shape, &packed, UINT32_MAX));
}

static bool is_sound(const nb_graph *graph, const nb_node *node) {
    nb_expr_pool *pool = (nb_expr_pool *)&graph->pool;
    bool keeps_type = node->input_count > 0 && node->inputs[0]->type == node->type;
    int64_t volume = nb_shape_fixed_volume(pool, &node->shape);
    size_t size = nb_type_size(node->type);
    switch (node->primitive) {
    case NB_INPUT:
        return node->input_count == 0 && (uint64_t)node->attributes.port < graph->inputs.count &&
               input_is_sound(pool, node, &graph->inputs.items[node->attributes.port]);
    case NB_CONSTANT:
        return node->input_count == 0 && node->contents && volume >= 0 &&
               nb_node_size(node) % size == 0 && nb_node_size(node) / size == (size_t)volume &&
               (uintptr_t)nb_node_carry(node)->data % size == 0;
    case NB_IOTA: return node->input_count == 0 && !nb_type_is_float(node->type);
    case NB_MAP: return map_is_sound(node);
    case NB_REINDEX:
        return node->input_count == 1 && keeps_type && is_condition(pool, node->attributes.mask);
    case NB_GATHER: return keeps_type && gather_is_sound(node);
    case NB_CHECK: return nb_check_is_sound(pool, node);
    case NB_CONCAT: return keeps_type && concat_is_sound(pool, node);
    case NB_REDUCE: return keeps_type && reduce_is_sound(pool, node);
    case NB_MATMUL: return matmul_is_sound(pool, node);
    case NB_CONV: return conv_is_sound(pool, node);
    case NB_RESULT:
        return node->input_count == 1 && nb_node_is_routine(node->inputs[0]) &&
               node->attributes.port >= 1 && node->attributes.port <= INT16_MAX;
    case NB_PLUGIN: return node->contents && node->input_count <= NB_MAX_PLUGIN_TENSORS;
    case NB_DECODE: return nb_decode_is_sound(pool, node);
    case NB_SEED:
        return node->input_count == 0 && node->type == NB_UINT64 && node->shape.rank == 1 &&
               volume == NB_SEED_WORDS;
    case NB_COPY: return node->input_count == 1 && keeps_type;
    case NB_ATTENTION: return attention_is_sound(pool, node);
    case NB_STATE: return node->input_count == 0 && volume >= 0;
    case NB_INSERT:
        return node->input_count == 2 && keeps_type && nb_node_holds_state(node->inputs[0]) &&
               node->inputs[1]->type == node->type &&
               node->inputs[1]->shape.rank == node->shape.rank;
    case NB_ROW:
        return node->input_count == 2 && keeps_type && node->inputs[0]->shape.rank == 2 &&
               node->inputs[1]->primitive == NB_SCOPE;
    default:
        return nb_node_is_control(node)
                   ? nb_control_is_sound(graph, node)
                   : nb_node_is_builtin_routine(node) && nb_builtin_routine_is_sound(graph, node);
    }
}

nb_status nb_node_verify(const nb_graph *graph, const nb_node *draft) {
    const nb_expr_pool *pool = &graph->pool;
    if (draft->shape.rank < 0 || draft->shape.rank > NB_MAX_RANK)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a tensor of rank %d is needed, and the limit is %d",
                       draft->shape.rank, NB_MAX_RANK);
    if (nb_misused_compact_type(draft))
        return NB_INVALID("%s is for storage only, and %s does not take it; cast it first",
                          nb_type_name(nb_misused_compact_type(draft)), nb_node_name(draft));
    bool ok =
        nb_type_size(draft->type) != 0 &&
        (!draft->contents || draft->primitive == NB_CONSTANT || draft->primitive == NB_PLUGIN);
    double least = 1; /* of its elements, where an extent of 0 counts as 1 */
    for (int axis = 0; axis < draft->shape.rank; axis++) {
        ok = ok && !nb_expr_variables(pool, draft->shape.d[axis]) &&
             nb_expr_high(pool, draft->shape.d[axis]) >= 0;
        least *= (double)nb_larger(nb_expr_low(pool, draft->shape.d[axis]), 1);
    }
    if (least > 0x1p59)
        return NB_INVALID("the shape %s is too large", nb_shape_label(pool, &draft->shape).text);
    nb_attributes attributes = draft->attributes;
    for (int i = 0; i < NB_ATTRIBUTE_EXPRS; i++) {
        const nb_expr_node *e = nb_expr_at(pool, nb_attribute_exprs(&attributes)[i]);
        if (e->size > NB_MAX_INDEX_SIZE)
            return NB_FAIL(NB_ERROR_UNSUPPORTED,
                           "an index takes more than the limit of %d operations",
                           NB_MAX_INDEX_SIZE);
        ok = ok && e->variables >> draft->shape.rank == 0;
    }
    if (ok && is_sound(graph, draft))
        return nb_check_scopes(graph, draft);
    nb_label inputs = {""};
    for (int i = 0; i < draft->input_count; i++)
        nb_label_append(&inputs, "%s %s%s", i ? "," : " of", nb_type_name(draft->inputs[i]->type),
                        nb_shape_label(pool, &draft->inputs[i]->shape).text);
    return NB_INVALID("a %s%s cannot give %s%s", nb_node_name(draft), inputs.text,
                      nb_type_name(draft->type), nb_shape_label(pool, &draft->shape).text);
}
