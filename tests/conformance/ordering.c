/* Running totals, top-k and scatters. */
#include "conformance/ordering.h"
#include <math.h>
#include <stdlib.h>

/* ---- Running totals ---- */

tensor *cumulative(tensor *x, nb_reduction reduction, int axis, nb_cumulative_options how) {
    tensor *y = result_of(nb_network_add_cumulative(network(), x->handle, reduction, axis, &how),
                          x->type, x->dims);
    bool adds = reduction == NB_REDUCTION_SUM;
    int64_t length = x->dims.d[axis];
    for (int64_t i = 0; i < x->count; i++) {
        nb_dims at = position_of(x->dims, i);
        double total = !adds;
        for (int64_t k = at.d[axis] == 0 ? 0 : length; k < length; k++) {
            at.d[axis] = how.reverse ? length - 1 - k : k;
            double next = adds ? total + element(x, at) : total * element(x, at);
            y->values[index_of(x->dims, at)] = how.exclusive ? total : next;
            total = next;
        }
    }
    return y;
}

static void running_totals(const void *unused) {
    (void)unused;
    tensor *x = input_between(NB_FLOAT32, NB_DIMS(N0, 3, N1), 0.99, 1.01);
    expect(cumulative(x, NB_REDUCTION_SUM, 2, (nb_cumulative_options){0}));
    expect(cumulative(x, NB_REDUCTION_SUM, 0, (nb_cumulative_options){.exclusive = true}));
    tensor *few = input_between(NB_FLOAT16, NB_DIMS(70, 2), 0.9, 1.1);
    expect(cumulative(few, NB_REDUCTION_PRODUCT, 0, (nb_cumulative_options){true, true, {0}}));
    expect(cumulative(input(NB_INT32, NB_DIMS(N1)), NB_REDUCTION_SUM, 0,
                      (nb_cumulative_options){.reverse = true}));
}
CONFORMS(running_totals_of_short_and_long_rows, .model = running_totals,
         RANGES(0, 2, 2, 0, 64, 4500))

/* ---- Top-k ---- */

static const double *keys;
static int direction;

static int compare_positions(const void *left, const void *right) {
    int64_t i = *(const int64_t *)left, j = *(const int64_t *)right;
    double a = keys[i], b = keys[j];
    int order = isnan(a) || isnan(b) ? !!isnan(a) - !!isnan(b) : (a > b) - (a < b);
    return order ? order * direction : (i > j) - (i < j);
}

int64_t *order_of(const double *values, int64_t count, bool descends) {
    int64_t *order = test_memory((size_t)count * sizeof *order);
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    keys = values;
    direction = descends ? -1 : 1;
    qsort(order, (size_t)count, sizeof *order, compare_positions);
    return order;
}

void expect_top_k(tensor *x, nb_reduction reduction, tensor *k, int axis) {
    nb_dims dims = x->dims;
    int64_t length = dims.d[axis];
    dims.d[axis] = k ? (int64_t)k->values[0] : length;
    nb_tensor *handle = NULL;
    tensor *values = result_of(
        nb_network_add_top_k(network(), x->handle, reduction, k ? k->handle : NULL, axis, &handle),
        x->type, dims);
    tensor *indices = result_of(handle, NB_INT64, dims);
    double *row = test_memory((size_t)length * sizeof *row);
    for (int64_t i = 0; i < values->count; i++) {
        nb_dims at = position_of(dims, i);
        if (at.d[axis] != 0)
            continue;
        for (; at.d[axis] < length; at.d[axis]++)
            row[at.d[axis]] = element(x, at);
        const int64_t *order = order_of(row, length, reduction == NB_REDUCTION_MAX);
        for (at.d[axis] = 0; at.d[axis] < dims.d[axis]; at.d[axis]++) {
            values->values[index_of(dims, at)] = row[order[at.d[axis]]];
            indices->values[index_of(dims, at)] = (double)order[at.d[axis]];
        }
    }
    values->is_measured = indices->is_measured = x->is_measured;
    expect(values);
    expect(indices);
}

static void top_k(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(2, N0));
    for (int64_t i = 0; i < x->count; i++) /* ties, zeros of both signs, and NaNs */
        x->values[i] = i % 97 == 5 ? NAN : round(x->values[i] * 40);
    expect_top_k(x, NB_REDUCTION_MAX, shape_input(NB_DIMS(N1)), 1);
    expect_top_k(x, NB_REDUCTION_MIN, NULL, 1);
}
CONFORMS(top_k_is_stable_for_any_k, .model = top_k, RANGES(1, 129, 4200, 0, 5, 4100))

static void top_k_of_integers(const void *unused) {
    (void)unused;
    expect_top_k(input(NB_INT8, NB_DIMS(40, 3)), NB_REDUCTION_MIN, list(NB_DIMS(33)), 0);
    const double huge[] = {3, 0x1p63, 0x1.8p63, 0, 0x1p62};
    expect_top_k(input_of(NB_UINT64, NB_DIMS(5), huge), NB_REDUCTION_MIN, list(NB_DIMS(4)), 0);
}
CONFORMS(top_k_orders_signed_and_unsigned_integers, .model = top_k_of_integers)

/* ---- Scatters ---- */

/* Indices repeat, and many lie outside their axes. */
static void scatters(const void *unused) {
    (void)unused;
    allow_out_of_range(true);
    tensor *x = input(NB_FLOAT32, NB_DIMS(3, N0, 4));
    tensor *indices = input_between(NB_INT32, NB_DIMS(2, N1, 3), -12, 12);
    tensor *updates = input(NB_FLOAT32, NB_DIMS(2, N1, 3));
    expect(scatter_elements(x, indices, updates, 1, NB_SCATTER_REPLACE));
    expect(scatter_elements(x, indices, updates, 1, NB_SCATTER_SUM));
    tensor *tuples = input_between(NB_INT64, NB_DIMS(N1, 2), -5, 5);
    tensor *rows = input(NB_FLOAT32, NB_DIMS(N1, 4));
    expect(scatter_nd(x, tuples, rows, NB_SCATTER_PRODUCT));
    expect(scatter_nd(x, tuples, rows, NB_SCATTER_MAX));
    expect(scatter_nd(input(NB_INT8, NB_DIMS(3, N0, 4)), tuples, input(NB_INT8, NB_DIMS(N1, 4)),
                      NB_SCATTER_MIN));
}
CONFORMS(scatters_apply_updates_in_order, .model = scatters, RANGES(0, 5, 9, 0, 4, 120))

static tensor *cache_update(tensor *cache, tensor *fresh, tensor *starts, bool circular) {
    tensor *y = copy_as(nb_network_add_kv_cache_update(network(), cache->handle, fresh->handle,
                                                       starts->handle, -2, circular),
                        cache);
    for (int64_t i = 0; i < fresh->count; i++) {
        nb_dims at = position_of(fresh->dims, i);
        at.d[1] += (int64_t)starts->values[at.d[0]];
        at.d[1] %= circular ? cache->dims.d[1] : INT64_MAX;
        if (at.d[1] < cache->dims.d[1])
            y->values[index_of(cache->dims, at)] = fresh->values[i];
    }
    return y;
}

static void cache_updates(const void *unused) {
    (void)unused;
    allow_out_of_range(true);
    tensor *cache = input(NB_FLOAT16, NB_DIMS(4, 6, 3)),
           *fresh = input(NB_FLOAT16, NB_DIMS(4, N0, 3));
    tensor *starts = input_of(NB_INT64, NB_DIMS(4), (const double[]){0, 2, 5, 13});
    expect(cache_update(cache, fresh, starts, false));
    expect(cache_update(cache, fresh, starts, true));
}
CONFORMS(a_cache_update_stops_at_the_end_or_wraps, .model = cache_updates, RANGE(0, 2, 6))

static void columns(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, 2 * 6, 3 * 4));
    nb_convolution_options options = {
        .stride = NB_DIMS(2, 1), .padding = NB_DIMS(1, 0), .dilation = NB_DIMS(1, 2)};
    tensor *y = result_of(nb_network_add_col2im(network(), x->handle, list(NB_DIMS(5, 6))->handle,
                                                list(NB_DIMS(3, 2))->handle, &options),
                          NB_FLOAT32, NB_DIMS(x->dims.d[0], 2, 5, 6));
    for (int64_t i = 0; i < x->count; i++) {
        nb_dims at = position_of(NB_DIMS(x->dims.d[0], 2, 3, 2, 3, 4), i);
        int64_t row = 2 * at.d[4] + at.d[2] - 1, column = at.d[5] + 2 * at.d[3];
        if (row >= 0 && row < 5)
            y->values[index_of(y->dims, NB_DIMS(at.d[0], at.d[1], row, column))] += x->values[i];
    }
    expect(y);
}
CONFORMS(col2im_adds_overlapping_windows, .model = columns, RANGE(2, 2, 3))

static void bad_arguments_are_refused(void **state) {
    (void)state;
    evaluation *e = evaluate(cache_updates, NULL, (extents){{1}});
    nb_network *n = e->network;
    nb_tensor *x = e->ports[0].value->handle, *starts = e->ports[2].value->handle, *indices = x;
    assert_null(
        nb_network_add_top_k(n, x, NB_REDUCTION_MAX, list(NB_DIMS(7))->handle, 1, &indices));
    assert_null(indices);
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "k is larger than the axis");
    nb_network_clear_error(n);
    assert_null(nb_network_add_cumulative(n, x, NB_REDUCTION_MEAN, 0, NULL));
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "NB_REDUCTION_SUM");
    nb_network_clear_error(n);
    assert_null(nb_network_add_scatter_nd(n, x, starts, x, NB_SCATTER_SUM));
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "do not hold coordinates");
    nb_network_clear_error(n);
    assert_null(nb_network_add_nms(n, x, x, NULL));
    assert_fails(nb_network_status(n), NB_ERROR_INVALID_ARGUMENT, "3 and 4");
}

GROUP(ordering, TEST(running_totals_of_short_and_long_rows), TEST(top_k_is_stable_for_any_k),
      TEST(top_k_orders_signed_and_unsigned_integers), TEST(scatters_apply_updates_in_order),
      TEST(a_cache_update_stops_at_the_end_or_wraps), TEST(col2im_adds_overlapping_windows),
      TEST(bad_arguments_are_refused));
