/* A region for fused_rows.cuh: float32 arithmetic on whole rows, with reductions along them
 * or without. Norms are such regions, and so is the gate of a squeeze-and-excitation. One result is
 * the product's x. Any others, such as the sum before a norm, are stored. */
#include "targets/cuda/kernels/fused/fused_gemm.h"

enum { MOST_INSTRUCTIONS = 40, WARP = 32 };

static bool is_along_row(const nb_region *region, int instruction) {
    return region->instructions.items[instruction].axes >> (region->axis_count - 1) & 1;
}

static bool differs_by_row(const nb_region *region, const nb_instruction *at) {
    return at->axes & ((1U << (region->axis_count - 1)) - 1);
}

static bool loads_chunks(const nb_region *region, const nb_instruction *load, int chunk) {
    nb_strides strides;
    return !(nb_expr_variables(region->pool, load->guard) >> (region->axis_count - 1)) &&
           nb_index_strides(region, load->index, &strides) && strides.along[0] == NB_ONE &&
           nb_expr_is_multiple(region->pool, strides.offset, chunk) &&
           nb_expr_is_multiple(region->pool, strides.along[1], chunk) &&
           nb_expr_is_multiple(region->pool, strides.along[2], chunk);
}

/* NULL if the product's x is none of its results. */
static const nb_store *store_of_x(const nb_fused_gemm *gemm, const nb_region *region) {
    for (int i = 0; i < region->store_count; i++)
        if (region->stores[i].slot == gemm->product.step->x.slot)
            return &region->stores[i];
    return NULL;
}

bool nb_rows_apply(const nb_fused_gemm *gemm) {
    const nb_region *region = &gemm->producer->region;
    nb_expr_pool *pool = region->pool;
    nb_expr k = nb_extent_from_last(region, 0), group_rows = nb_extent_from_last(region, 1);
    nb_expr dense[] = {NB_ONE, k, nb_expr_mul(pool, group_rows, k)};
    const nb_store *x = store_of_x(gemm, region);
    bool ok = x && nb_fixed_extent(gemm->producer, k) == gemm->product.k &&
              region->outer_count + 1 >= region->axis_count &&
              region->instructions.count <= MOST_INSTRUCTIONS && nb_region_can_be_spliced(region) &&
              x->type == gemm->product.step->x.type && nb_index_is(region, x->index, dense) &&
              nb_expr_same(pool, nb_expr_mul(pool, group_rows, nb_extent_from_last(region, 2)),
                           gemm->product.m);
    for (const nb_store *own = region->stores; own < region->stores + region->store_count; own++)
        ok = ok && (own == x || nb_step_writes(gemm->producer, own->slot));
    for (size_t i = 0; ok && i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        ok = (nb_compute_type(at->type) == NB_FLOAT32 ||
              (at->type == NB_BOOL && at->kind != NB_LOAD && at->kind != NB_ACCUMULATE)) &&
             (at->kind != NB_LOAD || loads_chunks(region, at, 16 / gemm->product.size)) &&
             (at->kind != NB_ACCUMULATE || region->outer_count < region->axis_count);
    }
    return ok;
}

nb_item_cost nb_rows_cost(const nb_fused_gemm *gemm, int threads, int passes) {
    const nb_region *region = &gemm->producer->region;
    int64_t chunk = 16 / gemm->product.size, chunks = gemm->product.k / chunk;
    bool reduces = region->outer_count < region->axis_count;
    /* A team that reduces exchanges its values by shuffles. */
    nb_item_cost cost = {.team = reduces ? 1 : nb_smaller(chunks, threads), .instructions = 20};
    while (reduces && cost.team < nb_smaller(chunks, WARP))
        cost.team *= 2;
    int64_t values = nb_divide_up(chunks, cost.team) * chunk;
    cost.registers = values;
    for (int i = 0; i < (int)region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        int64_t size = at->kind == NB_LOAD ? (int64_t)nb_type_size(at->type) : 0;
        cost.registers += (differs_by_row(region, at) ? passes : 1) * values * size / 4;
        cost.bytes += at->axes + 1 == 1U << region->axis_count ? gemm->product.k * size : 0;
        cost.instructions += at->kind == NB_ACCUMULATE ? values + 10
                             : is_along_row(region, i) ? values
                                                       : 4;
    }
    return cost;
}

/* ---- Its text ---- */

static const char each_trip[] = "#pragma unroll\nfor (int trip = 0; trip < TRIPS; trip++) {\n";

/* Opens a scope for each trip, or one for all, in which the region's axes have their values. */
static void open_trips(nb_renderer *r, bool for_each) {
    NB_EMIT(r, "%s", for_each ? each_trip : "{\n");
    nb_flat_open(r, "0", "m", for_each ? "ks[trip]" : "0");
}

static void close_trips(nb_renderer *r) {
    nb_flat_close(r);
    NB_EMIT(r, "}\n");
}

/* Every block normalizes its rows anew, so a division for each element would be most of its work. A
 * square root is never so small that its reciprocal overflows. */
static bool divides_by_root(const nb_renderer *r, const nb_instruction *at) {
    return at->kind == NB_APPLY && at->code == NB_DIV && !nb_render_is_kept(r, at->operands[1]) &&
           nb_render_at(r, at->operands[1])->code == NB_SQRT;
}

static void write_instruction(nb_renderer *r, int index) {
    const nb_instruction *at = nb_render_at(r, index);
    if (at->kind == NB_ACCUMULATE) {
        nb_render_reduction_start(r, index);
        NB_EMIT(r, "%sif (!has_trips[trip]) continue;\n", each_trip);
        nb_render_accumulation(r, index);
        NB_EMIT(r, "}\n");
        nb_render_reduction_end(r, index);
        return;
    }
    nb_render_declaration(r, index);
    open_trips(r, nb_render_is_kept(r, index));
    if (divides_by_root(r, at))
        for (int lane = 0; lane < nb_render_lanes(r, index); lane++)
            NB_EMIT(r, "%s = %s * fast_reciprocal(%s);\n", nb_render_value(r, index, lane).text,
                    nb_render_value(r, at->operands[0], lane).text,
                    nb_render_value(r, at->operands[1], lane).text);
    else
        nb_flat_render_instruction(r, index);
    close_trips(r);
}

static void write_results(nb_renderer *r, const nb_store *x) {
    const nb_region *whole = r->region;
    nb_region others = *whole;
    others.store_count = 0;
    for (const nb_store *own = whole->stores; own < whole->stores + whole->store_count; own++)
        if (own != x)
            others.stores[others.store_count++] = *own;
    open_trips(r, true);
    for (int lane = 0; lane < r->schedule.lanes; lane++)
        NB_EMIT(r, "values[trip][%d] = %s;\n", lane,
                nb_render_value(r, nb_render_stored_value(r, x), lane).text);
    r->region = &others;
    nb_render_stores(r, "stores && has_trips[trip]");
    r->region = whole;
    close_trips(r);
}

static void write_row(nb_renderer *r, const nb_store *x, bool reduces) {
    NB_EMIT(r,
            "struct Row {\nstatic constexpr int TRIPS = %d;\nstatic constexpr bool REDUCES = %d;\n",
            r->schedule.trips, reduces);
    nb_flat_render_loads(r);
    NB_EMIT(r, "INLINE void compute(const Arguments &arguments, const Weights (&weights)[TRIPS], "
               "const Operands (&operands)[TRIPS], int m, const int (&ks)[TRIPS], "
               "const bool (&has_trips)[TRIPS], bool stores, float (&values)[TRIPS][LANES]) {\n");
    for (int i = 0; i < (int)r->region->instructions.count; i++)
        write_instruction(r, i);
    write_results(r, x);
    NB_EMIT(r, "}\n};\n");
}

void nb_rows_define_row(nb_kernel_source *source, const nb_fused_gemm *gemm, int team) {
    const nb_region *region = &gemm->producer->region;
    int lanes = 16 / gemm->product.size;
    nb_region flat;
    source->pool->failed |= nb_region_copy(region, &flat) != NB_OK;
    nb_region_flatten(&flat, (nb_flattening){-1, region->axis_count - 1, 1}, true);
    nb_renderer r = nb_flat_renderer(source, gemm->producer, &flat, lanes);
    r.schedule.split = team;
    r.schedule.split_is_minor = true;
    r.schedule.trips = (int)nb_divide_up(gemm->product.k / lanes, team);
    if (!source->pool->failed)
        write_row(&r, store_of_x(gemm, &flat), region->outer_count < region->axis_count);
    nb_flat_renderer_release(&r);
    nb_region_release(&flat);
}

void nb_rows_define(nb_kernel_source *source, const nb_fused_gemm *gemm,
                    const nb_fused_tiling *tiling) {
    nb_rows_define_row(source, gemm, tiling->team);
    nb_source_define_size(source, "SHAPE_M", gemm->product.m);
    nb_text_append(&source->text, "%s", nb_source_fused_rows);
}
