/* Memory sets the pace, and a core fetches most from it when it follows several streams that lie
 * far apart. So each task reads four quarters of its weights side by side. The tasks do not depend
 * on the number of threads, and so neither do the results. The interpreter does the epilogue. */
#include "targets/cpu/gemv.h"
#include "ir/step/cost.h"
#include "ir/step/generate.h"
#include "targets/cpu/bounds.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/interpreter/clones.h"

enum { BATCH, ROW, COLUMN };
enum { MOST_ROWS = 4, STREAMS = 4, LANES = 16, LEAST_SIDE = 64, LEAST_WEIGHTS = 1 << 16 };

/* Where a weight's neighbours in memory are other columns, the sum has parts. */
enum { PARTS = 8, TASK_COLUMNS = 4096, TASK_WEIGHTS = 1 << 16 };

/* The workspace has the interpreter's scratch, and then the sums of each part. */
typedef struct {
    nb_tactic base;
    nb_view sums;
    nb_region rest;
    nb_interpreter *interpreter;
    size_t scratch_bytes;
} gemv_tactic;

/* Some columns of all rows, over some of the depth. */
typedef struct {
    const float *x, *w;
    float *sums;
    int64_t rows, depth, columns, x_pitch, w_pitch, sums_pitch;
} task;

/* ---- The loops ---- */

NB_INLINE void add_up_columns(const task *t, const float *x, float *sums, int64_t first,
                              int64_t apart, int count) {
    const float *w = t->w + first * t->w_pitch;
    float lanes[STREAMS][LANES] = {{0}};
    int64_t k = 0;
    for (; k + LANES <= t->depth; k += LANES)
        for (int i = 0; i < count; i++) {
#pragma omp simd
            for (int lane = 0; lane < LANES; lane++)
                lanes[i][lane] += x[k + lane] * w[i * apart * t->w_pitch + k + lane];
        }
    for (int i = 0; i < count; i++) {
        float sum = 0;
        for (int lane = 0; lane < LANES; lane++)
            sum += lanes[i][lane];
        for (int64_t rest = k; rest < t->depth; rest++)
            sum += x[rest] * w[i * apart * t->w_pitch + rest];
        sums[first + i * apart] = sum;
    }
}

NB_INLINE void nb_gemv_along_depth_body(const task *t) {
    int64_t apart = t->columns / STREAMS;
    for (int64_t column = 0; column < apart; column++)
        for (int64_t row = 0; row < t->rows; row++)
            add_up_columns(t, t->x + row * t->x_pitch, t->sums + row * t->sums_pitch, column, apart,
                           STREAMS);
    for (int64_t column = apart * STREAMS; column < t->columns; column++)
        for (int64_t row = 0; row < t->rows; row++)
            add_up_columns(t, t->x + row * t->x_pitch, t->sums + row * t->sums_pitch, column, 0, 1);
}

NB_INLINE void add_terms(const task *t, int64_t first, int64_t apart, int count) {
    const float *w = t->w + first * t->w_pitch;
    int64_t columns = t->columns, stride = apart * t->w_pitch;
    for (int64_t row = 0; row < t->rows; row++) {
        float *sums = t->sums + row * t->sums_pitch, x[STREAMS];
        for (int i = 0; i < count; i++)
            x[i] = t->x[row * t->x_pitch + first + i * apart];
#pragma omp simd
        for (int64_t column = 0; column < columns; column++)
            sums[column] += count == 1
                                ? x[0] * w[column]
                                : x[0] * w[column] + x[1] * w[stride + column] +
                                      x[2] * w[2 * stride + column] + x[3] * w[3 * stride + column];
    }
}

NB_INLINE void nb_gemv_along_columns_body(const task *t) {
    int64_t apart = t->depth / STREAMS;
    for (int64_t row = 0; row < t->rows; row++)
        memset(t->sums + row * t->sums_pitch, 0, (size_t)t->columns * sizeof *t->sums);
    for (int64_t k = 0; k < apart; k++)
        add_terms(t, k, apart, STREAMS);
    for (int64_t k = apart * STREAMS; k < t->depth; k++)
        add_terms(t, k, 0, 1);
}

void nb_gemv_along_depth(const task *t), nb_gemv_along_columns(const task *t);
NB_CLONE(nb_gemv_along_depth, (const task *t), (t))
NB_CLONE(nb_gemv_along_columns, (const task *t), (t))

/* ---- Running ---- */

static bool runs_along_depth(const nb_step *step) {
    return step->w.strides[ROW] == NB_ONE;
}

static void multiply(task all, bool along_depth, int threads) {
    int64_t parts = along_depth ? 1 : PARTS, results = all.rows * all.columns;
    int64_t width = along_depth
                        ? STREAMS * nb_divide_up(TASK_WEIGHTS / STREAMS, all.depth)
                        : nb_divide_up(all.columns, nb_divide_up(all.columns, TASK_COLUMNS));
    int64_t tiles = nb_divide_up(all.columns, width);
#pragma omp parallel for schedule(static) num_threads(threads)
    for (int64_t i = 0; i < parts * tiles; i++) {
        int64_t part = i / tiles, column = i % tiles * width, first = all.depth * part / parts;
        task own = all;
        own.x += first;
        own.w += along_depth ? column * all.w_pitch : first * all.w_pitch + column;
        own.sums += part * results + column;
        own.depth = all.depth * (part + 1) / parts - first;
        own.columns = nb_smaller(width, all.columns - column);
        (along_depth ? nb_gemv_along_depth : nb_gemv_along_columns)(&own);
    }
    for (int64_t part = 1; part < parts; part++) {
#pragma omp simd
        for (int64_t i = 0; i < results; i++)
            all.sums[i] += all.sums[part * results + i];
    }
}

static const float *start_of(const nb_launch *now, const nb_view *view) {
    return (const float *)now->slots[view->slot] + nb_evaluate(now->sizes, view->offset);
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *now) {
    const gemv_tactic *self = (const gemv_tactic *)tactic;
    const nb_step *step = tactic->problem.step;
    void *slots[NB_WORKSPACE_SLOT + 1] = {0};
    size_t room[NB_WORKSPACE_SLOT + 1];
    memcpy((void *)slots, (const void *)now->slots, (size_t)step->operand_count * sizeof *slots);
    nb_step_bounds(step, now->sizes, room);
    slots[NB_WORKSPACE_SLOT] = (char *)now->workspace + self->scratch_bytes;
    room[NB_WORKSPACE_SLOT] = tactic->workspace - self->scratch_bytes;
    nb_dims x = nb_shape_evaluate(now->sizes, &step->x.shape);
    nb_dims w = nb_shape_evaluate(now->sizes, &step->w.shape);
    if (x.d[COLUMN] != w.d[ROW] || x.d[ROW] != nb_evaluate(now->sizes, step->shape.d[ROW]))
        return NB_INVALID("at these shapes the extents of a matmul's operands differ");
    NB_TRY(nb_check_view(&step->x, now->sizes, room));
    NB_TRY(nb_check_view(&step->w, now->sizes, room));
    bool along_depth = runs_along_depth(step);
    multiply((task){start_of(now, &step->x), start_of(now, &step->w), slots[NB_WORKSPACE_SLOT],
                    x.d[ROW], w.d[ROW], w.d[COLUMN], nb_evaluate(now->sizes, step->x.strides[ROW]),
                    nb_evaluate(now->sizes, step->w.strides[along_depth ? COLUMN : ROW]),
                    w.d[COLUMN]},
             along_depth, tactic->device->info.processors);
    nb_interpreter_run(self->interpreter,
                       &(nb_launch){now->sizes, .slots = slots, .workspace = now->workspace}, room);
    return NB_OK;
}

static nb_status bind(const nb_tactic *tactic, const nb_sizes *sizes, void **binding) {
    *binding = NULL;
    return nb_evaluate(sizes, tactic->problem.step->shape.d[ROW]) <= MOST_ROWS
               ? NB_OK
               : NB_ERROR_UNSUPPORTED;
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const gemv_tactic *self = (const gemv_tactic *)tactic;
    void *binding;
    NB_TRY(bind(tactic, sizes, &binding));
    nb_launch_count call = {.kernel = NB_CPU_GEMV}, pass = {.kernel = "region"};
    NB_TRY(nb_call_bytes(tactic->problem.step, 0, &self->sums, sizes, &call.bytes));
    NB_TRY(nb_region_bytes(tactic->problem.step, &self->rest, sizes, &pass.bytes));
    NB_TRY(nb_launch_counts_add(counts, call));
    return nb_launch_counts_add(counts, pass);
}

/* ---- Making ---- */

bool nb_cpu_gemv_applies(const nb_step *step) {
    if (step->kind != NB_STEP_MATMUL || step->x.type != NB_FLOAT32 || step->w.type != NB_FLOAT32)
        return false;
    nb_dims w = nb_shape_to_dims(step->pool, &step->w.shape);
    return step->operands[step->w.slot].constant && step->shape.d[BATCH] == NB_ONE &&
           nb_expr_low(step->pool, step->shape.d[ROW]) <= MOST_ROWS && w.d[ROW] >= LEAST_SIDE &&
           w.d[COLUMN] >= LEAST_SIDE && w.d[ROW] * w.d[COLUMN] >= LEAST_WEIGHTS &&
           step->shape.d[COLUMN] == step->w.shape.d[COLUMN] && step->x.strides[COLUMN] == NB_ONE &&
           (runs_along_depth(step) || step->w.strides[COLUMN] == NB_ONE);
}

static void destroy(nb_tactic *tactic) {
    gemv_tactic *self = (gemv_tactic *)tactic;
    nb_interpreter_destroy(self->interpreter);
    nb_region_release(&self->rest);
    nb_free(self);
}

static nb_status set_up(gemv_tactic *self) {
    const nb_step *step = self->base.problem.step;
    self->sums = nb_dense_view(step->pool, NB_WORKSPACE_SLOT, NB_FLOAT32, step->shape,
                               nb_step_library_order(step));
    NB_TRY(nb_finishing_region(step, 0, &self->sums, &self->rest));
    NB_TRY(
        nb_interpreter_create(&self->rest, self->base.device->info.processors, &self->interpreter));
    int64_t sums = (runs_along_depth(step) ? 1L : PARTS) * MOST_ROWS *
                   nb_expr_low(step->pool, step->shape.d[COLUMN]);
    self->scratch_bytes =
        nb_round_up(nb_interpreter_workspace(self->interpreter), NB_MEMORY_ALIGNMENT);
    self->base.workspace = self->scratch_bytes + (size_t)sums * sizeof(float);
    if (nb_expr_high(step->pool, step->shape.d[ROW]) > MOST_ROWS)
        self->base.reach = NB_REACH_FEW;
    return NB_OK;
}

nb_status nb_cpu_make_gemv(nb_device *device, const nb_problem *problem, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .bind = bind, .launch = launch, .destroy = destroy, .count = count};
    if (!nb_cpu_gemv_applies(problem->step))
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "the tactic \"" NB_CPU_GEMV "\" does not do %s",
                       nb_step_label(problem->step).text);
    gemv_tactic *self = nb_tactic_create(sizeof *self, &methods, device, problem, NB_CPU_GEMV);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = set_up(self);
    if (status == NB_OK)
        *tactic = &self->base;
    else
        destroy(&self->base);
    return status;
}
