/* A routine is a few launches of one kernel. All its sizes are arguments, so steps that differ only
 * in shape share that kernel. A launch that some sizes have no need of gets an empty grid there. */
#include "targets/cuda/kernels/routines/routines.h"
#include "ir/step/cost.h"
#include "targets/cuda/codegen/kernel.h"

extern const char nb_source_routine[], nb_source_scan[], nb_source_merge[], nb_source_sort[],
    nb_source_scatter[], nb_source_compact[], nb_source_nms[], nb_source_roi_align[];

enum { THREADS = 256, SCAN_ITEMS = 8, SHORT_ROW = 64, FIRST_WAYS = 32, WAYS = 4, MOST_CALLS = 16 };
enum { WHOLE_ROWS, TOTALS, TILES }; /* the phases of a scan */

typedef struct {
    nb_tactic base;
    int count;
    nb_kernel_call calls[MOST_CALLS];
} routine;

typedef struct {
    const char *name, *helper, *text;
    nb_type type; /* T in the text */
    size_t shared;
    int64_t width;
} kernel_text;

/* `sizes` are in the order of the kernel's own struct Sizes. */
static nb_status add_call(routine *r, const kernel_text *kernel, nb_expr blocks,
                          const nb_expr *sizes, size_t count) {
    const nb_step *step = r->base.problem.step;
    if (blocks == NB_ZERO)
        return NB_OK;
    nb_kernel_call *call = &r->calls[r->count++];
    nb_kernel_source source = nb_source_begin(step, call);
    for (size_t i = 0; i < count; i++)
        source.text.failed |= !NB_APPEND(&call->sizes, sizes[i]);
    nb_opcode code = (nb_opcode)step->node->attributes.code;
    nb_text_append(&source.text, "typedef %s T;\n", nb_source_type(kernel->type));
    nb_text_append(&source.text, "typedef %s X;\ntypedef %s Y;\n",
                   nb_source_type(step->operands[1].view.type),
                   nb_source_type(step->operands[0].view.type));
    nb_source_constant(&source, "WIDTH", kernel->width);
    if (code)
        nb_text_append(nb_source_macro(&source, "OPERATION"), " op_%s\n", nb_opcode_name(code));
    nb_source_define(&source, "HAS_OPERATION", code != 0);
    nb_source_constant(&source, "IDENTITY", code == NB_MUL);
    nb_source_constant(&source, "DESCENDS", step->node->primitive == NB_SORT && code == NB_MAX);
    nb_source_constant(&source, "THREADS", THREADS);
    nb_source_constant(&source, "SCAN_ITEMS", SCAN_ITEMS);
    nb_text_append(&source.text, "%s%s%s", nb_source_routine, kernel->helper, kernel->text);
    call->threads = THREADS;
    call->grid[0] = blocks;
    return nb_source_end(&source, nb_cuda_device_of(&r->base), kernel->name, kernel->shared);
}

#define ADD_CALL(r, kernel, blocks, ...)                                                           \
    add_call(r, kernel, blocks, (const nb_expr[]){__VA_ARGS__},                                    \
             NB_COUNT(((const nb_expr[]){__VA_ARGS__})))

static nb_expr blocks_for(nb_expr_pool *pool, nb_expr threads) {
    return nb_expr_div_up(pool, threads, nb_expr_number(pool, THREADS));
}

static nb_expr exceeds(nb_expr_pool *pool, nb_expr size, int64_t limit) {
    return nb_expr_less(pool, nb_expr_number(pool, limit), size);
}

static size_t most_of(nb_expr_pool *pool, nb_expr size) {
    return (size_t)nb_larger(nb_expr_high(pool, size), 0);
}

static nb_status describe_scan(routine *r, nb_expr_pool *pool, nb_value node) {
    size_t size = nb_type_size(node->type);
    kernel_text kernel = {"scan", "", nb_source_scan, node->type, THREADS * size, 1};
    nb_expr rows = node->shape.d[0], length = node->shape.d[1];
    nb_expr tiles =
        nb_expr_div_up(pool, length, nb_expr_number(pool, (int64_t)THREADS * SCAN_ITEMS));
    nb_expr all = nb_expr_mul(pool, rows, tiles), is_long = exceeds(pool, length, SHORT_ROW);
    nb_expr blocks[] = {[WHOLE_ROWS] =
                            nb_expr_select(pool, is_long, NB_ZERO, blocks_for(pool, rows)),
                        [TOTALS] = nb_expr_select(pool, exceeds(pool, tiles, 1), all, NB_ZERO),
                        [TILES] = nb_expr_select(pool, is_long, all, NB_ZERO)};
    r->base.workspace = most_of(pool, blocks[TOTALS]) * size;
    for (int phase = WHOLE_ROWS; phase <= TILES; phase++)
        NB_TRY(
            ADD_CALL(r, &kernel, blocks[phase], nb_expr_number(pool, phase), rows, length, tiles));
    return NB_OK;
}

/* The launches of merge.cuh. `extra` follow its sizes. */
static nb_status add_merges(routine *r, const kernel_text *kernel, nb_expr rows, nb_expr length,
                            nb_expr kept, const nb_expr *extra) {
    nb_expr_pool *pool = r->base.problem.step->pool;
    int64_t longest = nb_expr_high(pool, length);
    if (longest > INT32_MAX)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "a %s can have more than %d elements to put in order; lower the profile's "
                       "maximum",
                       kernel->name, INT32_MAX);
    nb_expr elements = nb_expr_mul(pool, rows, length), blocks = blocks_for(pool, elements);
    r->base.workspace += longest > FIRST_WAYS ? 2 * sizeof(int32_t) * most_of(pool, elements) : 0;
    for (int64_t width = 1, ways = FIRST_WAYS, pass = 0; pass == 0 || width < longest; pass++) {
        nb_expr is_needed = pass ? exceeds(pool, length, width) : NB_ONE;
        NB_TRY(ADD_CALL(r, kernel, nb_expr_select(pool, is_needed, blocks, NB_ZERO),
                        nb_expr_number(pool, pass), nb_expr_number(pool, width),
                        nb_expr_number(pool, ways), rows, length, kept, extra[0], extra[1]));
        width *= ways;
        ways = WAYS;
    }
    return NB_OK;
}

static nb_status describe_sort(routine *r, nb_value node) {
    nb_value x = node->inputs[0];
    kernel_text kernel = {"sort", nb_source_merge, nb_source_sort, x->type, 0, 1};
    return add_merges(r, &kernel, x->shape.d[0], x->shape.d[1], node->shape.d[1],
                      (nb_expr[]){NB_ZERO, NB_ZERO});
}

static nb_status describe_scatter(routine *r, nb_expr_pool *pool, nb_value node) {
    kernel_text kernel = {"scatter", nb_source_merge, nb_source_scatter, node->type, 0, 1};
    nb_expr count = node->inputs[1]->shape.d[0];
    r->base.workspace = sizeof(int64_t) * most_of(pool, count);
    NB_TRY(add_merges(r, &kernel, NB_ONE, count, count, node->shape.d));
    return ADD_CALL(r, &kernel, blocks_for(pool, nb_expr_mul(pool, count, node->shape.d[1])),
                    nb_expr_number(pool, -1), NB_ZERO, NB_ZERO, NB_ONE, count, count,
                    node->shape.d[0], node->shape.d[1]);
}

static nb_status describe_roi_align(routine *r, nb_expr_pool *pool, nb_value node) {
    kernel_text kernel = {"roi_align", "", nb_source_roi_align, node->type, 0, 1};
    const nb_expr *own = node->shape.d, *image = node->inputs[0]->shape.d;
    const nb_operand *operands = r->base.problem.step->operands;
    kernel.width = NB_SLOT_ALIGNMENT / (int64_t)nb_type_size(operands[1].view.type);
    while (!nb_expr_is_multiple(pool, own[1], kernel.width))
        kernel.width /= 2;
    nb_expr threads =
        nb_expr_div(pool, nb_shape_volume(pool, &node->shape), nb_expr_number(pool, kernel.width));
    bool is_planar = !nb_view_is_whole(pool, &operands[0].view, NB_LAYOUT_CHANNELS_LAST);
    return ADD_CALL(r, &kernel, blocks_for(pool, threads), image[0], image[2], image[3], own[0],
                    own[1], own[2], own[3], nb_expr_number(pool, node->attributes.code == NB_MAX),
                    node->attributes.value, nb_expr_number(pool, is_planar));
}

nb_layout nb_cuda_routine_layout(const nb_node *node, int input) {
    return node->primitive == NB_ROI_ALIGN && input <= 0 ? NB_LAYOUT_CHANNELS_LAST
                                                         : NB_LAYOUT_LINEAR;
}

bool nb_cuda_routine_takes(const nb_node *node, int input, nb_type type) {
    return node->primitive == NB_ROI_ALIGN && input <= 0 && nb_type_is_half(type);
}

static nb_status describe(routine *r, nb_expr_pool *pool, nb_value node) {
    static const kernel_text compact = {"compact", "", nb_source_compact, NB_INT64, 0, 1},
                             nms = {"nms", "", nb_source_nms, NB_FLOAT32, THREADS * sizeof(int64_t),
                                    1};
    const nb_expr *own = node->shape.d, *first = node->inputs[0]->shape.d;
    switch (node->primitive) {
    case NB_SCAN: return describe_scan(r, pool, node);
    case NB_SORT: return describe_sort(r, node);
    case NB_SCATTER: return describe_scatter(r, pool, node);
    case NB_COMPACT: return ADD_CALL(r, &compact, blocks_for(pool, first[0]), first[0], own[0]);
    case NB_NMS: return ADD_CALL(r, &nms, nb_expr_mul(pool, own[0], own[1]), own[1], own[2]);
    case NB_ROI_ALIGN: return describe_roi_align(r, pool, node);
    default: return NB_OK; /* the context reads a measure's input */
    }
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *launch) {
    const routine *r = (const routine *)tactic;
    for (int i = 0; i < r->count; i++)
        NB_TRY(nb_kernel_launch(nb_cuda_device_of(tactic), &r->calls[i], launch));
    return NB_OK;
}

/* The positions that a merge sort still has, once its runs are this wide. */
static double positions_left(int64_t rows, int64_t length, int64_t kept, int64_t width) {
    int64_t whole_runs = length / width;
    return (double)rows *
           (double)(whole_runs * nb_smaller(kept, width) + nb_smaller(kept, length % width));
}

/* In these two, `n` is the call's sizes, and `whole` the bytes of the step's slots. */
static double scan_bytes(nb_value node, const nb_sizes *sizes, const nb_expr *n, double whole) {
    int64_t phase = nb_evaluate(sizes, n[0]), tiles = nb_evaluate(sizes, n[3]);
    double column = (double)nb_evaluate(sizes, n[1]) * (double)nb_type_size(node->type);
    return phase == TOTALS  ? whole / 2 + column * (double)tiles
           : phase == TILES ? whole + column * (double)(tiles - 1)
                            : whole;
}

static double merge_bytes(nb_value node, const nb_sizes *sizes, const nb_expr *n, double whole) {
    int64_t pass = nb_evaluate(sizes, n[0]), width = nb_evaluate(sizes, n[1]),
            span = width * nb_evaluate(sizes, n[2]), rows = nb_evaluate(sizes, n[3]),
            length = nb_evaluate(sizes, n[4]), kept = nb_evaluate(sizes, n[5]);
    if (pass < 0) /* a scatter's last, which also reads the order of its updates */
        return whole + (double)length * sizeof(int64_t);
    nb_value keys = node->inputs[node->primitive == NB_SCATTER];
    size_t read = nb_type_size(keys->type) + (pass ? sizeof(int32_t) : 0);
    size_t written = span >= length ? sizeof(int64_t) : sizeof(int32_t);
    return positions_left(rows, length, kept, width) * (double)read +
           positions_left(rows, length, kept, span) * (double)written;
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const routine *r = (const routine *)tactic;
    nb_value node = tactic->problem.step->node;
    bool merges = node->primitive == NB_SORT || node->primitive == NB_SCATTER;
    double whole;
    NB_TRY(nb_step_bytes(tactic->problem.step, sizes, &whole));
    if (node->primitive == NB_NMS) /* it reads its result, a bool for each candidate, as it goes */
        whole += (double)nb_dims_volume(nb_shape_evaluate(sizes, &node->shape));
    for (const nb_kernel_call *call = r->calls; call < r->calls + r->count; call++) {
        double bytes = node->primitive == NB_SCAN
                           ? scan_bytes(node, sizes, call->sizes.items, whole)
                       : merges ? merge_bytes(node, sizes, call->sizes.items, whole)
                                : whole;
        NB_TRY(nb_kernel_count(call, sizes, bytes, counts));
    }
    return NB_OK;
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    return nb_kernel_save(&((const routine *)tactic)->calls[0], cache);
}

static void destroy(nb_tactic *tactic) {
    routine *r = (routine *)tactic;
    for (int i = 0; i < r->count; i++)
        nb_kernel_call_release(&r->calls[i]);
    nb_free(r);
}

nb_status nb_cuda_make_routine(nb_cuda_device *device, const nb_problem *problem,
                               nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .save = save, .destroy = destroy, .count = count};
    routine *made = nb_tactic_create(sizeof *made, &methods, &device->base, problem, NB_GENERATED);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = describe(made, problem->step->pool, problem->step->node);
    if (status == NB_OK)
        *tactic = &made->base;
    else
        destroy(&made->base);
    return status;
}
