/* A stored concatenation is assembled from its pieces, if that takes at most one step of its own:
 * the others have to lie in it, or be further results of their products. A routine that updates
 * takes over its input's memory if nothing else reads that, and else gets a copy. */
#include "compiler/plan/parts.h"
#include "ir/graph/routines.h"

enum { MOST_DEPTH = 8, MOST_PIECES = 64 };

/* With those of its parts. Later passes compare a buffer's pieces with one another. */
enum { MOST_PIECES_IN_BUFFER = 256 };

/* One input of a call or a routine, in the list of those that read a value through strides. */
typedef struct reader {
    nb_value node;
    int input;
    struct reader *next;
} reader;

typedef struct {
    nb_graph *graph;
    nb_expr_pool *pool;
    const nb_abilities *abilities;
    const bool *stored;
    nb_parts *parts;
    reader **readers; /* for each node */
    size_t *counts;   /* for each node that owns a buffer, the pieces in that so far */
    nb_bump bump;
    bool failed;
} finder;

static void list_readers(finder *f) {
    for (size_t id = 0; id < f->graph->nodes.count; id++) {
        nb_value node = f->graph->nodes.items[id];
        for (int i = 0; i < node->input_count; i++) {
            if (!nb_reads_in_place(node, i))
                continue;
            reader **first = &f->readers[nb_stored_base(node->inputs[i])->id];
            reader *added = nb_bump_allocate(&f->bump, sizeof *added);
            if ((f->failed |= !added))
                return;
            *added = (reader){node, i, *first};
            *first = added;
        }
    }
}

/* ---- Finding the pieces ---- */

/* Whether `slice` is the part of `source` that starts at `start` along an axis. */
static bool is_slice(nb_expr_pool *pool, nb_value slice, nb_value source, int axis, nb_expr start) {
    if (!nb_is_plain_reindex(slice) || slice->inputs[0] != source ||
        slice->shape.rank != source->shape.rank)
        return false;
    nb_expr at[NB_MAX_RANK] = {0};
    nb_shape shape = source->shape;
    shape.d[axis] = slice->shape.d[axis];
    nb_shape_variables(pool, &shape, at);
    at[axis] = nb_expr_add(pool, at[axis], start);
    return nb_shape_identical(&shape, &slice->shape) &&
           memcmp(at, slice->attributes.coordinates, sizeof at) == 0;
}

/* Input `*index` of a concatenation, or the value that it and the next ones were split from. Moves
 * the index past them. */
static nb_value next_part(nb_expr_pool *pool, nb_value concat, int *index) {
    nb_value part = concat->inputs[*index], source = part->input_count ? part->inputs[0] : part;
    int axis = (int)concat->attributes.axis;
    nb_expr end = NB_ZERO;
    for (int i = *index;
         i < concat->input_count && is_slice(pool, concat->inputs[i], source, axis, end); i++) {
        end = nb_expr_add(pool, end, concat->inputs[i]->shape.d[axis]);
        if (end == source->shape.d[axis]) {
            *index = i + 1;
            return source;
        }
    }
    return concat->inputs[(*index)++];
}

static bool only_widens(nb_value node) {
    return nb_node_is_map(node, NB_CAST) && node->type == NB_FLOAT32 &&
           nb_type_is_half(node->inputs[0]->type);
}

static void add_pieces(finder *f, nb_value value, nb_view view, bool is_sole, int depth);

/* Adds the pieces beneath a value that only moves others. `is_in_place` says for now that nothing
 * else reads a piece. */
static bool open_up(finder *f, nb_value value, const nb_view *view, bool is_sole, int depth) {
    nb_view below = *view;
    if (value->primitive == NB_CONCAT) {
        int axis = (int)value->attributes.axis;
        for (int i = 0; i < value->input_count;) {
            int first = i;
            nb_value part = next_part(f->pool, value, &i);
            below.shape = part->shape;
            add_pieces(f, part, below, is_sole && part == value->inputs[first], depth + 1);
            below.offset =
                nb_expr_add(f->pool, below.offset,
                            nb_expr_mul(f->pool, part->shape.d[axis], view->strides[axis]));
        }
        return true;
    }
    bool opens = value->primitive == NB_COPY || only_widens(value) ||
                 (nb_is_plain_reindex(value) && nb_is_reshape(f->graph, value) &&
                  nb_view_reshape(f->pool, view, value->inputs[0]->shape, &below));
    if (opens)
        add_pieces(f, value->inputs[0], below, is_sole, depth + 1);
    return opens;
}

static void add_pieces(finder *f, nb_value value, nb_view view, bool is_sole, int depth) {
    is_sole &= value->uses == 1;
    if (f->stored[value->id] || value->constant || depth >= MOST_DEPTH ||
        !open_up(f, value, &view, is_sole, depth))
        f->failed |= !NB_APPEND(&f->parts->pieces, ((nb_piece){value, view, is_sole}));
}

/* ---- Placing them ---- */

static int innermost_axis(const nb_view *view) {
    for (int axis = 0; axis < view->shape.rank; axis++)
        if (view->shape.d[axis] != NB_ONE && view->strides[axis] == NB_ONE)
            return axis;
    return -1;
}

/* Whether its elements can be written there in vectors as wide as in a buffer of their own. */
static bool keeps_alignment(nb_expr_pool *pool, const nb_piece *piece) {
    nb_view own = nb_dense_view(pool, 0, piece->view.type, piece->view.shape,
                                nb_view_order(pool, &piece->view));
    return nb_view_alignment(pool, &piece->view) >= nb_view_alignment(pool, &own);
}

/* Whether a product or a region writes it, and so can do that with any strides. */
static bool is_rendered(nb_value value) {
    return nb_node_is_product(value) || value->primitive == NB_COPY ||
           (value->primitive >= NB_IOTA && value->primitive <= NB_REDUCE);
}

static bool readers_agree(const finder *f, nb_value value, bool is_dense) {
    for (const reader *r = f->readers[value->id]; r; r = r->next)
        if (!nb_node_is_library(r->node)
                ? !is_dense
                : !nb_call_reads_in_place(f->graph, f->abilities, r->node, r->input, value))
            return false;
    return true;
}

/* Whether data decides where it lies. A part may be written before that is known. */
static bool is_measured(const nb_expr_pool *pool, const nb_view *view) {
    bool found = nb_expr_at(pool, view->offset)->stage > 0;
    for (int axis = 0; axis < view->shape.rank; axis++)
        found |= nb_expr_at(pool, view->strides[axis])->stage > 0;
    return found;
}

static bool move_into(finder *f, nb_value whole, const nb_piece *piece) {
    nb_value value = piece->value;
    nb_place *place = &value->place;
    nb_view own = nb_view_in_buffer(f->pool, value), view = piece->view;
    nb_take_start(f->pool, &view);
    bool is_dense = view.offset == NB_ZERO && nb_view_is_dense(f->pool, &view, place->order);
    if (!f->stored[value->id] || value->constant || place->output || place->whole ||
        nb_node_holds_state(value) || is_measured(f->pool, &piece->view) ||
        value->scope != whole->scope || place->type != view.type ||
        !(is_dense ? is_rendered(value) || nb_routine_updates(value)
                   : is_rendered(value) && innermost_axis(&own) == innermost_axis(&view) &&
                         keeps_alignment(f->pool, piece)))
        return false;
    place->whole = whole;
    place->offset = piece->view.offset;
    memcpy(place->strides, piece->view.strides, sizeof place->strides);
    if (!readers_agree(f, value, is_dense))
        place->whole = NULL;
    return place->whole != NULL;
}

/* Whether the step that copies it will become part of a product's epilogue. */
static bool comes_from_product(const finder *f, nb_value whole, const nb_piece *piece) {
    nb_value value = piece->value;
    return f->stored[value->id] && (nb_node_is_product(value) || value->place.product) &&
           nb_compute_type(value->type) == NB_FLOAT32 && value->scope == whole->scope &&
           keeps_alignment(f->pool, piece);
}

static bool is_updated(nb_value value) {
    while (value && !nb_routine_updates(value))
        value = value->place.whole;
    return value != NULL;
}

/* Returns whether the pieces from `first` on are worth it. If not, none has moved. */
static bool place_pieces(finder *f, nb_value whole, size_t first) {
    nb_piece *start = f->parts->pieces.items + first, *end = start + f->parts->pieces.count - first;
    bool needs_sole = is_updated(whole);
    ptrdiff_t steps = 0;
    for (nb_piece *piece = start; piece < end; piece++) {
        piece->is_in_place = (piece->is_in_place || !needs_sole) && move_into(f, whole, piece);
        steps += !piece->is_in_place && !comes_from_product(f, whole, piece);
    }
    if (steps <= 1 && steps < end - start)
        return true;
    for (nb_piece *piece = start; piece < end; piece++)
        if (piece->is_in_place)
            piece->value->place.whole = NULL;
    return false;
}

/* A part may be written long before its whole, so the whole's extents have to be known by then. */
static bool assemble(finder *f, nb_value whole) {
    size_t first = f->parts->pieces.count;
    nb_view view = nb_view_in_buffer(f->pool, whole);
    if (whole->constant || nb_shape_stage(f->pool, &whole->shape) > 0)
        return false;
    bool updates = nb_routine_updates(whole);
    if (updates)
        add_pieces(f, whole->inputs[0], view, true, 0);
    else
        open_up(f, whole, &view, true, 0);
    size_t count = f->parts->pieces.count - first,
           *so_far = &f->counts[nb_outermost_whole(whole)->id];
    if (!f->failed && count > !updates && count <= MOST_PIECES &&
        *so_far + count <= MOST_PIECES_IN_BUFFER && place_pieces(f, whole, first)) {
        *so_far += count;
        return true;
    }
    f->parts->pieces.count = first;
    return false;
}

/* Wholes come before their parts, which may have parts of their own. */
static void find_all(finder *f, bool assembles) {
    for (size_t id = 0; id < f->graph->nodes.count; id++)
        f->graph->nodes.items[id]->place.whole = NULL;
    for (size_t id = f->graph->nodes.count; id-- > 0 && !f->failed;) {
        nb_value node = f->graph->nodes.items[id];
        size_t first = f->parts->pieces.count;
        if (!nb_node_holds_state(node) && !(assembles && f->stored[id] && assemble(f, node)) &&
            nb_routine_updates(node)) {
            nb_piece copy = {node->inputs[0], nb_view_in_buffer(f->pool, node), false};
            f->failed |= !NB_APPEND(&f->parts->pieces, copy);
        }
        f->parts->ranges[id] = (struct nb_piece_range){first, f->parts->pieces.count};
    }
}

nb_status nb_find_parts(nb_plan *plan, const bool *stored, bool assembles, nb_parts *parts) {
    nb_graph *graph = plan->graph;
    if (!parts->ranges)
        parts->ranges = NB_NEW(struct nb_piece_range, graph->nodes.count);
    parts->pieces.count = 0;
    finder f = {graph,  &graph->pool, nb_abilities_of(plan),
                stored, parts,        .readers = NB_NEW(reader *, graph->nodes.count)};
    f.counts = NB_NEW(size_t, graph->nodes.count);
    f.failed = !parts->ranges || !f.readers || !f.counts;
    if (assembles && !f.failed)
        list_readers(&f);
    if (!f.failed)
        find_all(&f, assembles);
    nb_free((void *)f.readers);
    nb_free(f.counts);
    nb_bump_release(&f.bump);
    return f.failed ? NB_ERROR_OUT_OF_MEMORY : NB_OK;
}

void nb_parts_release(nb_parts *parts) {
    nb_free(parts->pieces.items);
    nb_free(parts->ranges);
}
