/* Which tilings of squeeze.cu are worth timing. A rough model of the GPU ranks them. */
#include "targets/cuda/kernels/fused/shortlist.h"
#include "targets/cuda/kernels/fused/squeeze.h"

enum { MOST_THREADS = 256, MOST_TEAM = 64, MOST_WAYS = 64, MOST_PASSES = 8, SECTOR = 32 };
enum { REGISTERS = 64 << 10, SPARE_REGISTERS = 24 };

typedef nb_squeeze_tiling tiling;

nb_expr nb_squeeze_patches(const nb_squeeze *s, nb_patch patch) {
    nb_expr_pool *pool = s->depthwise->pool;
    const nb_expr *extents = s->depthwise->shape.d;
    return nb_expr_mul(pool, nb_expr_div_up(pool, extents[2], nb_expr_number(pool, patch.height)),
                       nb_expr_div_up(pool, extents[3], nb_expr_number(pool, patch.width)));
}

nb_excitation nb_squeeze_tail(const nb_squeeze *s, const tiling *t) {
    nb_expr_pool *pool = s->depthwise->pool;
    nb_excitation tail = s->tail;
    tail.mean.input_slot = NB_WORKSPACE_SLOT;
    tail.mean.input_type = NB_FLOAT32;
    tail.mean.rows = nb_expr_div_up(pool, nb_squeeze_patches(s, t->patch),
                                    nb_expr_number(pool, (int64_t)t->ways * t->passes));
    return tail;
}

nb_expr nb_squeeze_workspace(const nb_squeeze *s, const tiling *t) {
    nb_expr_pool *pool = s->depthwise->pool;
    nb_mean mean = nb_squeeze_tail(s, t).mean;
    return nb_expr_times(pool, nb_expr_mul(pool, mean.images, mean.rows),
                         mean.channels * (int64_t)sizeof(float));
}

static bool is_possible(const nb_cuda_device *device, const nb_problem *problem,
                        const nb_squeeze *s, const tiling *t) {
    return nb_depthwise_applies(s->depthwise, t->patch) && t->team >= 1 && t->ways >= 1 &&
           t->ways <= MOST_WAYS && t->team * t->ways <= MOST_THREADS && t->passes >= 1 &&
           t->passes <= MOST_PASSES && s->tail.mean.channels % (t->team * t->patch.lanes) == 0 &&
           (!s->excites || nb_excitation_is_possible(device, &s->tail, t->tail_threads)) &&
           (size_t)nb_larger(nb_expr_high(s->depthwise->pool, nb_squeeze_workspace(s, t)), 0) <=
               problem->workspace_limit;
}

bool nb_squeeze_parse(const nb_cuda_device *device, const nb_problem *problem, const nb_squeeze *s,
                      const char *spec, tiling *t) {
    *t = (tiling){{nb_spec_setting(spec, "lanes"), nb_spec_setting(spec, "patch_rows"),
                   nb_spec_setting(spec, "patch_columns")},
                  nb_spec_setting(spec, "team"),
                  nb_spec_setting(spec, "ways"),
                  nb_spec_setting(spec, "passes"),
                  nb_spec_setting(spec, "threads")};
    return is_possible(device, problem, s, t);
}

/* `patches` is those of one image. */
static double cycles_for(const nb_cuda_device *device, const nb_squeeze *s, int64_t images,
                         int64_t patches, const tiling *t) {
    const double latency = 700, bytes_a_cycle = 40;
    const nb_step *step = s->depthwise;
    int64_t extents[] = {t->patch.height, t->patch.width}, taps = 1, span = 1, area = 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t own = nb_fixed_extent(step, step->w.shape.d[2 + axis]);
        taps *= own;
        span *= (extents[axis] - 1) * step->attributes.stride[axis] + own;
        area *= extents[axis] * step->attributes.stride[axis];
    }
    int64_t lanes = t->patch.lanes, outputs = t->patch.height * t->patch.width;
    int64_t size = (int64_t)nb_type_size(step->x.type), channels = s->tail.mean.channels;
    int64_t threads = nb_squeeze_threads(t), run = t->team * lanes * size;
    int64_t parts = nb_divide_up(patches, (int64_t)t->ways * t->passes);
    int64_t each =
        nb_divide_up(images * parts * (channels / lanes / t->team), device->base.info.processors);
    int64_t registers = SPARE_REGISTERS + lanes * (taps + outputs + nb_smaller(span, 16) / 2);
    int64_t at_once = nb_larger(REGISTERS / (nb_smaller(registers, 255) * threads), 1);

    /* A thread's filter is `taps` loads, each of which touches a line for every team or so. */
    double start = (double)(taps * (lanes + 1) + 60);
    double pass = (double)(lanes * (outputs * (taps + 10) + span) + 4 * span + 30);
    double lines =
        (double)(taps * nb_divide_up(nb_smaller(t->team, 32) * lanes * taps * size, 128) +
                 t->passes * (span + outputs) * nb_divide_up(32, t->team) *
                     nb_divide_up(nb_smaller(t->team, 32) * lanes * size, 128));
    /* The cache spares a block about half of its patches' overlap. */
    double bytes = (double)(t->ways * t->passes * nb_divide_up(run, SECTOR) * SECTOR) *
                   ((double)(span + area) / 2 + (double)outputs);
    double busy = fmax(fmax((start + t->passes * pass) / 4, lines) * (double)threads / 32,
                       bytes / bytes_a_cycle);
    double alone = 2 * start + t->passes * (latency + 2 * pass) + 4.0 * t->ways + 50;
    double tail = (double)(parts * channels) * sizeof(float) / bytes_a_cycle;
    return hypot(busy * (double)each, alone * (double)nb_divide_up(each, at_once)) + tail;
}

/* The likeliest with this patch, if there is any. */
static double best_of_patch(const nb_cuda_device *device, const nb_problem *problem,
                            const nb_squeeze *s, tiling *best) {
    int64_t images = nb_evaluate(problem->opt, s->tail.mean.images);
    int64_t patches = nb_larger(nb_evaluate(problem->opt, nb_squeeze_patches(s, best->patch)), 1);
    double least = INFINITY;
    tiling t = *best;
    for (t.team = 1; t.team <= MOST_TEAM; t.team++)
        for (int threads = 64; threads <= MOST_THREADS; threads *= 2)
            for (t.passes = 1; t.passes <= MOST_PASSES; t.passes *= 2) {
                if (s->tail.mean.channels % (t.team * t.patch.lanes))
                    continue;
                int64_t most = nb_smaller(threads / t.team, MOST_WAYS) * t.passes;
                t.ways = (int)nb_divide_up(patches, nb_divide_up(patches, most) * t.passes);
                double cycles = cycles_for(device, s, images, patches, &t);
                if (cycles < least) {
                    least = cycles;
                    *best = t;
                }
            }
    return least;
}

nb_status nb_squeeze_propose(const nb_cuda_device *device, const nb_problem *problem,
                             const nb_squeeze *s, nb_specs *specs) {
    static const nb_patch patches[] = {{4, 4, 2}, {8, 2, 2}, {4, 7, 2}, {4, 2, 2}, {2, 4, 4},
                                       {2, 7, 2}, {4, 7, 1}, {2, 7, 1}, {4, 2, 1}, {2, 2, 2},
                                       {8, 1, 1}, {4, 1, 1}, {2, 1, 1}, {1, 2, 2}};
    nb_shortlist list = {0};
    for (size_t i = 0; i < NB_COUNT(patches); i++) {
        tiling t = {.patch = patches[i]};
        if (!nb_depthwise_applies(s->depthwise, t.patch))
            continue;
        double cycles = best_of_patch(device, problem, s, &t);
        nb_label threads = {""};
        if (s->excites && isfinite(cycles)) {
            nb_excitation tail = nb_squeeze_tail(s, &t);
            t.tail_threads = nb_excitation_threads(device, problem, &tail, 0);
            nb_label_append(&threads, " threads=%d", t.tail_threads);
        }
        if (is_possible(device, problem, s, &t))
            nb_shortlist_add(
                &list, cycles,
                "squeeze lanes=%d patch_rows=%d patch_columns=%d team=%d ways=%d passes=%d%s",
                (int)t.patch.lanes, (int)t.patch.height, (int)t.patch.width, t.team, t.ways,
                t.passes, threads.text);
    }
    return nb_shortlist_propose(&list, problem->level, specs);
}
