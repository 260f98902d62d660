#include "targets/cuda/kernels/fused/means.h"

static bool is_reduction(const nb_step *part, int most_axes) {
    const nb_region *region = &part->region;
    return part->kind == NB_STEP_REGION && region->store_count == 1 &&
           region->axis_count == region->outer_count + 1 && region->axis_count <= most_axes &&
           nb_step_is_small(part);
}

/* What a sum in float32 adds up, or NULL if it is none. */
static const nb_instruction *term_of(const nb_region *region, int instruction) {
    const nb_instruction *sum = &region->instructions.items[instruction];
    return sum->kind == NB_ACCUMULATE && sum->code == NB_ADD &&
                   nb_compute_type(sum->type) == NB_FLOAT32
               ? &region->instructions.items[sum->operands[0]]
               : NULL;
}

/* Looks through a widening, which changes no value. */
static const nb_instruction *load_beneath(const nb_region *region, const nb_instruction *at) {
    if (at && at->kind == NB_APPLY && at->code == NB_CAST && at->type == NB_FLOAT32)
        at = &region->instructions.items[at->operands[0]];
    return at && at->kind == NB_LOAD && nb_compute_type(at->type) == NB_FLOAT32 ? at : NULL;
}

static bool find_divisor(const nb_region *region, int instruction, nb_expr *divisor) {
    nb_expr_pool *pool = region->pool;
    const nb_instruction *all = region->instructions.items, *at = &all[instruction];
    double number = at->literal.real;
    if (at->type != NB_FLOAT32)
        return false;
    if (at->kind == NB_APPLY && at->code == NB_CAST && all[at->operands[0]].type == NB_INT64 &&
        all[at->operands[0]].kind == NB_POSITION)
        at = &all[at->operands[0]];
    if (at->kind == NB_POSITION)
        *divisor = at->index;
    else if (at->kind == NB_LITERAL && number >= 1 && number <= INT32_MAX &&
             number == (double)(int64_t)number)
        *divisor = nb_expr_number(pool, (int64_t)number);
    else
        return false;
    return !nb_expr_variables(pool, *divisor) && nb_expr_low(pool, *divisor) >= INT32_MIN &&
           nb_expr_high(pool, *divisor) <= INT32_MAX;
}

static bool as_mean(const nb_step *part, nb_mean *mean) {
    const nb_region *region = &part->region;
    const nb_store *store = region->stores;
    if (!is_reduction(part, 3))
        return false;
    const nb_instruction *all = region->instructions.items, *quotient = &all[store->value];
    if (quotient->kind == NB_APPLY && quotient->code == NB_CAST && quotient->type == store->type)
        quotient = &all[quotient->operands[0]];
    if (quotient->kind != NB_APPLY || quotient->code != NB_DIV)
        return false;
    const nb_instruction *load = load_beneath(region, term_of(region, quotient->operands[0]));
    if (!load || load->guard != NB_ONE)
        return false;
    nb_expr channels = nb_extent_from_last(region, 1), rows = nb_extent_from_last(region, 0);
    *mean = (nb_mean){load->slot,
                      store->slot,
                      load->type,
                      store->type,
                      nb_extent_from_last(region, 2),
                      rows,
                      .channels = nb_fixed_extent(part, channels)};
    return mean->channels > 0 && nb_compute_type(store->type) == NB_FLOAT32 &&
           find_divisor(region, quotient->operands[1], &mean->pixels) &&
           nb_index_is(region, store->index, (nb_expr[]){NB_ZERO, NB_ONE, channels}) &&
           nb_index_is(region, load->index,
                       (nb_expr[]){channels, NB_ONE, nb_expr_mul(part->pool, rows, channels)});
}

/* ---- The first of two stages. Its axes are images, runs of pixels, channels, and a run. ---- */

static nb_expr axis_from_last(const nb_region *region, int axis) {
    return axis < region->axis_count ? nb_expr_variable(region->pool, region->axis_count - 1 - axis,
                                                        nb_extent_from_last(region, axis))
                                     : NB_ZERO;
}

/* A load that gives 0 past the last pixel, which a select may say again. */
static const nb_instruction *load_or_zero(const nb_region *region, const nb_instruction *at) {
    const nb_instruction *all = region->instructions.items;
    if (!at || at->kind != NB_APPLY || at->code != NB_SELECT)
        return load_beneath(region, at);
    const nb_instruction *inside = &all[at->operands[0]], *otherwise = &all[at->operands[2]];
    const nb_instruction *load = load_beneath(region, &all[at->operands[1]]);
    return load && inside->kind == NB_POSITION && inside->index == load->guard &&
                   otherwise->kind == NB_LITERAL && otherwise->literal.real == 0
               ? load
               : NULL;
}

/* Whether `index` is this row's element of the region's channel. */
static bool is_in_row(const nb_region *region, nb_expr index, nb_expr row) {
    nb_expr_pool *pool = region->pool;
    nb_expr start = nb_expr_mul(pool, row, nb_extent_from_last(region, 1));
    return nb_expr_same(pool, nb_expr_recombine(pool, index),
                        nb_expr_add(pool, start, axis_from_last(region, 1)));
}

/* Whether the runs of each image are the rows of its mean, and cover its pixels. Where they do so
 * evenly, one axis counts the runs of all images. */
static bool covers_images(const nb_region *region, const nb_instruction *load,
                          const nb_mean *mean) {
    nb_expr_pool *pool = region->pool;
    nb_expr length = nb_extent_from_last(region, 0), runs = nb_extent_from_last(region, 2);
    nb_expr image = axis_from_last(region, 3), run = axis_from_last(region, 2);
    nb_expr pixel = nb_expr_add(pool, nb_expr_mul(pool, run, length), axis_from_last(region, 0));
    bool is_merged = region->axis_count == 3 && load->guard == NB_ONE &&
                     nb_expr_same(pool, runs, nb_expr_mul(pool, mean->images, mean->rows)) &&
                     nb_expr_same(pool, mean->pixels, nb_expr_mul(pool, mean->rows, length));
    bool is_apart = nb_expr_is_number(pool, length) && length != NB_ZERO &&
                    nb_expr_same(pool, nb_extent_from_last(region, 3), mean->images) &&
                    nb_expr_same(pool, runs, mean->rows) &&
                    nb_expr_same(pool, runs, nb_expr_div_up(pool, mean->pixels, length)) &&
                    nb_expr_same(pool, load->guard, nb_expr_less(pool, pixel, mean->pixels));
    return (is_merged || is_apart) &&
           is_in_row(region, load->index,
                     nb_expr_add(pool, nb_expr_mul(pool, image, mean->pixels), pixel)) &&
           is_in_row(region, region->stores[0].index,
                     nb_expr_add(pool, nb_expr_mul(pool, image, runs), run));
}

static bool take_first_stage(const nb_step *part, nb_mean *mean) {
    const nb_region *region = &part->region;
    if (!is_reduction(part, 4) || nb_part_is_kept(part) ||
        region->stores[0].slot != mean->input_slot || mean->input_type != NB_FLOAT32 ||
        nb_fixed_extent(part, nb_extent_from_last(region, 1)) != mean->channels)
        return false;
    const nb_instruction *load = load_or_zero(region, term_of(region, region->stores[0].value));
    if (!load || !covers_images(region, load, mean))
        return false;
    mean->input_slot = load->slot;
    mean->input_type = load->type;
    mean->rows = mean->pixels;
    return true;
}

bool nb_parts_as_mean(const nb_step *parts, int count, nb_mean *mean) {
    return (count == 1 || count == 2) && as_mean(&parts[count - 1], mean) &&
           (count == 1 || take_first_stage(parts, mean));
}
