/* Tactics for attention.cu, "attention warps=4 tiles=1 keys=64 stages=2", with " slices=2" where
 * that many blocks share a row's columns. "attention plain=1" is the generated form, but it splits
 * long keys as the others do. All serve any batch and lengths. few_rows.c may add to a spec. */
#include "targets/cuda/kernels/attention/attention.h"
#include "ir/step/cost.h"

extern const char nb_source_attention[];

enum { MOST_WARPS = 8, MOST_SLICES = 8, MOST_ACCUMULATORS = 160, REGISTER_FILE = 65536 };
enum { MOST_RESIDENT = 16 }; /* blocks on a multiprocessor, on every card */

typedef struct {
    int64_t warps, tiles, keys, stages, slices;
} tiling;

/* What decides whether a tiling fits. */
typedef struct {
    int64_t head_size, value_head_size, most_keys;
    int64_t element_bytes, result_bytes;
} geometry;

typedef struct {
    nb_tactic base;
    nb_kernel_call attending, few_rows, combining; /* a run has one of the first two */
} attention_tactic;

/* ---- Which tilings fit ---- */

static geometry geometry_of(const nb_step *step) {
    return (geometry){nb_fixed_extent(step, step->x.shape.d[NB_DEPTH_AXIS]),
                      nb_fixed_extent(step, step->v.shape.d[NB_DEPTH_AXIS]),
                      nb_expr_most(step->pool, step->w.shape.d[NB_ROW_AXIS]),
                      (int64_t)nb_type_size(step->x.type),
                      (int64_t)nb_type_size(step->operands[0].view.type)};
}

static bool has_matrix_units(const nb_cuda_device *device, nb_type type, bool allows_tf32) {
    return type == NB_FLOAT16 ? device->architecture >= 75
                              : device->architecture >= 80 && (type == NB_BFLOAT16 || allows_tf32);
}

/* Of v, for one block. */
static int64_t columns_of(const geometry *g, tiling t) {
    return nb_smaller(8 * nb_divide_up(g->value_head_size, 8 * t.slices), g->value_head_size);
}

static int64_t padded_bytes(const geometry *g, int64_t elements) {
    return 32 * nb_divide_up(elements * g->element_bytes, 32);
}

static int64_t padded_columns(const geometry *g, tiling t) {
    return padded_bytes(g, columns_of(g, t)) / g->element_bytes;
}

/* The kernel's `Tiles`, without the stages that the most keys would leave untouched. */
static int64_t shared_bytes(const geometry *g, tiling t) {
    int64_t key = padded_bytes(g, g->head_size), value = padded_bytes(g, columns_of(g, t));
    int64_t row = nb_larger(key, padded_columns(g, t) * g->result_bytes);
    int64_t keys = nb_smaller(g->most_keys, t.stages * t.keys);
    return 16 * t.tiles * t.warps * (row + 16) +
           nb_divide_up(keys, t.keys) * t.keys * (key + value + 36);
}

/* The registers of a thread that hold scores and results. */
static int64_t accumulators_of(const geometry *g, tiling t) {
    return t.tiles * (t.keys + padded_columns(g, t)) / 2;
}

static bool fits(const nb_cuda_device *device, const geometry *g, tiling t) {
    return t.warps >= 1 && t.warps <= MOST_WARPS && t.tiles >= 1 && t.tiles <= 2 && t.keys >= 16 &&
           t.keys <= 128 && t.keys % 16 == 0 && t.stages >= 2 && t.stages <= 8 && t.slices >= 1 &&
           t.slices <= MOST_SLICES && accumulators_of(g, t) <= MOST_ACCUMULATORS &&
           shared_bytes(g, t) <= (int64_t)device->shared_limit;
}

/* As many as shared memory allows and leave each thread the registers that it needs. */
static int64_t resident_blocks(const nb_cuda_device *device, const nb_step *step, tiling t) {
    geometry g = geometry_of(step);
    int64_t others =
        56 + 8 * t.tiles + (t.keys > 64 ? 16 : 0) + (nb_step_mask_has_rows(step) ? 32 : 0);
    int64_t warps = 4 * (REGISTER_FILE / 4 / 32 / (accumulators_of(&g, t) + others));
    int64_t blocks =
        nb_smaller(warps / t.warps, (int64_t)device->shared_limit / shared_bytes(&g, t));
    return nb_larger(nb_smaller(blocks, MOST_RESIDENT), 1);
}

/* Two matmuls are quicker than blocks that compute the same scores for different columns, or that
 * have too few warps. That does not count where launches take most of the time, where most warps
 * would have no rows, or where the scores might not fit the device's memory. */
bool nb_cuda_fuses_attention(const nb_device *base, const nb_attention_sizes *sizes) {
    enum {
        MOST_HEAD_SIZE = 512,
        MOST_QUICK_SIZE = 256,
        FEW_SCORES = 1 << 14,
        MANY_SCORES = 1 << 28
    };
    const nb_cuda_device *device = (const nb_cuda_device *)base;
    int64_t size = nb_larger(sizes->head_size, sizes->value_head_size);
    int64_t bytes = (int64_t)nb_type_size(sizes->type);
    geometry g = {sizes->head_size, sizes->value_head_size, INT64_MAX, bytes, bytes};
    bool is_plain = !has_matrix_units(device, sizes->type, sizes->allows_tf32);
    tiling least = {sizes->most_rows <= 16 ? 1 : 4, 1, 16, 2, 1};
    if (size > MOST_HEAD_SIZE)
        return false;
    if (size <= MOST_QUICK_SIZE && (is_plain || fits(device, &g, least)))
        return true;
    g.result_bytes = sizeof(float);
    return (sizes->most_scores <= FEW_SCORES || sizes->most_scores > MANY_SCORES) &&
           (is_plain || fits(device, &g, (tiling){1, 1, 16, 2, MOST_SLICES}));
}

/* ---- Proposing ---- */

enum { LIST_LENGTH = 11 };

/* Whether one warp has all rows of a block, and a long way to go. */
static bool has_few_rows(const nb_problem *problem) {
    return nb_evaluate(problem->opt, nb_attention_rows(problem->step)) <= 16 &&
           nb_evaluate(problem->opt, problem->step->w.shape.d[NB_ROW_AXIS]) >= NB_LEAST_SPLIT_KEYS;
}

/* Likeliest first, and the smallest last. 0 warps stands for even_warps. */
static const tiling *tilings_for(const nb_cuda_device *device, const nb_problem *problem) {
    // clang-format off
    /* With work for every multiprocessor, what counts is reading each key for many rows. */
    static const tiling busy[LIST_LENGTH] = {
        {0, 1, 64, 2, 1}, {4, 2, 64, 2, 1}, {4, 1, 64, 2, 1}, {4, 2, 32, 3, 1}, {0, 1, 64, 4, 1},
        {0, 2, 64, 3, 1}, {0, 1, 32, 3, 1}, {4, 1, 32, 2, 1}, {4, 1, 16, 2, 1}, {2, 1, 16, 2, 1},
        {1, 1, 16, 2, 1}};
    /* With less, it is having all keys on their way at once. */
    static const tiling idle[LIST_LENGTH] = {
        {4, 1, 64, 3, 1}, {4, 1, 128, 2, 1}, {2, 1, 128, 2, 1}, {4, 1, 64, 5, 1}, {2, 1, 64, 5, 1},
        {3, 1, 64, 3, 1}, {4, 1, 32, 3, 1}, {4, 1, 32, 2, 1}, {4, 1, 16, 2, 1}, {2, 1, 16, 2, 1},
        {1, 1, 16, 2, 1}};
    /* Where one warp has all rows and the others only copy, several blocks have to fit. */
    static const tiling few_rows[LIST_LENGTH] = {
        {4, 1, 32, 3, 1}, {2, 1, 32, 3, 1}, {4, 1, 64, 2, 1}, {4, 1, 64, 3, 1}, {4, 1, 32, 2, 1},
        {2, 1, 64, 2, 1}, {2, 1, 32, 2, 1}, {2, 1, 16, 4, 1}, {4, 1, 16, 2, 1}, {2, 1, 16, 2, 1},
        {1, 1, 16, 2, 1}};
    /* Likewise where a thread waits for its copies, so that further stages hide nothing. */
    static const tiling waiting[LIST_LENGTH] = {
        {4, 1, 32, 2, 1}, {0, 1, 32, 2, 1}, {0, 1, 64, 2, 1}, {4, 2, 32, 2, 1}, {4, 1, 64, 2, 1},
        {4, 2, 64, 2, 1}, {2, 1, 64, 2, 1}, {0, 1, 16, 2, 1}, {4, 1, 16, 2, 1}, {2, 1, 16, 2, 1},
        {1, 1, 16, 2, 1}};
    // clang-format on
    const nb_step *step = problem->step;
    if (has_few_rows(problem))
        return few_rows;
    if (device->architecture < 80)
        return waiting;
    return nb_evaluate(problem->opt, nb_attention_blocks(step, 64)) > device->base.info.processors
               ? busy
               : idle;
}

/* The warps of a block, if the rows are shared out evenly among as few blocks as will do. */
static int64_t even_warps(int64_t rows, int64_t tiles) {
    int64_t warps = nb_larger(nb_divide_up(rows, 16 * tiles), 4);
    return nb_divide_up(warps, nb_divide_up(warps, MOST_WARPS));
}

static nb_key_split split_plain(const nb_cuda_device *device, const nb_problem *problem) {
    enum { RESIDENT = 4 };
    nb_expr blocks = nb_attention_blocks(problem->step, nb_plain_attention_rows(problem->step));
    return nb_split_keys(device, problem, blocks, RESIDENT);
}

static nb_status propose(nb_cuda_device *device, const nb_problem *problem, nb_specs *specs) {
    const nb_step *step = problem->step;
    if (!has_matrix_units(device, step->x.type, step->allows_tf32))
        return split_plain(device, problem).workspace ? nb_specs_add(specs, "attention plain=1")
                                                      : NB_OK;
    const tiling *tilings = tilings_for(device, problem);
    geometry g = geometry_of(step);
    nb_label endings[NB_FEW_ROWS_TILINGS + 1] = {{""}};
    int ending_count = nb_few_rows_specs(device, problem, endings);
    int count = 0, most = 2 * problem->level + 1;
    /* The tuner times `opt`, so only the kernel that runs there has rivals. The last is none. */
    bool tunes_few_rows =
        ending_count && nb_evaluate(problem->opt, nb_attention_has_few_rows(step));
    for (int slices = 1; slices <= MOST_SLICES && !count; slices *= 2) {
        for (int i = 0; i < LIST_LENGTH && count < most; i++) {
            tiling t = tilings[i];
            t.warps = t.warps
                          ? t.warps
                          : even_warps(nb_evaluate(problem->opt, nb_attention_rows(step)), t.tiles);
            t.slices = slices;
            if (!fits(device, &g, t) ||
                (has_few_rows(problem) && t.warps > 1 && resident_blocks(device, step, t) < 2))
                continue;
            nb_label more = {""};
            if (slices > 1)
                nb_label_append(&more, " slices=%d", slices);
            for (int k = 0; k <= (tunes_few_rows ? ending_count : 0) && count < most; k++, count++)
                NB_TRY(nb_specs_add(specs, "attention warps=%d tiles=%d keys=%d stages=%d%s%s",
                                    (int)t.warps, (int)t.tiles, (int)t.keys, (int)t.stages,
                                    more.text, endings[k].text));
            if (tunes_few_rows)
                return NB_OK;
        }
    }
    return NB_OK;
}

/* ---- Making ---- */

/* The kernel for the runs in which `serves` holds. */
static nb_status describe(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                          nb_expr serves, nb_key_split *split, nb_kernel_call *call) {
    const nb_step *step = problem->step;
    if (nb_spec_number(spec, "plain", 0)) {
        *split = split_plain(device, problem);
        return nb_plain_attention_call(device, step, split->parts, call);
    }
    tiling t = {nb_spec_number(spec, "warps", 0), nb_spec_number(spec, "tiles", 0),
                nb_spec_number(spec, "keys", 0), nb_spec_number(spec, "stages", 0),
                nb_spec_number(spec, "slices", 1)};
    geometry g = geometry_of(step);
    if (!has_matrix_units(device, step->x.type, step->allows_tf32) || !fits(device, &g, t))
        return NB_DECLINE(spec);
    int64_t columns = columns_of(&g, t),
            slices = nb_divide_up(g.value_head_size, nb_larger(columns, 1));
    int64_t resident = resident_blocks(device, step, t);
    nb_expr blocks = nb_attention_blocks(step, 16 * t.tiles * t.warps);
    if (serves == NB_ZERO)
        return NB_OK;
    *split = nb_split_keys(device, problem, nb_expr_times(step->pool, blocks, slices), resident);
    nb_kernel_source source = nb_attention_source(step, t.warps, split->parts, call);
    nb_attention_define_tiles(
        &source, step,
        (nb_attention_tiles){16 * t.tiles * t.warps, t.tiles, t.keys, t.stages, resident, columns});
    nb_text_append(&source.text, "%s", nb_source_attention);
    call->grid[0] = nb_expr_mul(step->pool, blocks, serves);
    call->grid[1] = split->parts;
    call->grid[2] = nb_expr_number(step->pool, slices);
    return nb_source_end(&source, device, "attention", (size_t)shared_bytes(&g, t));
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *now) {
    const attention_tactic *self = (const attention_tactic *)tactic;
    NB_TRY(nb_kernel_launch(nb_cuda_device_of(tactic), &self->attending, now));
    NB_TRY(nb_kernel_launch(nb_cuda_device_of(tactic), &self->few_rows, now));
    return nb_kernel_launch(nb_cuda_device_of(tactic), &self->combining, now);
}

static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const attention_tactic *self = (const attention_tactic *)tactic;
    const nb_step *step = tactic->problem.step;
    bool has_few = self->few_rows.kernel && nb_evaluate(sizes, self->few_rows.grid[0]) > 0;
    const nb_kernel_call *first = has_few ? &self->few_rows : &self->attending;
    int64_t parts = first->cluster > 1 || !first->kernel ? 1 : nb_evaluate(sizes, first->grid[1]);
    double bytes;
    NB_TRY(nb_step_bytes(step, sizes, &bytes));
    if (parts == 1)
        return nb_kernel_count(first, sizes, bytes, counts);
    nb_dims y = nb_shape_evaluate(sizes, &step->shape);
    double result = (double)nb_dims_volume(y) * (double)nb_type_size(step->operands[0].view.type);
    double records = (double)(y.d[0] * y.d[1] * y.d[2] * parts * nb_attention_record_bytes(step));
    NB_TRY(nb_kernel_count(first, sizes, bytes - result + records, counts));
    return nb_kernel_count(&self->combining, sizes, records + result, counts);
}

static nb_status save(const nb_tactic *tactic, nb_cache *cache) {
    NB_TRY(nb_kernel_save(&((const attention_tactic *)tactic)->attending, cache));
    NB_TRY(nb_kernel_save(&((const attention_tactic *)tactic)->few_rows, cache));
    return nb_kernel_save(&((const attention_tactic *)tactic)->combining, cache);
}

static void destroy(nb_tactic *tactic) {
    nb_kernel_call_release(&((attention_tactic *)tactic)->attending);
    nb_kernel_call_release(&((attention_tactic *)tactic)->few_rows);
    nb_kernel_call_release(&((attention_tactic *)tactic)->combining);
    nb_free(tactic);
}

static nb_status make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                      nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .launch = launch, .save = save, .destroy = destroy, .count = count};
    attention_tactic *self = nb_tactic_create(sizeof *self, &methods, &device->base, problem, spec);
    if (!self)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_expr_pool *pool = problem->step->pool;
    bool has_both = nb_spec_has_few_rows(spec) && !nb_spec_number(spec, "plain", 0);
    nb_expr has_few = has_both ? nb_attention_has_few_rows(problem->step) : NB_ZERO;
    nb_key_split split = {NB_ONE, 0}, few = split;
    nb_status status =
        describe(device, problem, spec, nb_expr_not(pool, has_few), &split, &self->attending);
    if (status == NB_OK && has_few != NB_ZERO)
        status = nb_few_rows_call(device, problem, spec, &few, &self->few_rows);
    split.parts = nb_expr_select(pool, has_few, few.parts, split.parts);
    split.workspace = few.workspace > split.workspace ? few.workspace : split.workspace;
    if (status == NB_OK && split.parts != NB_ONE)
        status = nb_attention_combine_call(device, problem->step, split.parts, &self->combining);
    self->base.workspace = split.workspace;
    /* A step that ran beside the records' reader might use the same workspace. */
    self->base.pdl_triggers_late = split.parts == NB_ONE;
    if (status == NB_OK)
        *tactic = &self->base;
    else
        destroy(&self->base);
    return status;
}

const nb_cuda_family nb_attention_family = {"attention", propose, make, NULL};
