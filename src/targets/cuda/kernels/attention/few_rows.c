/* The tilings of attention_few_rows.cu. A spec of attention.c that ends in " key_warps=8
 * key_stages=2 cluster=8" has that kernel for its runs with few rows. */
#include "targets/cuda/kernels/attention/attention.h"

extern const char nb_source_attention_few_rows[];

enum { ROWS = 16, WARP_KEYS = 16, MOST_WARPS = 8, MOST_STAGES = 4, MOST_CLUSTER = 8 };
enum { MOST_COLUMNS = 256 }; /* whose sums fit a warp's registers */

typedef struct {
    int64_t warps, stages, cluster;
} tiling;

nb_expr nb_attention_has_few_rows(const nb_step *step) {
    return nb_expr_less_equal(step->pool, nb_attention_rows(step),
                              nb_expr_number(step->pool, ROWS));
}

static int64_t most_rows(const nb_step *step) {
    return nb_larger(nb_smaller(nb_expr_high(step->pool, nb_attention_rows(step)), ROWS), 1);
}

static int64_t padded_bytes(const nb_step *step, const nb_view *view) {
    int64_t elements = nb_fixed_extent(step, view->shape.d[NB_DEPTH_AXIS]);
    return 32 * nb_divide_up(elements * (int64_t)nb_type_size(view->type), 32);
}

/* The kernel's `Shared`. The warps' partial sums never take more than two stages. */
static int64_t shared_bytes(const nb_step *step, tiling t) {
    int64_t key = padded_bytes(step, &step->w), value = padded_bytes(step, &step->v);
    int64_t columns = value / (int64_t)nb_type_size(step->v.type);
    int64_t row = nb_larger(key, columns * (int64_t)nb_type_size(step->operands[0].view.type));
    int64_t partials = t.cluster > 1 ? nb_divide_up(most_rows(step), t.cluster) * t.cluster : 0;
    return ROWS * (row + 16) + t.stages * t.warps * WARP_KEYS * (key + value + 36) +
           partials * (columns + 4) * (int64_t)sizeof(float);
}

static bool fits(const nb_cuda_device *device, const nb_step *step, tiling t) {
    return t.warps >= 1 && t.warps <= MOST_WARPS && t.stages >= 2 && t.stages <= MOST_STAGES &&
           t.cluster >= 1 && t.cluster <= (device->architecture == 90 ? MOST_CLUSTER : 1) &&
           nb_fixed_extent(step, step->v.shape.d[NB_DEPTH_AXIS]) <= MOST_COLUMNS &&
           shared_bytes(step, t) <= (int64_t)device->shared_limit;
}

/* ---- Proposing ---- */

/* As many blocks as have a multiprocessor and a stage of keys each. That depends on no run's
 * length, so a graph's launches stay the same as a cache fills. */
static int64_t cluster_for(const nb_cuda_device *device, const nb_problem *problem, int64_t warps) {
    const nb_step *step = problem->step;
    int64_t matrices = nb_larger(nb_evaluate(problem->opt, nb_attention_matrices(step)), 1);
    int64_t keys = nb_expr_high(step->pool, step->w.shape.d[NB_ROW_AXIS]), cluster = 1;
    while (device->architecture == 90 && cluster < MOST_CLUSTER &&
           cluster * warps * WARP_KEYS < keys &&
           2 * cluster * matrices <= device->base.info.processors)
        cluster *= 2;
    return cluster;
}

/* A cluster saves a launch, which counts for more than idle multiprocessors do until the keys are
 * long. */
static bool is_cluster_enough(const nb_cuda_device *device, const nb_problem *problem,
                              int64_t cluster) {
    enum { MANY_BLOCKS = 64, FEW_BYTES = 4000000, MANY_BYTES = 16000000 };
    const nb_step *step = problem->step;
    int64_t matrices = nb_evaluate(problem->opt, nb_attention_matrices(step));
    int64_t blocks = matrices * cluster,
            row = padded_bytes(step, &step->w) + padded_bytes(step, &step->v);
    double bytes =
        (double)nb_evaluate(problem->opt, step->w.shape.d[NB_ROW_AXIS]) * (double)(matrices * row);
    return 2 * blocks > device->base.info.processors ||
           bytes < (blocks < MANY_BLOCKS ? FEW_BYTES : MANY_BYTES);
}

/* With as many keys as queries, few rows mean few keys too. */
int nb_few_rows_specs(const nb_cuda_device *device, const nb_problem *problem,
                      nb_label endings[NB_FEW_ROWS_TILINGS]) {
    enum { FEW_KEYS = 64 };
    const nb_step *step = problem->step;
    nb_expr keys = step->w.shape.d[NB_ROW_AXIS];
    if (nb_attention_has_few_rows(step) == NB_ZERO || nb_expr_high(step->pool, keys) <= FEW_KEYS ||
        keys == step->x.shape.d[NB_ROW_AXIS])
        return 0;
    int64_t warps = MOST_WARPS;
    while (warps > 2 &&
           !fits(device, step, (tiling){warps, 2, cluster_for(device, problem, warps)}))
        warps /= 2;
    int64_t cluster = cluster_for(device, problem, warps);
    int64_t first = is_cluster_enough(device, problem, cluster) ? cluster : 1;
    const tiling tilings[NB_FEW_ROWS_TILINGS] = {
        {warps, 2, first},
        {warps, 2, first == 1 ? cluster : 1},
        {warps / 2, 4, first == 1 ? 1 : cluster_for(device, problem, warps / 2)},
        {warps, 4, first},
        {warps / 2, 2, 1},
        {warps, 3, nb_larger(first / 2, 1)}};
    int count = 0;
    for (int i = 0; i < NB_FEW_ROWS_TILINGS; i++) {
        tiling t = tilings[i];
        if (!fits(device, step, t) || (i == 1 && cluster == 1))
            continue;
        endings[count] = (nb_label){""};
        nb_label_append(&endings[count++], " key_warps=%d key_stages=%d cluster=%d", (int)t.warps,
                        (int)t.stages, (int)t.cluster);
    }
    return count;
}

/* ---- Making ---- */

bool nb_spec_has_few_rows(const char *spec) {
    return nb_spec_number(spec, "key_warps", 0) != 0;
}

nb_status nb_few_rows_call(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                           nb_key_split *split, nb_kernel_call *call) {
    const nb_step *step = problem->step;
    nb_expr_pool *pool = step->pool;
    tiling t = {nb_spec_number(spec, "key_warps", 0), nb_spec_number(spec, "key_stages", 0),
                nb_spec_number(spec, "cluster", 1)};
    if (!fits(device, step, t))
        return NB_DECLINE(spec);
    int64_t columns = nb_fixed_extent(step, step->v.shape.d[NB_DEPTH_AXIS]);
    int64_t bytes = shared_bytes(step, t);
    int64_t resident = columns <= 128 && 2 * bytes <= (int64_t)device->shared_limit ? 2 : 1;
    nb_expr matrices = nb_attention_matrices(step), parts = nb_expr_number(pool, t.cluster);
    *split = (nb_key_split){NB_ONE, 0};
    if (t.cluster == 1) {
        /* A small card gets two rounds of blocks, so that the last ones leave less of it idle. */
        enum { LEAST_BLOCKS = 64 };
        int64_t each = nb_divide_up(LEAST_BLOCKS, device->base.info.processors);
        *split = nb_split_keys(device, problem, matrices, nb_larger(resident, nb_smaller(each, 2)));
        parts = split->parts;
    }
    nb_kernel_source source = nb_attention_source(step, t.warps, parts, call);
    nb_attention_define_tiles(
        &source, step,
        (nb_attention_tiles){ROWS, 1, t.warps * WARP_KEYS, t.stages, resident, columns});
    nb_source_define(&source, "CLUSTER", t.cluster);
    nb_source_define(&source, "WARPGROUPS", 0);
    nb_source_constant(&source, "MOST_ROWS", most_rows(step));
    nb_text_append(&source.text, "%s%s", t.cluster > 1 ? nb_source_hopper : "",
                   nb_source_attention_few_rows);
    call->grid[0] = nb_expr_mul(pool, matrices, nb_attention_has_few_rows(step));
    call->grid[1] = parts;
    call->cluster = (unsigned)t.cluster;
    return nb_source_end(&source, device, "attention_few_rows", (size_t)bytes);
}
