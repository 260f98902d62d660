/* The tactic of a built-in routine, and the routines that are one launch. */
#include "targets/cuda/kernels/routines/routines.h"
#include "ir/step/cost.h"
#include "targets/cuda/kernels/routines/launches.h"

extern const char nb_source_routine[], nb_source_compact[], nb_source_boxes[], nb_source_nms[],
    nb_source_roi_align[], nb_source_fft[];

enum { THREADS = 256, MOST_CALLS = 20 };

struct nb_routine_tactic {
    nb_tactic base;
    nb_expr workspace;
    int count;
    nb_kernel_call calls[MOST_CALLS];
    nb_routine_launch launches[MOST_CALLS];
};

static void define_type(nb_kernel_source *source, const char *name, nb_type type) {
    if (type)
        nb_text_append(&source->text, "typedef %s %s;\n", nb_source_type(type), name);
}

void nb_add_routine_launch(nb_routine_launches *l, nb_routine_launch launch, const nb_expr *sizes,
                           size_t count) {
    const nb_routine_kernel *kernel = &l->kernel;
    if (launch.blocks == NB_ZERO || l->status != NB_OK)
        return;
    l->tactic->launches[l->tactic->count] = launch;
    nb_kernel_call *call = &l->tactic->calls[l->tactic->count++];
    nb_kernel_source source = nb_source_begin(l->step, call);
    for (size_t i = 0; i < count; i++)
        source.text.failed |= !NB_APPEND(&call->sizes, sizes[i]);
    define_type(&source, "T", kernel->type);
    define_type(&source, "X",
                l->step->operands[nb_step_input_slot(l->step, kernel->input)].view.type);
    define_type(&source, "Y", l->step->operands[0].view.type);
    define_type(&source, "Key", kernel->key);
    nb_opcode code =
        l->node->primitive == NB_SORT ? NB_NO_OPCODE : (nb_opcode)l->node->attributes.code;
    if (code)
        nb_text_append(nb_source_macro(&source, "OPERATION"), " op_%s\n", nb_opcode_name(code));
    nb_source_define(&source, "HAS_OPERATION", code != 0);
    nb_source_constant(&source, "THREADS", kernel->threads);
    nb_source_constant(&source, "SHARED_BYTES", (int64_t)kernel->shared);
    for (size_t i = 0; i < NB_COUNT(kernel->parameters) && kernel->parameters[i].name; i++)
        nb_source_constant(&source, kernel->parameters[i].name, kernel->parameters[i].value);
    nb_text_append(&source.text, "%s", nb_source_routine);
    for (size_t i = 0; i < NB_COUNT(kernel->texts) && kernel->texts[i]; i++)
        nb_text_append(&source.text, "%s", kernel->texts[i]);
    call->threads = (unsigned)kernel->threads;
    call->grid[0] = launch.blocks;
    l->status =
        nb_source_end(&source, nb_cuda_device_of(&l->tactic->base), kernel->name, kernel->shared);
}

/* ---- One launch ---- */

static nb_routine_launch over_operands(nb_expr blocks) {
    return (nb_routine_launch){blocks, NB_ZERO, true};
}

static void describe_compact(nb_routine_launches *l) {
    nb_expr length = l->node->inputs[0]->shape.d[0];
    l->kernel = (nb_routine_kernel){"compact", {nb_source_compact}, .threads = THREADS};
    NB_ADD_LAUNCH(l, over_operands(nb_blocks_for(l, length)), length, l->node->shape.d[0]);
}

/* It reads its result, a bool for each candidate, as it goes. */
static void describe_nms(nb_routine_launches *l) {
    const nb_expr *own = l->node->shape.d;
    l->kernel = (nb_routine_kernel){"nms",
                                    {nb_source_boxes, nb_source_nms},
                                    .threads = THREADS,
                                    .shared = THREADS * sizeof(int64_t)};
    nb_routine_launch launch = {nb_expr_mul(l->pool, own[0], own[1]),
                                nb_shape_volume(l->pool, &l->node->shape), true};
    NB_ADD_LAUNCH(l, launch, own[1], own[2]);
}

static void describe_roi_align(nb_routine_launches *l) {
    nb_value node = l->node;
    const nb_expr *own = node->shape.d, *image = node->inputs[0]->shape.d;
    int64_t width = nb_vector_width(l, own[1], nb_input_size(l, 0));
    l->kernel = (nb_routine_kernel){"roi_align",
                                    {nb_source_roi_align},
                                    node->type,
                                    .threads = THREADS,
                                    .parameters = {{"WIDTH", width}}};
    nb_expr threads =
        nb_expr_div(l->pool, nb_shape_volume(l->pool, &node->shape), nb_size(l, width));
    bool is_planar =
        !nb_view_is_whole(l->pool, &l->step->operands[0].view, NB_LAYOUT_CHANNELS_LAST);
    NB_ADD_LAUNCH(l, over_operands(nb_blocks_for(l, threads)), image[0], image[2], image[3], own[0],
                  own[1], own[2], own[3], nb_size(l, node->attributes.code == NB_MAX),
                  node->attributes.value, nb_size(l, is_planar));
}

/* A block takes as many rows as it has room for, unless that would leave processors idle. */
static void describe_fft(nb_routine_launches *l) {
    const nb_expr *d = l->node->inputs[0]->shape.d;
    int64_t length = nb_expr_high(l->pool, d[1]), size = 2 * (int64_t)nb_type_size(l->node->type);
    int64_t rows = nb_smaller(NB_MAX_FFT_BYTES / size / length,
                              nb_larger((int64_t)nb_most_of(l, d[0]) / l->processors / 2, 1));
    l->kernel = (nb_routine_kernel){
        "fft",
        {nb_source_fft},
        l->node->type,
        .threads = THREADS,
        .shared = (size_t)((2 * rows + 1) * length * size),
        .parameters = {{"LENGTH", length}, {"ROWS", rows}, {"PARTS", nb_expr_high(l->pool, d[2])}}};
    NB_ADD_LAUNCH(l, over_operands(nb_expr_div_up(l->pool, d[0], nb_size(l, rows))), d[0],
                  l->node->shape.d[1]);
}

static void describe(nb_routine_launches *l) {
    switch (l->node->primitive) {
    case NB_SCAN: nb_describe_scan(l); break;
    case NB_SORT: nb_describe_sort(l); break;
    case NB_SCATTER: nb_describe_scatter(l); break;
    case NB_COMPACT: describe_compact(l); break;
    case NB_NMS: describe_nms(l); break;
    case NB_ROI_ALIGN: describe_roi_align(l); break;
    case NB_SUPPRESS: nb_describe_suppression(l); break;
    case NB_DFT: describe_fft(l); break;
    default: break; /* the context reads a measure's input */
    }
}

/* ---- Operands ---- */

nb_layout nb_cuda_routine_layout(const nb_node *node, int input) {
    return node->primitive == NB_ROI_ALIGN && input <= 0 ? NB_LAYOUT_CHANNELS_LAST
                                                         : NB_LAYOUT_LINEAR;
}

bool nb_cuda_routine_takes(const nb_node *node, int input, nb_type type) {
    switch (node->primitive) {
    case NB_SCAN: return input == 0;
    case NB_SORT: return input == 0 && (nb_type_is_half(type) || type == NB_INT32);
    case NB_SCATTER: return input == 2 && node->attributes.code;
    case NB_ROI_ALIGN: return input <= 0 && nb_type_is_half(type);
    case NB_SUPPRESS: return input == 1;
    default: return false;
    }
}

/* ---- The tactic ---- */

static nb_status launch(const nb_tactic *tactic, const nb_launch *launch) {
    const nb_routine_tactic *r = (const nb_routine_tactic *)tactic;
    for (int i = 0; i < r->count; i++)
        NB_TRY(nb_kernel_launch(nb_cuda_device_of(tactic), &r->calls[i], launch));
    return NB_OK;
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const nb_routine_tactic *r = (const nb_routine_tactic *)tactic;
    double operands;
    NB_TRY(nb_step_bytes(tactic->problem.step, sizes, &operands));
    for (int i = 0; i < r->count; i++) {
        const nb_routine_launch *own = &r->launches[i];
        double bytes =
            (double)nb_evaluate(sizes, own->bytes) + (own->touches_operands ? operands : 0);
        NB_TRY(nb_kernel_count(&r->calls[i], sizes, bytes, counts));
    }
    return NB_OK;
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    return nb_kernel_save(&((const nb_routine_tactic *)tactic)->calls[0], cache);
}

static void destroy(nb_tactic *tactic) {
    nb_routine_tactic *r = (nb_routine_tactic *)tactic;
    for (int i = 0; i < r->count; i++)
        nb_kernel_call_release(&r->calls[i]);
    nb_free(r);
}

static size_t workspace_at(const nb_tactic *tactic, const nb_sizes *sizes, const void *binding) {
    (void)binding;
    return (size_t)nb_larger(nb_evaluate(sizes, ((const nb_routine_tactic *)tactic)->workspace), 0);
}

nb_status nb_cuda_make_routine(nb_cuda_device *device, const nb_problem *problem,
                               nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.launch = launch,
                                              .save = save,
                                              .destroy = destroy,
                                              .count = count,
                                              .workspace_at = workspace_at};
    const nb_step *step = problem->step;
    NB_TRY(nb_check_ordered_length(step->pool, step->node));
    nb_routine_tactic *made =
        nb_tactic_create(sizeof *made, &methods, &device->base, problem, NB_GENERATED);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_routine_launches l = {made, step, step->node, step->pool,
                             .processors = device->base.card.processors};
    describe(&l);
    made->base.workspace = nb_step_is_unbounded(step) ? 0 : l.workspace;
    made->workspace = l.needed;
    if (l.status == NB_OK)
        *tactic = &made->base;
    else
        destroy(&made->base);
    return l.status;
}
