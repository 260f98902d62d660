/* Einstein summation: operands are multiplied from left to right, each pair by one matmul. */
#include "layers/checks.h"

/* A label is a letter, or one of the axes that "..." stands for, counted from its end. */
enum { LETTERS = 52, LABELS = LETTERS + NB_MAX_RANK, MAX_OPERANDS = 16 };

typedef uint64_t label_set;

typedef struct {
    int count;
    int labels[2 * NB_MAX_RANK];
} term;

typedef struct {
    nb_graph *graph;
    int count;
    nb_value operands[MAX_OPERANDS];
    term terms[MAX_OPERANDS], result;
    nb_expr extents[LABELS];
} summation;

static label_set set_of(const term *t) {
    label_set set = 0;
    for (int i = 0; i < t->count; i++)
        set |= (label_set)1 << t->labels[i];
    return set;
}

/* ---- Parsing ---- */

static int label_of(char letter) {
    if (letter >= 'A' && letter <= 'Z')
        return letter - 'A';
    return letter >= 'a' && letter <= 'z' ? 26 + letter - 'a' : -1;
}

static int count_letters(const char *text, size_t length) {
    int count = 0;
    for (size_t i = 0; i < length; i++)
        count += label_of(text[i]) >= 0;
    return count;
}

/* Reads `length` characters, in which "..." stands for `dots` axes. */
static bool read_term(const char *text, size_t length, int dots, term *t) {
    bool has_dots = false;
    for (size_t i = 0; i < length && t->count <= NB_MAX_RANK; i++) {
        if (label_of(text[i]) >= 0) {
            t->labels[t->count++] = label_of(text[i]);
        } else if (!has_dots && dots >= 0 && strncmp(text + i, "...", 3) == 0) {
            for (int back = dots - 1; back >= 0; back--)
                t->labels[t->count++] = LETTERS + back;
            has_dots = true;
            i += 2;
        } else if (text[i] != ' ') {
            return false;
        }
    }
    return t->count <= NB_MAX_RANK;
}

/* Without "->", the result has the dots, then the letters that appear once, in ASCII order. */
static bool imply_result(summation *e, int dots) {
    int uses[LABELS] = {0};
    for (int i = 0; i < e->count; i++)
        for (int k = 0; k < e->terms[i].count; k++)
            uses[e->terms[i].labels[k]]++;
    read_term("...", 3, dots, &e->result);
    for (int label = 0; label < LETTERS && e->result.count <= NB_MAX_RANK; label++)
        if (uses[label] == 1)
            e->result.labels[e->result.count++] = label;
    return e->result.count <= NB_MAX_RANK;
}

static bool read_equation(summation *e, const char *text) {
    label_set seen = 0;
    for (int i = 0; i < e->count; i++) {
        size_t length = strcspn(text, ",-");
        int rank = e->operands[i]->shape.rank;
        if (!read_term(text, length, rank - count_letters(text, length), &e->terms[i]) ||
            e->terms[i].count != rank || (text[length] == ',') != (i + 1 < e->count))
            return false;
        seen |= set_of(&e->terms[i]);
        text += length + (text[length] == ',');
    }
    int dots = __builtin_popcountll(seen >> LETTERS);
    if (!text[0])
        return imply_result(e, dots);
    return text[1] == '>' && read_term(text + 2, strlen(text + 2), dots, &e->result) &&
           !(set_of(&e->result) & ~seen) &&
           __builtin_popcountll(set_of(&e->result)) == e->result.count;
}

static bool find_extents(summation *e) {
    for (int label = 0; label < LABELS; label++)
        e->extents[label] = NB_ONE;
    for (int i = 0; i < e->count; i++)
        for (int axis = 0; axis < e->terms[i].count; axis++) {
            nb_expr *extent = &e->extents[e->terms[i].labels[axis]];
            nb_shape known = {1, {*extent}}, own = {1, {e->operands[i]->shape.d[axis]}};
            if (!nb_broadcast_shapes(e->graph, &known, &own, &known))
                return false;
            *extent = known.d[0];
        }
    return true;
}

/* ---- Lowering ---- */

/* Appends the labels of `from` that are in `set`, each once. */
static void take(term *to, const term *from, label_set set) {
    for (int i = 0; i < from->count; i++)
        if ((set & ~set_of(to)) >> from->labels[i] & 1)
            to->labels[to->count++] = from->labels[i];
}

static nb_shape shape_of(const summation *e, const term *t) {
    nb_shape shape = {.rank = t->count};
    for (int axis = 0; axis < t->count; axis++)
        shape.d[axis] = e->extents[t->labels[axis]];
    return shape;
}

/* x, whose axes are `from`, with the axes `to`. A label that `from` repeats gives a diagonal. */
static nb_value arranged(const summation *e, nb_value x, const term *from, const term *to) {
    nb_shape shape = shape_of(e, to);
    nb_expr at[NB_MAX_RANK] = {0};
    for (int axis = 0; axis < from->count; axis++)
        for (int k = 0; k < to->count; k++)
            if (to->labels[k] == from->labels[axis])
                at[axis] = nb_expr_variable(&e->graph->pool, k, shape.d[k]);
    return nb_reindex(e->graph, nb_broadcast(e->graph, x, shape_of(e, from)), shape, at);
}

/* Sums over the labels outside `kept`, and takes them out of `t`. */
static nb_value summed(const summation *e, nb_value x, term *t, label_set kept) {
    term rest = {0};
    take(&rest, t, kept);
    term all = rest;
    take(&all, t, ~kept);
    uint32_t axes = (1U << all.count) - (1U << rest.count);
    nb_value y = arranged(e, x, t, &all);
    *t = rest;
    if (!axes || !y)
        return y;
    y = nb_cast(e->graph, nb_reduce(e->graph, NB_ADD, nb_widened(e->graph, y), axes), y->type);
    return nb_squeeze(e->graph, y, axes);
}

/* x as [batch..., product of `rows`, product of `columns`]. */
static nb_value as_matrices(const summation *e, nb_value x, const term *t, const term *batch,
                            const term *rows, const term *columns) {
    term order = *batch;
    take(&order, rows, UINT64_MAX);
    take(&order, columns, UINT64_MAX);
    nb_shape shape = shape_of(e, batch), down = shape_of(e, rows), across = shape_of(e, columns);
    shape.d[shape.rank++] = nb_shape_volume(&e->graph->pool, &down);
    shape.d[shape.rank++] = nb_shape_volume(&e->graph->pool, &across);
    return nb_reshape(e->graph, arranged(e, x, t, &order), shape);
}

/* Multiplies a by b, sums over what they share outside `kept`, and leaves the labels in `left`. */
static nb_value contract(const summation *e, nb_value a, term *left, nb_value b, term right,
                         label_set kept) {
    a = summed(e, a, left, kept | set_of(&right));
    b = summed(e, b, &right, kept | set_of(left));
    label_set shared = set_of(left) & set_of(&right);
    term batch = {0}, rows = {0}, columns = {0}, depth = {0};
    take(&batch, left, shared & kept);
    take(&depth, left, shared & ~kept);
    take(&rows, left, ~shared);
    take(&columns, &right, ~shared);
    if (batch.count + nb_larger(rows.count + columns.count, 2) > NB_MAX_RANK)
        return nb_graph_fail(e->graph, NB_ERROR_UNSUPPORTED,
                             "a partial product would pass the limit of %d axes", NB_MAX_RANK);
    a = as_matrices(e, a, left, &batch, &rows, &depth);
    b = as_matrices(e, b, &right, &batch, &depth, &columns);
    *left = batch;
    take(left, &rows, UINT64_MAX);
    take(left, &columns, UINT64_MAX);
    nb_value product = depth.count ? nb_matmul(e->graph, a, b) : nb_mul(e->graph, a, b);
    return nb_reshape(e->graph, product, shape_of(e, left));
}

static nb_value lower_einsum(summation *e, const char *text) {
    for (int i = 0; i < e->count; i++)
        if (!e->operands[i] || !nb_check_numbers(e->graph, e->operands[i], "an operand") ||
            !nb_check_same_type(e->graph, e->operands[0], e->operands[i]))
            return NULL;
    if (!read_equation(e, text))
        return NB_REFUSE(e->graph, "\"%s\" is no equation for %d operands of these ranks", text,
                         e->count);
    if (!find_extents(e))
        return NULL;
    nb_value product = e->operands[0];
    term labels = e->terms[0];
    for (int i = 1; product && i < e->count; i++) {
        label_set kept = set_of(&e->result);
        for (int later = i + 1; later < e->count; later++)
            kept |= set_of(&e->terms[later]);
        product = contract(e, product, &labels, e->operands[i], e->terms[i], kept);
    }
    product = summed(e, product, &labels, set_of(&e->result));
    return arranged(e, product, &labels, &e->result);
}

nb_tensor *nb_network_add_einsum(nb_network *network, nb_tensor *const *inputs, int32_t count,
                                 const char *equation) {
    summation e = {.graph = nb_layer_begin(network, "einsum"), .count = count};
    if (!e.graph)
        return NULL;
    if (!inputs || !equation || count < 1 || count > MAX_OPERANDS)
        return nb_layer_end(
            network, NB_REFUSE(e.graph, "it needs an equation and 1 to %d operands", MAX_OPERANDS));
    for (int i = 0; i < count; i++)
        e.operands[i] = nb_layer_operand(network, inputs[i], "an operand");
    return nb_layer_end(network, lower_einsum(&e, equation));
}
