/* The tactic: it shares a run out among the threads. Their loops apply the scales and a bias, and
 * the interpreter does the rest of the epilogue. */
#include "targets/cpu/quantized/quantized.h"
#include "base/mapping.h"
#include "ir/step/cost.h"
#include "ir/step/generate.h"
#include "targets/cpu/bounds.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/finishing.h"
#include "targets/cpu/interpreter/clones.h"
#include "targets/cpu/quantized/share.h"
#include <omp.h>

enum { BATCH, ROW, COLUMN };
enum { LINE_FLOATS = 16, WIDEST_PANEL = NB_MOST_PANEL_COLUMNS, PARALLEL_WORK = 1 << 17 };

/* No int32 overflows in a sum of so many products of differences of bytes. */
enum { MOST_INTEGER_DEPTH = INT32_MAX / (255 * 255) };

/* The workspace has each thread's scratch, or later the interpreter's, and then any sums. */
typedef struct {
    nb_tactic base;
    const nb_quantized_loops *loops;
    nb_view result, bias; /* the first is that of a store, or in NB_WORKSPACE_SLOT */
    int value;            /* of the epilogue, that `result` gets */
    nb_region rest;
    nb_interpreter *interpreter; /* NULL if there is no rest */
    int64_t thread_floats;
    size_t scratch_bytes;
} quantized_tactic;

/* ---- Which products ---- */

bool nb_cpu_multiplies_integers(const nb_expr_pool *pool, const nb_node *call) {
    if (call->primitive != NB_MATMUL || !call->inputs[1]->constant)
        return false;
    nb_dims w = nb_shape_to_dims(pool, &call->inputs[1]->shape);
    bool ok = w.d[BATCH] == 1 && w.d[ROW] > 0 && w.d[ROW] <= MOST_INTEGER_DEPTH && w.d[COLUMN] > 0;
    for (int i = 0; ok && i < 2; i++) {
        const nb_quantized_factor *factor = &call->attributes.quantized[i];
        ok = factor->type == NB_INT8 && !factor->block;
        for (int k = nb_scales_input(call, i); ok && k < nb_scales_input(call, i + 1); k++)
            ok = call->inputs[k]->shape.d[i ? ROW : COLUMN] == NB_ONE;
    }
    return ok;
}

static bool has_plain_integers(const nb_view *factor, const nb_quantization *own, int summed) {
    return factor->type == NB_INT8 && own->scales.type && !own->block &&
           !((nb_shape_long_axes(&own->scales.shape) |
              nb_shape_long_axes(&own->zero_points.shape)) &
             1U << summed);
}

static bool applies(const nb_step *step) {
    if (nb_step_has_codes(step))
        return true;
    nb_dims w = nb_shape_to_dims(step->pool, &step->w.shape);
    return step->kind == NB_STEP_MATMUL && step->shape.d[BATCH] == NB_ONE && w.d[ROW] > 0 &&
           w.d[ROW] <= MOST_INTEGER_DEPTH && w.d[COLUMN] > 0 && step->x.strides[COLUMN] == NB_ONE &&
           step->operands[step->w.slot].constant &&
           has_plain_integers(&step->x, &step->x_quantization, COLUMN) &&
           has_plain_integers(&step->w, &step->w_quantization, ROW);
}

static int64_t depth_of(const nb_step *step) {
    return nb_expr_low(step->pool,
                       nb_step_has_codes(step) ? step->x.shape.d[COLUMN] : step->w.shape.d[ROW]);
}

/* Gives the floats that it takes. With no `memory`, it only counts them. */
static int64_t lay_out(const nb_step *step, float *memory, nb_quantized_scratch *own) {
    int64_t has_codes = nb_step_has_codes(step), used = 0;
    int64_t parameters = has_codes ? NB_SHARE_COLUMNS * nb_step_code_blocks(step) + LINE_FLOATS : 0;
    int64_t column = has_codes ? nb_step_code_pitch(step) / 4 + 2 * nb_step_code_blocks(step) : 0;
    const struct {
        float **part;
        int64_t floats;
    } parts[] = {{&own->sums, has_codes * NB_SHARE_ROWS * NB_SHARE_COLUMNS},
                 {&own->panels, has_codes * NB_PANEL_DEPTH * NB_SHARE_COLUMNS},
                 {&own->words, has_codes * NB_PANEL_DEPTH / 4 * WIDEST_PANEL},
                 {&own->tile, has_codes * NB_TILE_ROWS * NB_PANEL_DEPTH},
                 {&own->rows, NB_FEW_ROWS * nb_spread_pitch(depth_of(step))},
                 {&own->scales, parameters},
                 {&own->zero_points, parameters},
                 {&own->column, (column / LINE_FLOATS + 2) * LINE_FLOATS}};
    for (size_t i = 0; i < NB_COUNT(parts); i++) {
        *parts[i].part = memory ? memory + used : NULL;
        used += parts[i].floats;
    }
    return used;
}

/* ---- A run's sizes ---- */

typedef struct {
    const nb_sizes *sizes;
    void *slots[NB_WORKSPACE_SLOT + 1];
    size_t room[NB_WORKSPACE_SLOT + 1];
    nb_status status;
} operands;

static operands operands_of(const nb_step *step, const nb_launch *now) {
    operands all = {.sizes = now->sizes};
    for (int slot = 0; slot < step->operand_count; slot++)
        all.slots[slot] = now->slots[slot];
    nb_step_bounds(step, now->sizes, all.room);
    return all;
}

/* NULL if it is absent. Its rows and its columns have to be those given, or 1 if it `repeats`. */
static void *locate(operands *all, const nb_view *view, int64_t rows, int64_t columns,
                    bool repeats) {
    if (!view->type || all->status != NB_OK)
        return NULL;
    nb_dims dims = nb_shape_evaluate(all->sizes, &view->shape);
    bool agrees = (dims.d[ROW] == rows || (repeats && dims.d[ROW] == 1)) &&
                  (dims.d[COLUMN] == columns || (repeats && dims.d[COLUMN] == 1));
    all->status = agrees ? nb_check_view(view, all->sizes, all->room)
                         : NB_INVALID("at these shapes the extents of a matmul's operands differ");
    return all->status == NB_OK
               ? (char *)all->slots[view->slot] +
                     nb_evaluate(all->sizes, view->offset) * (int64_t)nb_type_size(view->type)
               : NULL;
}

static int64_t stride_of(const operands *all, const nb_view *view, int axis) {
    return view->type && nb_evaluate(all->sizes, view->shape.d[axis]) > 1
               ? nb_evaluate(all->sizes, view->strides[axis])
               : 0;
}

static nb_strided_floats parameters_of(operands *all, const nb_view *view, int64_t rows,
                                       int64_t columns) {
    return (nb_strided_floats){locate(all, view, rows, columns, true),
                               stride_of(all, view, ROW) + stride_of(all, view, COLUMN)};
}

static void describe_integers(const nb_step *step, operands *all, nb_quantized_run *run) {
    const nb_quantization *x = &step->x_quantization, *w = &step->w_quantization;
    run->integers.x_scales = parameters_of(all, &x->scales, run->rows, 1);
    run->integers.x_zero_points = parameters_of(all, &x->zero_points, run->rows, 1);
    run->integers.w_scales = parameters_of(all, &w->scales, 1, run->columns);
    run->integers.w_zero_points = parameters_of(all, &w->zero_points, 1, run->columns);
}

static void describe_codes(const nb_step *step, operands *all, nb_quantized_run *run) {
    const nb_weight_codes *codes = &step->codes;
    int64_t blocks = nb_divide_up(run->depth, codes->block);
    run->w_pitch = nb_divide_up(run->depth * codes->bits, 8L * NB_RUN_BYTES) * NB_RUN_BYTES;
    run->w = locate(all, &step->w, run->w_pitch, run->columns, false);
    run->codes.bits = codes->bits;
    run->codes.zero_point = codes->table.type ? 0 : codes->zero_point;
    run->codes.block = codes->block;
    run->codes.blocks = blocks;
    run->codes.scales = locate(all, &codes->scales, blocks, run->columns, false);
    run->codes.scale_type = codes->scales.type;
    run->codes.zero_points = locate(all, &codes->zero_points, blocks, run->columns, false);
    run->codes.zero_point_type = codes->zero_points.type;
    run->codes.table = codes->table.type ? all->slots[codes->table.slot] : NULL;
}

static nb_status describe_run(const quantized_tactic *self, operands *all, nb_quantized_run *run) {
    const nb_step *step = self->base.problem.step;
    run->depth = depth_of(step);
    run->x = locate(all, &step->x, run->rows, run->depth, false);
    run->x_type = step->x.type;
    run->x_pitch = stride_of(all, &step->x, ROW) * (int64_t)nb_type_size(step->x.type);
    run->result = locate(all, &self->result, run->rows, run->columns, false);
    run->result_pitch = stride_of(all, &self->result, ROW);
    run->bias = locate(all, &self->bias, run->rows, run->columns, false);
    (nb_step_has_codes(step) ? describe_codes : describe_integers)(step, all, run);
    return all->status;
}

/* ---- Running ---- */

/* Each block of rows widens the weights anew, so there are few, unless threads would lack work. */
static int64_t rows_of_block(const nb_quantized_run *run, int threads) {
    enum { PANELS_EACH = 4, LEAST_ROWS = 4 * NB_TILE_ROWS };
    int64_t wanted =
        nb_divide_up((int64_t)PANELS_EACH * threads, nb_divide_up(run->columns, WIDEST_PANEL));
    int64_t blocks = nb_larger(nb_divide_up(run->rows, NB_SHARE_ROWS),
                               nb_smaller(threads > 1 ? wanted : 1, run->rows / LEAST_ROWS));
    return nb_divide_up(nb_divide_up(run->rows, blocks), NB_TILE_ROWS) * NB_TILE_ROWS;
}

/* A thread takes an equal part of all blocks' columns, laid end to end. */
static void run_thread(const quantized_tactic *self, const nb_quantized_run *run, float *memory,
                       int own, int threads) {
    nb_quantized_share share = {.run = run};
    lay_out(self->base.problem.step, memory + own * self->thread_floats, &share.scratch);
    int64_t rows = rows_of_block(run, threads), each = nb_divide_up(run->columns, WIDEST_PANEL);
    int64_t count = nb_divide_up(run->rows, rows) * each, end = count * (own + 1) / threads;
    for (int64_t next = count * own / threads, taken; next < end; next += taken) {
        taken = nb_smaller(end - next, each - next % each);
        share.first_row = next / each * rows;
        share.rows = (int)nb_smaller(rows, run->rows - share.first_row);
        share.first_column = next % each * WIDEST_PANEL;
        share.columns = nb_smaller(taken * WIDEST_PANEL, run->columns - share.first_column);
        (run->codes.bits ? self->loops->multiply_codes : self->loops->multiply_integers)(&share);
    }
}

static void multiply(const quantized_tactic *self, const nb_quantized_run *run, float *memory) {
    int threads = self->base.device->info.processors;
    memory += -((uintptr_t)memory / sizeof(float)) % LINE_FLOATS;
    if (threads == 1 || (double)run->rows * (double)(run->columns * run->depth) < PARALLEL_WORK) {
        run_thread(self, run, memory, 0, 1);
        return;
    }
#pragma omp parallel num_threads(threads)
    run_thread(self, run, memory, omp_get_thread_num(), omp_get_num_threads());
}

/* Of the sums that wait in the workspace for the rest of the epilogue. */
static size_t sums_bytes(const quantized_tactic *self, const nb_sizes *sizes) {
    return self->result.slot != NB_WORKSPACE_SLOT
               ? 0
               : (size_t)nb_dims_volume(nb_shape_evaluate(sizes, &self->result.shape)) *
                     sizeof(float);
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *now) {
    const quantized_tactic *self = (const quantized_tactic *)tactic;
    const nb_step *step = tactic->problem.step;
    nb_quantized_run run = {.rows = nb_evaluate(now->sizes, step->shape.d[ROW]),
                            .columns = nb_expr_low(step->pool, step->w.shape.d[COLUMN]),
                            .w = now->packed};
    if (run.rows <= 0 || run.columns <= 0)
        return NB_OK;
    operands all = operands_of(step, now);
    all.slots[NB_WORKSPACE_SLOT] = (char *)now->workspace + self->scratch_bytes;
    all.room[NB_WORKSPACE_SLOT] = sums_bytes(self, now->sizes);
    NB_TRY(describe_run(self, &all, &run));
    multiply(self, &run, now->workspace);
    if (self->interpreter)
        nb_interpreter_run(
            self->interpreter,
            &(nb_launch){now->sizes, .slots = all.slots, .workspace = now->workspace}, all.room);
    return NB_OK;
}

static nb_status pack(const nb_tactic *tactic, const nb_launch *now) {
    const nb_step *step = tactic->problem.step;
    int64_t columns = nb_expr_low(step->pool, step->w.shape.d[COLUMN]);
    operands all = operands_of(step, now);
    const int8_t *w = locate(&all, &step->w, depth_of(step), columns, false);
    NB_TRY(all.status);
    nb_pack_integers(now->packed, w, depth_of(step), columns, stride_of(&all, &step->w, ROW),
                     stride_of(&all, &step->w, COLUMN), ((const quantized_tactic *)tactic)->loops);
    nb_evict(all.slots[step->w.slot], all.room[step->w.slot]);
    return NB_OK;
}

static size_t workspace_at(const nb_tactic *tactic, const nb_sizes *sizes, const void *binding) {
    const quantized_tactic *self = (const quantized_tactic *)tactic;
    (void)binding;
    return self->scratch_bytes + sums_bytes(self, sizes);
}

static nb_status bind(const nb_tactic *tactic, const nb_sizes *sizes, void **binding) {
    *binding = NULL;
    return nb_step_is_unbounded(tactic->problem.step) ||
                   workspace_at(tactic, sizes, NULL) <= tactic->workspace
               ? NB_OK
               : NB_FAIL(NB_ERROR_UNSUPPORTED, "a matmul's sums are above the workspace limit");
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const quantized_tactic *self = (const quantized_tactic *)tactic;
    nb_launch_count call = {.kernel = NB_CPU_QUANTIZED}, pass = {.kernel = "region"};
    NB_TRY(nb_call_bytes(tactic->problem.step, self->value, &self->result, sizes, &call.bytes));
    NB_TRY(nb_launch_counts_add(counts, call));
    if (!self->interpreter)
        return NB_OK;
    NB_TRY(nb_region_bytes(tactic->problem.step, &self->rest, sizes, &pass.bytes));
    return nb_launch_counts_add(counts, pass);
}

/* ---- Making ---- */

static void destroy(nb_tactic *tactic) {
    quantized_tactic *self = (quantized_tactic *)tactic;
    nb_interpreter_destroy(self->interpreter);
    nb_region_release(&self->rest);
    nb_free(self);
}

static const nb_quantized_loops *widest_loops(const nb_step *step) {
    (void)step;
#ifdef __x86_64__
    if (NB_HAS_AVX512_BYTES)
        return __builtin_cpu_supports("avx512vnni") && !nb_step_has_codes(step)
                   ? &nb_quantized_vnni
                   : &nb_quantized_avx512;
    if (NB_HAS_AVX2)
        return &nb_quantized_avx2;
#endif
    return &nb_quantized_baseline;
}

static nb_status divide_epilogue(quantized_tactic *self) {
    const nb_step *step = self->base.problem.step;
    nb_links links = nb_epilogue_links(step);
    if (links.count && nb_link_is_bias(step, links.items) && links.items->view.type == NB_FLOAT32) {
        self->bias = links.items->view;
        self->value = links.items->instruction;
    }
    int direct = nb_find_direct_store(step, true, &self->result);
    if (direct < 0)
        self->result = nb_dense_view(step->pool, NB_WORKSPACE_SLOT, NB_FLOAT32, step->shape,
                                     nb_step_library_order(step));
    nb_step rest = nb_without_done_store(step, direct, self->value);
    if (!rest.epilogue.store_count)
        return NB_OK;
    NB_TRY(nb_finishing_region(&rest, self->value, &self->result, &self->rest));
    return nb_interpreter_create(&self->rest, self->base.device->info.processors,
                                 &self->interpreter);
}

static void size_workspace(quantized_tactic *self) {
    const nb_problem *problem = &self->base.problem;
    nb_expr_pool *pool = problem->step->pool;
    self->thread_floats = lay_out(problem->step, NULL, &(nb_quantized_scratch){0});
    size_t bytes =
        (size_t)(self->thread_floats * self->base.device->info.processors + LINE_FLOATS) *
        sizeof(float);
    if (self->interpreter && nb_interpreter_workspace(self->interpreter) > bytes)
        bytes = nb_interpreter_workspace(self->interpreter);
    self->base.workspace = self->scratch_bytes = bytes;
    if (self->result.slot != NB_WORKSPACE_SLOT || bytes > problem->workspace_limit ||
        nb_step_is_unbounded(problem->step))
        return;
    size_t sums =
        (size_t)nb_larger(nb_expr_high(pool, nb_shape_volume(pool, &self->result.shape)), 0);
    size_t most = (problem->workspace_limit - bytes) / sizeof(float);
    self->base.reach = sums <= most ? NB_REACH_ALL : NB_REACH_SOME;
    self->base.workspace += (sums <= most ? sums : most) * sizeof(float);
}

nb_status nb_cpu_make_quantized(nb_device *device, const nb_problem *problem, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.bind = bind,
                                              .launch = launch,
                                              .destroy = destroy,
                                              .count = count,
                                              .pack = pack,
                                              .workspace_at = workspace_at};
    if (!applies(problem->step))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the tactic \"" NB_CPU_QUANTIZED "\" does not do %s",
                       nb_step_label(problem->step).text);
    quantized_tactic *self =
        nb_tactic_create(sizeof *self, &methods, device, problem, NB_CPU_QUANTIZED);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = divide_epilogue(self);
    if (status != NB_OK) {
        destroy(&self->base);
        return status;
    }
    const nb_step *step = problem->step;
    self->loops = widest_loops(step);
    int64_t panels =
        nb_divide_up(nb_expr_low(step->pool, step->w.shape.d[COLUMN]), self->loops->width);
    if (!nb_step_has_codes(step))
        self->base.packed =
            (size_t)(panels * nb_integer_panel_size(depth_of(step), self->loops->width));
    size_workspace(self);
    *tactic = &self->base;
    return NB_OK;
}
