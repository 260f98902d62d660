/* Finding out whether axis 0 is a batch. It may as well be time, or a set of points, and requests
 * that were joined along it would then change each other's results. So four runs have rows that are
 * made up in two ways, A and B: AA..AA, AB..BB, BB..BA and BB..BB. The first row and the last have
 * to give the same whatever the others are, and nearly that alone. */
#include "triton/context.h"
#include <stdlib.h>
#include <string.h>

enum { ALONE = 4, RUNS };

/* A row may depend only on distant ones, as in a dilated convolution. More would slow each load. */
enum { MOST_ROWS = 32 };

/* Another number of rows may take other kernels, in 16 bits. */
static const nb_tolerance EXACT = {0}, NEAR = {.relative = 0.05, .scaled = 0.05};

typedef struct {
    const triton_ports *ports;
    triton_context context;
    triton_feed *feeds;
    nb_array *arrays; /* for each run, one for each port: afterwards its first and last rows */
} trial;

static int64_t most_rows_of(const nb_engine *engine, int32_t profile, const triton_port *port) {
    if (!triton_port_gives_extents(port)) {
        nb_dims max = {0};
        nb_engine_get_profile_shape(engine, profile, port->info.name, NULL, NULL, &max);
        return max.rank ? max.d[0] : 0;
    }
    size_t count = port->value_count;
    int64_t *min = calloc(3 * count, sizeof *min), rows = 0;
    if (min && nb_engine_get_profile_values(engine, profile, port->info.name, min, min + count,
                                            min + 2 * count, count) == NB_OK)
        rows = min[2 * count];
    free(min);
    return rows;
}

int64_t triton_most_rows(const triton_model *model, int32_t *profile) {
    int64_t most = 0;
    *profile = 0;
    for (int32_t p = 0; p < nb_engine_profile_count(model->first); p++) {
        int64_t rows = INT32_MAX;
        for (int i = 0; i < model->ports.input_count; i++) {
            int64_t own = most_rows_of(model->first, p, &model->ports.items[i]);
            rows = own < rows ? own : rows;
        }
        *profile = rows > most ? p : *profile;
        most = rows > most ? rows : most;
    }
    return most;
}

/* Integers wider than a pixel are 0 or 1, which suits indices and masks. */
static double make_up(nb_type type, int64_t index, int row) {
    uint64_t bits = ((uint64_t)index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 31) * (row ? 0xBF58476D1CE4E5B9U : 0x94D049BB133111EBU) >> 40;
    if (type == NB_FLOAT16 || type == NB_BFLOAT16 || type == NB_FLOAT32 || type == NB_FLOAT64)
        return (double)(bits % 1024 + 1) / (row ? 512 : 1024);
    if (type == NB_UINT8 || type == NB_INT8)
        return (double)(bits % (row ? 128 : 64));
    return index ? (double)(bits & 1) : row;
}

static bool is_b(int run, int64_t row, int64_t rows) {
    return run != ALONE && (row == 0 ? run & 2 : row == rows - 1 ? run & 1 : run);
}

static server_error *make_input(const triton_port *port, nb_dims shape, int run, nb_array *array) {
    nb_array wide;
    TRITON_TRY_NB(nb_array_create(NB_FLOAT64, shape, NB_LAYOUT_LINEAR, &wide));
    int64_t count = nb_dims_volume(shape), row = count / shape.d[0];
    for (int64_t i = 0; i < count; i++)
        ((double *)wide.data)[i] =
            make_up(port->info.type, i % row, is_b(run, i / row, shape.d[0]));
    server_error *error =
        triton_check(nb_array_convert(&wide, port->info.type, port->info.layout, array));
    nb_array_release(&wide);
    return error;
}

static server_error *make_output(trial *t, const triton_port *port, int64_t rows, nb_array *array) {
    nb_dims shape;
    TRITON_TRY_NB(nb_context_get_tensor_shape(t->context.handle, port->info.name, &shape));
    if (shape.rank == 0 || shape.d[0] != rows)
        return TRITON_INVALID("axis 0 of \"%s\" is not that of the inputs", port->info.name);
    return triton_check(nb_array_create(port->info.type, shape, port->info.layout, array));
}

static server_error *keep_ends(nb_array *array) {
    nb_array ends;
    nb_dims shape = array->shape;
    shape.d[0] = 2;
    TRITON_TRY_NB(nb_array_create(array->type, shape, array->layout, &ends));
    size_t row = nb_array_size(&ends) / 2;
    if (row) {
        memcpy(ends.data, array->data, row);
        memcpy((char *)ends.data + row, (char *)array->data + nb_array_size(array) - row, row);
    }
    nb_array_release(array);
    *array = ends;
    return NULL;
}

static server_error *run_rows(trial *t, int run, int64_t rows) {
    for (int i = 0; i < t->ports->input_count; i++)
        t->feeds[i].shape.d[0] = rows;
    TRITON_TRY(triton_context_bind(&t->context, NULL, t->feeds));
    for (int i = 0; i < t->ports->count; i++) {
        const triton_port *port = &t->ports->items[i];
        nb_array *array = &t->arrays[run * t->ports->count + i];
        TRITON_TRY(port->info.is_input ? make_input(port, t->feeds[i].shape, run, array)
                                       : make_output(t, port, rows, array));
        TRITON_TRY_NB(
            nb_context_set_tensor_address(t->context.handle, port->info.name, array->data));
    }
    TRITON_TRY_NB(nb_context_execute_host(t->context.handle));
    for (int i = 0; i < t->ports->count; i++)
        TRITON_TRY(keep_ends(&t->arrays[run * t->ports->count + i]));
    return NULL;
}

static nb_array row_of(const trial *t, int port, int run, bool is_last) {
    nb_array row = t->arrays[run * t->ports->count + port];
    row.shape.d[0] = 1;
    if (is_last && row.data)
        row.data = (char *)row.data + nb_array_size(&row);
    return row;
}

static bool agree(const trial *t, int port, int run, int other, bool is_last,
                  const nb_tolerance *tolerance) {
    nb_array a = row_of(t, port, run, is_last), b = row_of(t, port, other, is_last);
    nb_comparison found;
    return nb_array_compare(&a, &b, tolerance, &found) == NB_OK && found.mismatches == 0;
}

static server_error *judge(const trial *t) {
    bool tells_rows_apart = false;
    for (int i = t->ports->input_count; i < t->ports->count; i++) {
        const char *name = t->ports->items[i].info.name;
        if (!agree(t, i, 0, 1, false, &EXACT) || !agree(t, i, 2, 3, false, &EXACT) ||
            !agree(t, i, 0, 2, true, &EXACT) || !agree(t, i, 1, 3, true, &EXACT))
            return TRITON_INVALID("a row of \"%s\" changed with the other rows", name);
        if (!agree(t, i, 0, ALONE, false, &NEAR) || !agree(t, i, 0, ALONE, true, &NEAR))
            return TRITON_INVALID("a row of \"%s\" was not the same as alone", name);
        tells_rows_apart |= !agree(t, i, 0, 1, true, &EXACT);
    }
    return tells_rows_apart ? NULL : TRITON_INVALID("different inputs gave the same outputs");
}

static server_error *run_trial(triton_model *model, trial *t) {
    int32_t profile;
    int64_t rows = triton_most_rows(model, &profile);
    rows = rows < MOST_ROWS ? rows : MOST_ROWS;
    for (int i = 0; i < t->ports->count; i++) {
        const triton_port *port = &t->ports->items[i];
        if (port->value_count || port->info.depends_on_data)
            return TRITON_INVALID("\"%s\" %s", port->info.name,
                                  port->value_count ? "decides a shape or a branch"
                                                    : "has a shape that data decides");
        if (!port->info.is_input)
            continue;
        nb_dims min;
        TRITON_TRY_NB(nb_engine_get_profile_shape(model->first, profile, port->info.name, &min,
                                                  &t->feeds[i].shape, NULL));
        rows = min.d[0] > rows ? min.d[0] : rows;
    }
    TRITON_TRY(triton_context_create(model, model->first, false, &t->context));
    for (int run = 0; run < RUNS; run++)
        TRITON_TRY(run_rows(t, run, run == ALONE ? 1 : rows));
    return judge(t);
}

server_error *triton_try_batching(triton_model *model) {
    size_t count = (size_t)model->ports.count;
    trial t = {&model->ports, .feeds = calloc(count, sizeof *t.feeds),
               .arrays = calloc(RUNS * count, sizeof *t.arrays)};
    server_error *error = t.feeds && t.arrays ? run_trial(model, &t) : TRITON_OUT_OF_MEMORY;
    nb_context_destroy(t.context.handle);
    for (size_t i = 0; t.arrays && i < RUNS * count; i++)
        nb_array_release(&t.arrays[i]);
    free(t.arrays);
    free(t.feeds);
    return error;
}
