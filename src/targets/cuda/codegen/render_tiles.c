/* A region that transposes, as a kernel. A block fetches a tile of each transposed input along that
 * input's own rows, into shared memory, and then computes along the rows of the result. */
#include "targets/cuda/codegen/render.h"

/* A further element in each row spreads a column over the banks. */
static int tile_elements(const nb_region_schedule *s) {
    return s->tile_along * (s->tile_across + 1);
}

static size_t tile_bytes(const nb_renderer *r, int load) {
    return nb_round_up((size_t)tile_elements(&r->schedule) *
                           nb_type_size(nb_compute_type(nb_render_at(r, load)->type)),
                       16);
}

static nb_expr tile_count(const nb_region *region, const nb_region_schedule *s, int axis) {
    int size = axis == s->vector_axis ? s->tile_along : axis == s->cross_axis ? s->tile_across : 1;
    return nb_expr_div_up(region->pool, region->extents[axis], nb_expr_number(region->pool, size));
}

static nb_expr write_origin(nb_renderer *r) {
    const nb_region_schedule *s = &r->schedule;
    nb_expr blocks = NB_ONE;
    NB_EMIT(r, "unsigned block = blockIdx.x;\n");
    for (int axis = r->region->axis_count; axis-- > 0;) {
        nb_expr count = tile_count(r->region, s, axis);
        nb_label size = nb_source_size(r->source, count);
        NB_EMIT(r, "const %s %s%d = block %% (unsigned)%s;\nblock /= (unsigned)%s;\n",
                nb_render_index_type(r->region->pool, r->region->extents[axis]),
                axis == s->vector_axis || axis == s->cross_axis ? "tile" : "i", axis, size.text,
                size.text);
        blocks = nb_expr_mul(r->region->pool, blocks, count);
    }
    return blocks;
}

/* Opens a loop over the tile's points in which neighbouring threads go along the renderer's vector
 * axis. A point lies at `minor` along that, and at `major` along the other. */
static void open_sweep(nb_renderer *r, int length, int other, int rows) {
    const nb_region_schedule *s = &r->schedule;
    nb_expr_pool *pool = r->region->pool;
    int axis = s->vector_axis, vectors = length / s->lanes;
    NB_EMIT(r,
            "#pragma unroll 4\nfor (int first = 0; first < %d; first += %d) {\n"
            "const int vector = (first + threadIdx.x) %% %d, minor = vector * %d;\n"
            "const int major = (first + threadIdx.x) / %d;\n",
            vectors * rows, s->threads, vectors, s->lanes, vectors);
    NB_EMIT(r, "const %s i%d = tile%d * %d + vector;\n",
            nb_render_index_type(pool, r->region->extents[axis]), axis, axis, vectors);
    NB_EMIT(r, "const %s i%d = tile%d * %d + major;\n",
            nb_render_index_type(pool, r->region->extents[other]), other, other, rows);
    NB_EMIT(r, "if (major >= %d || i%d >= %s", rows, axis,
            nb_source_size(r->source, s->counts[axis]).text);
    NB_EMIT(r, " || i%d >= %s) continue;\n", other,
            nb_source_size(r->source, r->region->extents[other]).text);
    r->named.count = 0;
}

static void write_fetching(nb_renderer *r) {
    nb_region_schedule own = r->schedule;
    r->schedule = nb_schedule_along(r->region, own.cross_axis);
    r->schedule.threads = own.threads;
    open_sweep(r, own.tile_across, own.vector_axis, own.tile_along);
    for (int i = 0; i < own.tiled_count; i++) {
        nb_render_declaration(r, own.tiled[i]);
        nb_render_instruction(r, own.tiled[i]);
        for (int lane = 0; lane < r->schedule.lanes; lane++)
            NB_EMIT(r, "held%d[major * %d + minor + %d] = %s;\n", own.tiled[i], own.tile_across + 1,
                    lane, nb_render_value(r, own.tiled[i], lane).text);
    }
    NB_EMIT(r, "}\n__syncthreads();\n");
    r->schedule = own;
}

static void write_computing(nb_renderer *r, const bool *needed) {
    const nb_region_schedule *s = &r->schedule;
    open_sweep(r, s->tile_along, s->cross_axis, s->tile_across);
    for (int i = 0, next = 0; i < (int)r->region->instructions.count; i++) {
        bool is_tiled = next < s->tiled_count && s->tiled[next] == i;
        next += is_tiled;
        if (!needed[i])
            continue;
        nb_render_declaration(r, i);
        if (!is_tiled)
            nb_render_instruction(r, i);
        for (int lane = 0; is_tiled && lane < s->lanes; lane++)
            NB_EMIT(r, "%s = held%d[(minor + %d) * %d + major];\n",
                    nb_render_value(r, i, lane).text, i, lane, s->tile_across + 1);
    }
    nb_render_stores(r, "true");
    NB_EMIT(r, "}\n");
}

size_t nb_render_tiles(nb_renderer *r, bool *needed, nb_expr *blocks) {
    size_t shared = 0;
    *blocks = write_origin(r);
    for (int i = 0; i < r->schedule.tiled_count; i++) {
        int load = r->schedule.tiled[i];
        NB_EMIT(r, "auto *const held%d = (%s *)(shared_memory() + %zu);\n", load,
                nb_render_value_type(nb_render_at(r, load)->type), shared);
        shared += tile_bytes(r, load);
    }
    NB_EMIT(r, "wait_for_inputs();\nlet_next_start();\n");
    write_fetching(r);
    nb_region_mark_stored(r->region, needed);
    write_computing(r, needed);
    return shared;
}
