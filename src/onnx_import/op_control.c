/* If and Scan. */
#include "onnx_import/ragged.h"

/* ---- If ---- */

typedef struct {
    nb_onnx_value *values;
    nb_tensor **tensors; /* those of the values, with the items of sequences in their place */
    int32_t count;
    /* For each output. If it has elements, the value is a list of those and its shapes. */
    nb_onnx_ragged *packed;
} branch;

static bool import_branch(nb_onnx_node *node, const char *name, nb_onnx_value *values) {
    const Nbonnx__Graph *graph = nb_onnx_graph(node, name);
    return graph && values &&
           nb_onnx_check(node, nb_onnx_import_subgraph(node, graph, NULL, 0, values,
                                                       (size_t)node->output_count));
}

static size_t tensor_count(const nb_onnx_value *value) {
    return value->is_sequence ? value->length : value->tensor != NULL;
}

static void pack(nb_onnx_node *node, nb_onnx_value *list, const nb_onnx_value *like,
                 nb_onnx_ragged *packed) {
    *packed = nb_onnx_is_empty(list) ? nb_onnx_pack_none(node, like) : nb_onnx_pack(node, list);
    nb_tensor **both = nb_onnx_scratch(node, 2, sizeof(nb_tensor *));
    if (!both)
        return;
    both[0] = packed->elements;
    both[1] = packed->shapes;
    *list = (nb_onnx_value){.is_sequence = true, .length = 2, .items = both, .head = list->head};
}

/* `likes` is NULL, or from find_likes. */
static branch import_flat(nb_onnx_node *node, const char *name, const nb_onnx_value *likes) {
    branch b = {.values = nb_onnx_scratch(node, (size_t)node->output_count, sizeof *b.values),
                .packed = nb_onnx_scratch(node, (size_t)node->output_count, sizeof *b.packed)};
    size_t total = 0;
    for (int i = b.packed && import_branch(node, name, b.values) ? node->output_count : 0;
         i-- > 0;) {
        if (likes && likes[i].is_sequence)
            pack(node, &b.values[i], &likes[i], &b.packed[i]);
        total += tensor_count(&b.values[i]);
    }
    b.tensors = nb_onnx_scratch(node, total, sizeof(nb_tensor *));
    for (int i = 0; nb_onnx_ok(node) && i < node->output_count; i++)
        for (size_t k = 0; k < tensor_count(&b.values[i]); k++)
            b.tensors[b.count++] = b.values[i].tensor ? b.values[i].tensor : b.values[i].items[k];
    return b;
}

static void check_presence(nb_onnx_node *node, const branch *yes, const branch *no) {
    for (int i = 0; nb_onnx_ok(node) && i < node->output_count; i++)
        if (yes->values[i].is_sequence != no->values[i].is_sequence ||
            tensor_count(&yes->values[i]) != tensor_count(&no->values[i]))
            nb_onnx_check(node,
                          NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_NEEDS_FROZEN_INPUT,
                                       "the presence of its output %d depends on the condition, "
                                       "which is not a constant; freeze the input that decides it",
                                       i));
}

/* Puts axes of extent 1 in front of each tensor, up to its entry of `ranks`, if there are any. */
static branch raised(nb_onnx_node *node, branch b, const int *ranks) {
    for (int i = 0; ranks && nb_onnx_ok(node) && i < b.count; i++)
        b.tensors[i] = nb_network_add_unsqueeze(
            node->network, b.tensors[i],
            nb_onnx_axes_between(0, ranks[i] - nb_onnx_rank(b.tensors[i])));
    return b;
}

/* Ends a conditional whose results will not be used, with zeros of the first branch's ranks. They
 * have the last extents of the second's, since a condition that is data may demand equal shapes. */
static void abandon(nb_onnx_node *node, const branch *yes, const branch *no) {
    nb_tensor **fillers = nb_onnx_scratch(node, 2 * (size_t)no->count, sizeof(nb_tensor *));
    for (int i = 0; nb_onnx_ok(node) && i < no->count; i++) {
        int wanted = nb_onnx_rank(yes->tensors[i]), own = nb_onnx_rank(no->tensors[i]);
        nb_tensor *zero =
            nb_network_add_unsqueeze(node->network, nb_onnx_number(node, yes->tensors[i], 0),
                                     nb_onnx_axes_between(0, wanted));
        fillers[i] = nb_network_add_expand(
            node->network, zero,
            nb_onnx_extents(node, no->tensors[i], own > wanted ? own - wanted : 0, own));
    }
    if (nb_onnx_ok(node))
        nb_network_end_if(node->network, fillers, no->count, fillers + no->count);
}

/* Closes the first branch, and imports the second, only to see what sequences they give. Where only
 * a run can tell the length of one, its entry is one of the two that is not empty. */
static const nb_onnx_value *find_likes(nb_onnx_node *node, const branch *yes) {
    nb_tensor *nothing = nb_network_add_scalar(node->network, NB_BOOL, 0);
    nb_network_begin_else(node->network, &nothing, 1);
    branch no = import_flat(node, "else_branch", NULL);
    nb_network_end_if(node->network, &nothing, 1, &(nb_tensor *){NULL});
    nb_onnx_value *likes = nb_onnx_scratch(node, (size_t)node->output_count, sizeof *likes);
    for (int i = 0; nb_onnx_ok(node) && i < node->output_count; i++) {
        const nb_onnx_value *a = &yes->values[i], *b = &no.values[i];
        if (a->head != b->head)
            NB_ONNX_UNSUPPORTED(
                node, "only one branch gives the sequence that a loop carries as output %d", i);
        if (a->is_sequence && b->is_sequence && (a->tail || b->tail || a->length != b->length))
            likes[i] = nb_onnx_is_empty(a) ? *b : *a;
    }
    return likes;
}

static bool gives_sequences(nb_onnx_node *node, const branch *b) {
    bool any = false;
    for (int i = 0; nb_onnx_ok(node) && i < node->output_count; i++)
        any |= b->values[i].is_sequence;
    return any;
}

static nb_onnx_value unpack(nb_onnx_node *node, const nb_onnx_ragged *yes, const nb_onnx_ragged *no,
                            nb_tensor *const *results) {
    bool has_first = nb_tensor_shape(yes->shapes).d[0] != 0;
    nb_onnx_ragged all = has_first ? *yes : *no;
    if (has_first && nb_tensor_shape(no->shapes).d[0] != 0)
        nb_onnx_share_extents(node, &all, no);
    all.elements = results[0];
    all.shapes = results[1];
    return nb_onnx_unpack(node, all);
}

/* Returns false, with no outputs set, if the branches give different ranks. */
static bool import_both(nb_onnx_node *node, const int *ranks, branch *yes, branch *no) {
    bool agree = true;
    const nb_onnx_value *likes = NULL;
    node->scope->import->open_branches++;
    nb_network_begin_if(node->network, node->in[0]);
    *yes = import_flat(node, "then_branch", NULL);
    if (gives_sequences(node, yes)) {
        likes = find_likes(node, yes);
        nb_network_begin_if(node->network, node->in[0]);
        *yes = import_flat(node, "then_branch", likes);
    }
    *yes = raised(node, *yes, ranks);
    nb_network_begin_else(node->network, yes->tensors, yes->count);
    *no = raised(node, import_flat(node, "else_branch", likes), ranks);
    node->scope->import->open_branches--;
    check_presence(node, yes, no);
    for (int i = 0; nb_onnx_ok(node) && i < no->count; i++)
        agree &= nb_onnx_rank(yes->tensors[i]) == nb_onnx_rank(no->tensors[i]);
    if (!agree) {
        abandon(node, yes, no);
        return false;
    }
    nb_tensor **results = nb_onnx_scratch(node, (size_t)no->count, sizeof(nb_tensor *));
    nb_network_end_if(node->network, no->tensors, no->count, results);
    for (int i = 0; nb_onnx_ok(node) && i < node->output_count; i++) {
        node->out[i] = no->values[i];
        node->out[i].tensor = no->values[i].tensor ? *results : NULL;
        node->out[i].items = no->values[i].is_sequence ? results : NULL;
        if (no->packed[i].elements)
            node->out[i] = unpack(node, &yes->packed[i], &no->packed[i], results);
        node->out[i].head = no->values[i].head;
        results += tensor_count(&no->values[i]);
    }
    return true;
}

/* Gives each output the higher of its ranks, if nothing depends on the ranks that differ. */
static bool import_with_higher_ranks(nb_onnx_node *node, const branch *yes, const branch *no) {
    int *ranks = nb_onnx_scratch(node, (size_t)yes->count, sizeof *ranks);
    for (int i = 0, k = 0; ranks && i < node->output_count; i++)
        for (size_t left = tensor_count(&yes->values[i]); left > 0; left--, k++) {
            int first = nb_onnx_rank(yes->tensors[k]), second = nb_onnx_rank(no->tensors[k]);
            ranks[k] = first > second ? first : second;
            if (first != second &&
                (yes->values[i].is_sequence || !nb_onnx_rank_may_vary(node, i, ranks[k], true)))
                return false;
        }
    if (!ranks || !import_both(node, ranks, &(branch){0}, &(branch){0}))
        return false;
    for (int i = 0; nb_onnx_ok(node) && i < node->output_count; i++) {
        int excess = nb_onnx_rank(yes->values[i].tensor) - nb_onnx_rank(no->values[i].tensor);
        if (yes->values[i].tensor && excess)
            node->out[i].has_all_axes =
                excess > 0 ? node->in[0] : NB_ONNX_UNARY(node, NOT, node->in[0]);
    }
    return true;
}

/* The ranges may leave one branch. Where they do not, an If that is itself in a branch may yet meet
 * only some of their shapes, and the lower rank is taken: PyTorch writes `squeeze` as such an If.
 */
static void import_different_ranks(nb_onnx_node *node, const branch *yes, const branch *no) {
    const nb_onnx_import *import = node->scope->import;
    nb_onnx_verdict verdict = nb_onnx_judge(node, node->in[0]);
    bool is_settled = verdict == NB_ONNX_ALWAYS || verdict == NB_ONNX_NEVER;
    if (!nb_onnx_ok(node) || (!is_settled && import_with_higher_ranks(node, yes, no)))
        return;
    int k = 0;
    while (nb_onnx_rank(yes->tensors[k]) == nb_onnx_rank(no->tensors[k]))
        k++;
    int first = nb_onnx_rank(yes->tensors[k]), second = nb_onnx_rank(no->tensors[k]);
    if (is_settled || (verdict == NB_ONNX_BY_SHAPES && import->open_branches)) {
        bool taken = is_settled ? verdict == NB_ONNX_ALWAYS : first < second;
        nb_onnx_demand(node, node->in[0], taken,
                       "these shapes take a branch that gives another rank; the condition's value "
                       "and the one that the engine needs are");
        import_branch(node, taken ? "then_branch" : "else_branch", node->out);
    } else if (verdict == NB_ONNX_BY_SHAPES) {
        bool has_ranges = nb_onnx_has_all_ranges(import);
        nb_onnx_check(
            node, NB_FAIL_WITH(NB_ERROR_UNSUPPORTED,
                               has_ranges ? NB_DETAIL_NONE : NB_DETAIL_NEEDS_FROZEN_INPUT,
                               "an output has rank %d in one branch and %d in the other, and the "
                               "inputs' shapes may take either; %s",
                               first, second,
                               has_ranges ? "narrow their ranges to those of one branch"
                                          : "give the import their shapes or their ranges"));
    } else {
        nb_onnx_check(node, NB_FAIL_WITH(NB_ERROR_UNSUPPORTED, NB_DETAIL_NEEDS_FROZEN_INPUT,
                                         "an output has rank %d in one branch and %d in the other, "
                                         "and data decides which; freeze the input that does",
                                         first, second));
    }
}

static nb_tensor *conditional(nb_onnx_node *node) {
    if (!node->in[0])
        return NB_ONNX_INVALID(node, "its condition is not a tensor");
    branch yes = {0}, no = {0};
    if (nb_tensor_is_constant(node->in[0])) {
        bool taken = nb_onnx_constant_number(node, node->in[0], "the condition") != 0;
        import_branch(node, taken ? "then_branch" : "else_branch", node->out);
    } else if (!import_both(node, NULL, &yes, &no)) {
        import_different_ranks(node, &yes, &no);
    }
    return NULL;
}

/* ---- Scan ---- */

typedef struct {
    nb_onnx_node *node;
    const Nbonnx__Graph *body;
    int state_count, input_count; /* the inputs are the states, then those that are scanned */
    nb_tensor *steps;             /* how many slices count, if that is not all of them */
} scan;

/* Entry `index` of a list that has `count` entries or, for zeros, none. */
static int64_t entry(nb_onnx_node *node, const char *name, int index, int count) {
    size_t length;
    const int64_t *list = nb_onnx_ints(node, name, &length);
    if (length && length != (size_t)count)
        NB_ONNX_INVALID(node, "its %s has %zu entries, but needs %d", name, length, count);
    return length == (size_t)count ? list[index] : 0;
}

/* Makes the import or the run fail unless x has `length` slices along `axis`. */
static nb_tensor *with_length(nb_onnx_node *node, nb_tensor *x, int axis, nb_tensor *length) {
    return nb_onnx_reshape(node, x,
                           NB_ONNX_JOIN(node, nb_onnx_extents(node, x, 0, axis), length,
                                        nb_onnx_extents(node, x, axis + 1, nb_onnx_rank(x))));
}

static int scanned_axis(const scan *s, nb_tensor *const *inputs, int index) {
    int64_t axis =
        entry(s->node, "scan_input_axes", index - s->state_count, s->input_count - s->state_count);
    return nb_onnx_wrap_axis(s->node, axis, nb_onnx_rank(inputs[index]));
}

static nb_tensor *slice_of(const scan *s, nb_tensor *const *inputs, int index, nb_tensor *length,
                           nb_tensor *iteration) {
    nb_onnx_node *node = s->node;
    int axis = scanned_axis(s, inputs, index);
    bool reverse = entry(node, node->opset < 9 ? "directions" : "scan_input_directions",
                         index - s->state_count, s->input_count - s->state_count);
    nb_tensor *x = nb_onnx_ok(node) ? with_length(node, inputs[index], axis, length) : NULL;
    if (!s->steps || !reverse)
        return nb_network_add_iterator(node->network, x, axis, reverse);
    nb_tensor *position = NB_ONNX_APPLY(node, SUB, NB_ONNX_WITH(node, SUB, s->steps, 1), iteration);
    return nb_network_add_gather(node->network, x, position, axis);
}

static void add_scan(const scan *s, nb_tensor *const *inputs, nb_tensor **results) {
    nb_onnx_node *node = s->node;
    int count = node->output_count, stacks = count - s->state_count;
    nb_onnx_value *given = nb_onnx_scratch(node, (size_t)s->input_count, sizeof *given);
    nb_onnx_value *made = nb_onnx_scratch(node, (size_t)count, sizeof *made);
    nb_loop_output *outputs = nb_onnx_scratch(node, (size_t)count, sizeof *outputs);
    int axis = scanned_axis(s, inputs, s->state_count);
    if (!nb_onnx_ok(node))
        return;
    nb_tensor *length = nb_onnx_extent(node, inputs[s->state_count], axis);
    nb_tensor *steps = s->steps ? nb_onnx_lengths(node, s->steps, length) : NULL;
    nb_tensor *iteration = nb_network_begin_loop(
        node->network, &(nb_loop_options){.trip_count = steps, .length = length});
    for (int i = 0; i < s->input_count; i++)
        given[i].tensor = i < s->state_count ? nb_network_add_carried(node->network, inputs[i])
                                             : slice_of(s, inputs, i, length, iteration);
    if (nb_onnx_ok(node))
        nb_onnx_check(node, nb_onnx_import_subgraph(node, s->body, given, (size_t)s->input_count,
                                                    made, (size_t)count));
    for (int i = 0; i < count; i++) {
        int stack = i - s->state_count;
        outputs[i] =
            (nb_loop_output){made[i].tensor, .carried = stack < 0 ? given[i].tensor : NULL};
        if (stack < 0)
            continue;
        outputs[i].axis = nb_onnx_wrap_axis(node, entry(node, "scan_output_axes", stack, stacks),
                                            nb_onnx_rank(made[i].tensor) + 1);
        outputs[i].reverse = entry(node, "scan_output_directions", stack, stacks);
    }
    nb_network_end_loop(node->network, NULL, outputs, count, results);
}

/* In opset 8 everything has a batch axis in front, and each sequence may have its own length. */
static void add_batched_scan(scan s, nb_tensor **results) {
    nb_onnx_node *node = s.node;
    nb_tensor **slices = nb_onnx_scratch(node, (size_t)s.input_count, sizeof(nb_tensor *));
    nb_loop_output *outputs = nb_onnx_scratch(node, (size_t)node->output_count, sizeof *outputs);
    for (int i = 0; i <= s.input_count; i++)
        if (node->in[i])
            nb_onnx_check_rank(node, node->in[i], "an input", 1, NB_MAX_RANK);
    if (!nb_onnx_ok(node))
        return;
    nb_tensor *batch = nb_onnx_extent(node, node->in[1], 0);
    nb_network_begin_loop(node->network, &(nb_loop_options){.length = batch});
    for (int i = node->in[0] ? 0 : 1; i <= s.input_count; i++)
        *(i ? &slices[i - 1] : &s.steps) = nb_network_add_iterator(
            node->network, with_length(node, node->in[i], 0, batch), 0, false);
    s.steps = s.steps ? nb_onnx_cast(node, s.steps, NB_INT64) : NULL;
    add_scan(&s, slices, results);
    for (int i = 0; i < node->output_count; i++)
        outputs[i].value = results[i];
    nb_network_end_loop(node->network, NULL, outputs, node->output_count, results);
}

static nb_tensor *import_scan(nb_onnx_node *node) {
    int first = node->opset < 9;
    scan s = {node, nb_onnx_graph(node, "body"), .input_count = node->input_count - first};
    int64_t scanned = nb_onnx_int(node, "num_scan_inputs", 0);
    if (scanned < 1 || scanned > s.input_count || s.input_count - scanned > node->output_count)
        return NB_ONNX_INVALID(node, "num_scan_inputs does not fit its %d inputs and %d outputs",
                               s.input_count, node->output_count);
    s.state_count = s.input_count - (int)scanned;
    for (int i = first; i < node->input_count; i++)
        if (!node->in[i])
            return NB_ONNX_INVALID(node, "its input %d is missing", i);
    nb_tensor **results = nb_onnx_scratch(node, (size_t)node->output_count, sizeof(nb_tensor *));
    if (!nb_onnx_ok(node))
        return NULL;
    if (first)
        add_batched_scan(s, results);
    else
        add_scan(&s, node->in, results);
    for (int i = 0; i < node->output_count; i++)
        node->out[i].tensor = results[i];
    return NULL;
}

static const nb_onnx_operator rows[] = {
    {"If", 1, 1, 1, conditional, .needs = NB_NEEDS(0),
     .traits = NB_ONNX_TAKES_SEQUENCES | NB_ONNX_SUBGRAPH_GIVES_OUTPUTS},
    {"Scan", 8, 0, NB_ONNX_ANY_NUMBER, import_scan, .needs = 0},
};

NB_ONNX_FAMILY(control, rows);
