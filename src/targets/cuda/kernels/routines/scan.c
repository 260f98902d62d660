/* The launches of scan.cu. */
#include "targets/cuda/kernels/routines/launches.h"
#include <math.h>

extern const char nb_source_scan[];

enum { THREADS = 256, WIDTH = 8, SHORT_ROW = 64, THREADS_EACH = 2048 };
enum { TOTALS, TILES };

/* Enough to fill the card, but a thread adds up no more totals than it has elements. */
static nb_expr tiles_of_columns(const nb_routine_launches *l, nb_expr length, nb_expr columns) {
    nb_expr tiles =
        nb_expr_min(l->pool, nb_parts_for(l, columns, (int64_t)l->processors * THREADS_EACH),
                    nb_size(l, (int64_t)sqrt((double)nb_most_of(l, length))));
    tiles = nb_expr_min(l->pool, tiles, nb_expr_div(l->pool, length, nb_size(l, SHORT_ROW / 2)));
    return nb_expr_max(l->pool, tiles, NB_ONE);
}

void nb_describe_scan(nb_routine_launches *l) {
    nb_expr_pool *pool = l->pool;
    const nb_shape *shape = &l->node->shape;
    int64_t size = (int64_t)nb_type_size(l->node->type);
    l->kernel = (nb_routine_kernel){
        "scan",
        {nb_source_scan},
        l->node->type,
        .threads = THREADS,
        .shared = THREADS / 32 * (size_t)size,
        .parameters = {{"IDENTITY", l->node->attributes.code == NB_MUL}, {"WIDTH", WIDTH}}};
    nb_expr rows = shape->d[0], length = shape->d[1],
            width = shape->rank == 3 ? shape->d[2] : NB_ONE;
    nb_expr columns = nb_expr_mul(pool, rows, width);
    nb_expr is_by_blocks =
        nb_expr_min(pool, nb_expr_equal(pool, width, NB_ONE), nb_exceeds(l, length, SHORT_ROW));
    nb_expr row_tiles = nb_expr_div_up(pool, length, nb_size(l, (int64_t)THREADS * WIDTH));
    nb_expr tiles =
        nb_expr_select(pool, is_by_blocks, row_tiles, tiles_of_columns(l, length, columns));
    nb_expr all = nb_expr_mul(pool, columns, tiles), has_tiles = nb_exceeds(l, tiles, 1);
    nb_expr blocks = nb_expr_select(pool, is_by_blocks, all, nb_blocks_for(l, all));
    /* The tiles of columns are fewer, the more of those there are. */
    size_t most = (size_t)l->processors * THREADS_EACH + nb_most_of(l, columns) +
                  nb_most_of(l, nb_expr_mul(pool, rows, row_tiles));
    l->needed = nb_expr_times(pool, nb_only_if(l, has_tiles, all), size);
    l->workspace =
        (size_t)nb_smaller((int64_t)nb_most_of(l, nb_only_if(l, has_tiles, all)), (int64_t)most) *
        (size_t)size;

    nb_expr read = nb_expr_times(pool, nb_shape_volume(pool, shape), nb_input_size(l, 0));
    nb_routine_launch launches[] = {
        [TOTALS] = {nb_only_if(l, has_tiles, blocks),
                    nb_expr_add(pool, read, nb_expr_times(pool, all, size)), false},
        [TILES] = {blocks, nb_expr_times(pool, nb_expr_sub(pool, all, columns), size), true}};
    for (int phase = TOTALS; phase <= TILES; phase++)
        NB_ADD_LAUNCH(l, launches[phase], nb_size(l, phase), is_by_blocks, rows, length, width,
                      tiles);
}
