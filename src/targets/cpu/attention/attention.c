/* The tactic: it checks a run's sizes, and shares out its blocks among the threads. */
#include "targets/cpu/attention/attention.h"
#include "targets/cpu/attention/block.h"
#include "targets/cpu/bounds.h"
#include "targets/cpu/interpreter/clones.h"
#include <math.h>
#include <omp.h>
#include <stdatomic.h>

enum { BATCH, HEAD, ROW, COLUMN }; /* the axes of q, k, v and the mask */
enum { MOST_ROWS = 256, LINE_FLOATS = 16, PARALLEL_WORK = 1 << 18 };
enum { LEAST_PART = 256, MOST_PARTS = 64 }; /* keys; of all matrices together */

typedef void attender(const nb_attention_block *block);

typedef struct {
    nb_tactic base;
    attender *attend;
    bool skips_future;
    int64_t most_rows;     /* of a block */
    int64_t thread_floats; /* of the workspace */
} attention_tactic;

/* Transposing q and the result costs more than storing the scores does, where a head has far more
 * elements than there are keys. Small matrices lose more by being separate matmuls. */
bool nb_cpu_fuses_attention(const nb_device *device, const nb_attention_sizes *sizes) {
    enum { MOST_HEAD_SIZE = 512, SMALL_MATRIX = 1 << 14 };
    (void)device;
    int64_t size = nb_larger(sizes->head_size, sizes->value_head_size);
    return size <= MOST_HEAD_SIZE &&
           (sizes->most_keys > size / 8 || sizes->most_rows < SMALL_MATRIX / size);
}

static int64_t fixed_extent(const nb_step *step, const nb_view *view, int axis) {
    return nb_expr_low(step->pool, view->shape.d[axis]);
}

/* Gives the floats that it takes. With no `memory`, it only counts them. */
static int64_t lay_out(const attention_tactic *self, float *memory, nb_attention_scratch *own) {
    const nb_step *step = self->base.problem.step;
    int size = (int)fixed_extent(step, &step->x, COLUMN);
    int width = (int)fixed_extent(step, &step->v, COLUMN);
    int64_t rows = self->most_rows, used = 0;
    int64_t keys =
        nb_smaller(nb_larger(nb_expr_high(step->pool, step->w.shape.d[ROW]), 1), NB_KEY_RUN);
    const struct {
        float **part;
        int64_t floats;
    } parts[] = {{&own->queries, rows * size},
                 {&own->sums, rows * width},
                 {&own->peaks, rows},
                 {&own->totals, rows},
                 {&own->keys, keys * nb_attention_pitch(size)},
                 {&own->values, keys * nb_attention_pitch(width)},
                 {&own->scores, nb_larger(keys, 2) * NB_WIDEST_PANEL},
                 {&own->mask, keys * NB_WIDEST_PANEL},
                 {&own->staged, nb_larger(keys, nb_larger(size, width)) * NB_WIDEST_PANEL}};
    for (size_t i = 0; i < NB_COUNT(parts); i++) {
        *parts[i].part = memory ? memory + used : NULL;
        used += parts[i].floats;
    }
    return used;
}

/* ---- A run's sizes ---- */

static nb_status find_operand(const nb_view *view, nb_dims expected, const nb_launch *launch,
                              const size_t *room, nb_attention_operand *operand) {
    nb_dims dims = nb_shape_evaluate(launch->sizes, &view->shape);
    int64_t strides[4];
    for (int axis = 0; axis < 4; axis++) {
        if (dims.d[axis] != expected.d[axis])
            return NB_INVALID("at these shapes the extents of an attention's operands differ");
        strides[axis] = dims.d[axis] > 1 ? nb_evaluate(launch->sizes, view->strides[axis]) : 0;
    }
    if (dims.d[ROW] == 0 || dims.d[COLUMN] == 0) /* there are no keys */
        return NB_OK;
    NB_TRY(nb_check_view(view, launch->sizes, room));
    int64_t offset = nb_evaluate(launch->sizes, view->offset) * (int64_t)nb_type_size(view->type);
    *operand = (nb_attention_operand){(char *)launch->slots[view->slot] + offset,
                                      view->type,
                                      strides[BATCH],
                                      strides[HEAD],
                                      strides[ROW],
                                      strides[COLUMN]};
    return NB_OK;
}

static nb_status describe_run(const attention_tactic *self, const nb_launch *launch,
                              nb_attention_run *run) {
    const nb_step *step = self->base.problem.step;
    nb_dims q = nb_shape_evaluate(launch->sizes, &step->x.shape);
    int64_t batch = q.d[BATCH], heads = q.d[HEAD], groups = fixed_extent(step, &step->w, HEAD);
    int64_t keys = nb_evaluate(launch->sizes, step->w.shape.d[ROW]);
    int64_t width = fixed_extent(step, &step->v, COLUMN);
    *run = (nb_attention_run){
        .groups = groups,
        .group_size = heads / groups,
        .keys = keys,
        .head_size = (int)q.d[COLUMN],
        .value_head_size = (int)width,
        .scale = (float)step->attributes.scale,
        .cap = (float)step->attributes.cap,
        .fill = (float)step->attributes.fill.real,
        .replaces_below = step->attributes.code == NB_SELECT ? (float)NB_ABSORBING : -INFINITY,
        .is_causal = step->attributes.causal,
        .skips_future = self->skips_future,
        .causal_offset = nb_evaluate(launch->sizes, step->attributes.value),
        .zeroed_rows = (nb_zeroed_rows)step->attributes.zeroed_rows};
    if (keys > nb_expr_high(step->pool, step->w.shape.d[ROW]))
        return NB_INVALID("at these shapes an attention has more keys than its profile allows");
    if (batch <= 0 || q.d[ROW] <= 0)
        return NB_OK;
    size_t room[NB_MAX_SLOTS];
    nb_step_bounds(step, launch->sizes, room);
    nb_view result = step->operands[0].view; /* with its axes in the order of q's */
    result.shape.d[HEAD] = step->shape.d[ROW];
    result.shape.d[ROW] = step->shape.d[HEAD];
    result.strides[HEAD] = step->operands[0].view.strides[ROW];
    result.strides[ROW] = step->operands[0].view.strides[HEAD];
    NB_TRY(
        find_operand(&result, NB_DIMS(batch, heads, q.d[ROW], width), launch, room, &run->result));
    NB_TRY(find_operand(&step->x, q, launch, room, &run->q));
    NB_TRY(
        find_operand(&step->w, NB_DIMS(batch, groups, keys, q.d[COLUMN]), launch, room, &run->k));
    NB_TRY(find_operand(&step->v, NB_DIMS(batch, groups, keys, width), launch, room, &run->v));
    if (step->mask.type)
        NB_TRY(find_operand(&step->mask, NB_DIMS(batch, heads, q.d[ROW], keys), launch, room,
                            &run->mask));
    if (step->bounds.type)
        NB_TRY(find_operand(&step->bounds, NB_DIMS(batch, heads, q.d[ROW], 2), launch, room,
                            &run->bounds));
    if (step->sinks.type)
        NB_TRY(find_operand(&step->sinks, NB_DIMS(batch, heads, q.d[ROW], 1), launch, room,
                            &run->sinks));
    run->matrices = batch * groups;
    run->rows = q.d[ROW] * run->group_size;
    run->causal_offset = nb_larger(nb_smaller(run->causal_offset, keys), -q.d[ROW]);
    return NB_OK;
}

/* ---- Running ---- */

/* Large blocks copy the keys less often, and small ones keep all threads busy to the end. */
static int64_t blocks_of_matrix(const attention_tactic *self, const nb_attention_run *run,
                                int threads) {
    enum { BLOCKS_EACH = 4 };
    int64_t wanted = threads > 1 ? nb_divide_up((int64_t)BLOCKS_EACH * threads, run->matrices) : 1;
    return nb_larger(nb_divide_up(run->rows, self->most_rows),
                     nb_smaller(wanted, nb_divide_up(run->rows, NB_WIDEST_PANEL)));
}

/* How a run is shared out: each matrix has `blocks` of rows, or else its keys have `parts`. */
typedef struct {
    int64_t blocks;
    int parts;
    float *records;
} division;

/* The last rows go first, since causal ones take longest. */
static nb_attention_block find_block(const attention_tactic *self, const nb_attention_run *run,
                                     division by, int64_t number, float *memory) {
    int64_t matrix = number / by.parts / by.blocks, own = by.blocks - 1 - number % by.blocks;
    int64_t panels = nb_divide_up(run->rows, NB_WIDEST_PANEL);
    int64_t each = panels / by.blocks, longer = panels % by.blocks;
    nb_attention_block block = {.run = run,
                                .item = matrix / run->groups,
                                .group = matrix % run->groups,
                                .first_row =
                                    (own * each + nb_smaller(own, longer)) * NB_WIDEST_PANEL,
                                .part = (int)(number % by.parts),
                                .parts = by.parts};
    block.rows =
        (int)nb_smaller((each + (own < longer)) * NB_WIDEST_PANEL, run->rows - block.first_row);
    if (by.parts > 1)
        block.records = by.records + number * run->rows * (run->value_head_size + 2);
    lay_out(self, memory, &block.scratch);
    return block;
}

static void run_block(const attention_tactic *self, const nb_attention_run *run, division by,
                      int64_t number, float *memory) {
    nb_attention_block block = find_block(self, run, by, number, memory);
    self->attend(&block);
}

/* Where few rows have bounds, the most keys that a matrix has to visit; else all. */
static int64_t longest_way(const attention_tactic *self, const nb_attention_run *run) {
    if (!run->bounds.data || run->rows > NB_FEW_ROWS)
        return run->keys;
    int64_t longest = 0;
    for (int64_t matrix = 0; matrix < run->matrices; matrix++) {
        nb_attention_block block = find_block(self, run, (division){1, 1, NULL}, matrix, NULL);
        nb_key_span span = nb_keys_to_visit(&block, 0, block.rows);
        longest = nb_larger(longest, span.end - span.first);
    }
    return longest;
}

/* The number of threads has no say, so that results do not depend on it. */
static int parts_of_keys(const nb_attention_run *run, int64_t keys) {
    int parts = 1;
    while (run->rows <= NB_FEW_ROWS && keys / parts / 2 >= LEAST_PART &&
           2 * run->matrices * parts <= MOST_PARTS)
        parts *= 2;
    return parts;
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *now) {
    const attention_tactic *self = (const attention_tactic *)tactic;
    nb_attention_run run;
    NB_TRY(describe_run(self, now, &run));
    if (!run.matrices)
        return NB_OK;
    float *memory = now->workspace;
    memory += -((uintptr_t)memory / sizeof(float)) % LINE_FLOATS;
    int64_t keys = longest_way(self, &run), processors = tactic->device->info.processors;
    double work = 2.0 * (double)(run.matrices * run.rows) * (double)keys *
                  (run.head_size + run.value_head_size);
    int threads = work < PARALLEL_WORK ? 1 : (int)processors;
    division by = {blocks_of_matrix(self, &run, threads), parts_of_keys(&run, keys),
                   memory + processors * self->thread_floats};
    int64_t count = run.matrices * by.blocks * by.parts;
    if (threads == 1 || count == 1) {
        for (int64_t i = 0; i < count; i++)
            run_block(self, &run, by, i, memory);
    } else {
        atomic_llong next = 0;
#pragma omp parallel num_threads(threads)
        for (int64_t i; (i = next++) < count;)
            run_block(self, &run, by, i, memory + omp_get_thread_num() * self->thread_floats);
    }
    for (int64_t i = 0; by.parts > 1 && i < count; i += by.parts) {
        nb_attention_block block = find_block(self, &run, by, i, memory);
        nb_combine_parts(&block);
    }
    return NB_OK;
}

static void destroy(nb_tactic *tactic) {
    nb_free(tactic);
}

static attender *widest_attender(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return nb_attend_avx512;
    if (NB_HAS_AVX2)
        return nb_attend_avx2;
#endif
    return nb_attend_baseline;
}

nb_status nb_cpu_make_attention(nb_device *device, const nb_problem *problem, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.launch = launch, .destroy = destroy};
    const nb_step *step = problem->step;
    attention_tactic *self =
        nb_tactic_create(sizeof *self, &methods, device, problem, NB_GENERATED);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    int64_t queries =
        nb_smaller(nb_larger(nb_expr_high(step->pool, step->x.shape.d[ROW]), 1), MOST_ROWS);
    int64_t rows =
        queries * fixed_extent(step, &step->x, HEAD) / fixed_extent(step, &step->w, HEAD);
    self->attend = widest_attender();
    self->skips_future = nb_step_skips_future(step);
    self->most_rows = nb_divide_up(nb_smaller(rows, MOST_ROWS), NB_WIDEST_PANEL) * NB_WIDEST_PANEL;
    self->thread_floats = lay_out(self, NULL, &(nb_attention_scratch){0});
    self->base.workspace =
        (size_t)(self->thread_floats * device->info.processors + LINE_FLOATS) * sizeof(float);
    if (nb_expr_high(step->pool, step->w.shape.d[ROW]) / 2 >= LEAST_PART)
        self->base.workspace += (size_t)(MOST_PARTS * nb_smaller(rows, NB_FEW_ROWS) *
                                         (fixed_extent(step, &step->v, COLUMN) + 2)) *
                                sizeof(float);
    *tactic = &self->base;
    return NB_OK;
}
