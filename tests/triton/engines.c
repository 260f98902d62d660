#include "triton/engines.h"
#include <string.h>

static nb_network *network;
static nb_builder *builder;
static nb_profile *profile;

static nb_tensor *input(const char *name, nb_type type, nb_dims shape) {
    return nb_network_add_input(network, name, type, shape);
}

static void output(const char *name, nb_tensor *tensor) {
    nb_network_mark_output(network, tensor, name);
}

static void next_profile(void) {
    nb_builder_add_profile(builder, &profile);
}

static void range(const char *name, nb_dims min, nb_dims opt, nb_dims max) {
    nb_profile_set_shape(profile, name, min, opt, max);
}

static nb_tensor *rows(const char *name, nb_type type, int64_t width) {
    range(name, NB_DIMS(1, width), NB_DIMS(2, width), NB_DIMS(8, width));
    return input(name, type, NB_DIMS(-1, width));
}

static nb_tensor *vector(const char *name, nb_type type, int64_t least) {
    range(name, NB_DIMS(least), NB_DIMS(least + 1), NB_DIMS(least + 15));
    return input(name, type, NB_DIMS(-1));
}

static nb_tensor *combine(nb_tensor *a, nb_elementwise_operation operation, nb_tensor *b) {
    return nb_network_add_elementwise(network, a, b, operation);
}

static nb_tensor *sum(nb_tensor *x, nb_dims axes) {
    return nb_network_add_reduce(network, x, NB_REDUCTION_SUM, axes, false);
}

static nb_tensor *column(nb_tensor *x) {
    return nb_network_add_unsqueeze(network, nb_network_add_cast(network, x, NB_FLOAT32),
                                    NB_DIMS(1));
}

/* Row i of 100 is 4i, 4i + 1, 4i + 2, 4i + 3. */
static nb_tensor *look_up(nb_tensor *ids) {
    float table[400];
    for (int i = 0; i < 400; i++)
        table[i] = (float)i;
    return nb_network_add_gather(
        network, nb_network_add_constant(network, NB_FLOAT32, NB_DIMS(100, 4), table), ids, 0);
}

/* ---- With a batch ---- */

static void lookup(void) {
    nb_tensor *found = look_up(input("ids", NB_INT32, NB_DIMS(-1, -1)));
    output("rows", found);
    output("sums", sum(found, NB_DIMS(1, 2)));
    range("ids", NB_DIMS(1, 1), NB_DIMS(2, 4), NB_DIMS(4, 16));
    next_profile();
    range("ids", NB_DIMS(1, 1), NB_DIMS(16, 4), NB_DIMS(64, 8));
}

static void widen(void) {
    nb_tensor *x = rows("x", NB_FLOAT32, 1), *size = input("size", NB_INT64, NB_DIMS(2));
    nb_profile_set_values(profile, "size", (int64_t[]){1, 1}, (int64_t[]){2, 4}, (int64_t[]){8, 8},
                          2);
    output("y", nb_network_add_expand(network, x, size));
}

static void measured(void) {
    output("size", nb_network_add_shape(network, look_up(rows("ids", NB_INT32, 3))));
}

/* Gives back all that it is told of its requests, a row for each. */
static void ragged(void) {
    nb_tensor *x = vector("x", NB_FLOAT32, 1), *counts = column(vector("counts", NB_INT32, 1));
    nb_tensor *starts = nb_network_add_slice(
        network, vector("offsets", NB_INT32, 2), nb_network_add_list(network, NB_DIMS(0)),
        nb_network_add_list(network, NB_DIMS(-1)), NULL, NB_DIMS(0));
    nb_tensor *longest = column(nb_network_add_shape(network, vector("longest", NB_FLOAT32, 1)));
    nb_tensor *facts[] = {
        counts,
        column(starts),
        column(vector("ends", NB_FLOAT32, 1)),
        nb_network_add_expand(network, longest, nb_network_add_shape(network, counts)),
        rows("shapes", NB_FLOAT32, 1),
        column(vector("flat", NB_INT32, 1))};
    output("y", combine(x, NB_ELEMENTWISE_ADD, x));
    output("facts", nb_network_add_concatenation(network, facts, 6, 1));
}

/* ---- Whose axis 0 is no batch ---- */

static void running_sum(void) {
    output("y",
           nb_network_add_cumulative(network, rows("x", NB_FLOAT32, 2), NB_REDUCTION_SUM, 0, NULL));
}

/* A row changes by a thousandth with the others. */
static void nudged(void) {
    nb_tensor *x = rows("x", NB_FLOAT32, 2);
    nb_tensor *peak = nb_network_add_reduce(network, x, NB_REDUCTION_MAX, NB_DIMS(0, 1), false);
    output("y", combine(x, NB_ELEMENTWISE_ADD,
                        combine(peak, NB_ELEMENTWISE_MUL,
                                nb_network_add_scalar(network, NB_FLOAT32, 0.001))));
}

/* A row changes only with its place. */
static void numbered(void) {
    nb_tensor *x = rows("x", NB_FLOAT32, 2);
    nb_tensor *ones = nb_network_add_fill(network, nb_network_add_shape(network, x),
                                          nb_network_add_scalar(network, NB_FLOAT32, 1));
    output("y", combine(x, NB_ELEMENTWISE_ADD,
                        nb_network_add_cumulative(network, ones, NB_REDUCTION_SUM, 0, NULL)));
}

/* A row changes only with the one that lies `lag` rows before it. */
static void add_distant_row(int64_t lag) {
    nb_tensor *x = rows("x", NB_FLOAT32, 2);
    output("y",
           combine(x, NB_ELEMENTWISE_ADD,
                   nb_network_add_padding(network, x, nb_network_add_list(network, NB_DIMS(lag, 0)),
                                          nb_network_add_list(network, NB_DIMS(-lag, 0)), NULL)));
}

static void echo(void) {
    add_distant_row(5);
}

static void look_ahead(void) {
    add_distant_row(-2);
}

static void pooled(void) {
    output("y", sum(rows("x", NB_FLOAT32, 2), NB_DIMS(0)));
}

static void non_zero(void) {
    output("y", nb_network_add_non_zero(network, rows("x", NB_FLOAT32, 2)));
}

/* As many numbers as x says, with no bound. */
static void count_up(void) {
    nb_tensor *count =
        nb_network_add_cast(network, sum(input("x", NB_FLOAT32, NB_DIMS(1)), NB_DIMS(0)), NB_INT64);
    output("y", nb_network_add_range(network, nb_network_add_scalar(network, NB_INT64, 0), count,
                                     nb_network_add_scalar(network, NB_INT64, 1)));
}

/* Takes 1 from each element until their sum is 0, which may be never. */
static void count_down(void) {
    nb_tensor *x = rows("x", NB_FLOAT32, 1), *last = NULL;
    nb_network_begin_loop(network, NULL);
    nb_tensor *left = nb_network_add_carried(network, x);
    nb_tensor *less =
        combine(left, NB_ELEMENTWISE_SUB, nb_network_add_scalar(network, NB_FLOAT32, 1));
    nb_network_end_loop(network, nb_network_add_cast(network, sum(less, NB_DIMS(0, 1)), NB_BOOL),
                        &(nb_loop_output){.value = less, .carried = left}, 1, &last);
    output("y", last);
}

static void planes(void) {
    output("channels", sum(input("pixels", NB_FLOAT32, NB_DIMS(1, 3, 2, 4)), NB_DIMS(2, 3)));
    nb_network_set_io_format(network, "pixels", NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
}

static void image(void) {
    nb_tensor *x = combine(input("pixels", NB_FLOAT32, NB_DIMS(1, 3, 2, 4)), NB_ELEMENTWISE_MUL,
                           input("gain", NB_FLOAT32, NB_SCALAR));
    output("scaled", x);
    output("channels", sum(x, NB_DIMS(2, 3)));
    output("total", sum(x, NB_DIMS(0, 1, 2, 3)));
    nb_network_set_io_format(network, "pixels", NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
    nb_network_set_io_format(network, "scaled", NB_TYPE_NONE, NB_LAYOUT_CHANNELS_LAST);
}

static void noise(void) {
    nb_tensor *low = input("low", NB_FLOAT32, NB_DIMS(4));
    output("y", nb_network_add_random_uniform(network, nb_network_add_shape(network, low), low,
                                              nb_network_add_scalar(network, NB_FLOAT32, 1), NULL));
}

static void nibbles(void) {
    output("y", nb_network_add_cast(network, input("x", NB_INT4, NB_DIMS(4)), NB_FLOAT32));
}

/* ---- Sequences ---- */

/* Like a decoder: a cache that grows, a profile for prompts, and one for tokens. */
static void history(void) {
    nb_tensor *parts[] = {input("past", NB_INT32, NB_DIMS(1, -1)),
                          input("ids", NB_INT32, NB_DIMS(1, -1))};
    nb_tensor *present = nb_network_add_concatenation(network, parts, 2, 1);
    output("present", present);
    output("sum", sum(look_up(present), NB_DIMS(1, 2)));
    nb_network_declare_state(network, "present", "past");
    range("ids", NB_DIMS(1, 1), NB_DIMS(1, 8), NB_DIMS(1, 8));
    range("past", NB_DIMS(1, 0), NB_DIMS(1, 0), NB_DIMS(1, 0));
    next_profile();
    range("ids", NB_DIMS(1, 1), NB_DIMS(1, 1), NB_DIMS(1, 1));
    range("past", NB_DIMS(1, 1), NB_DIMS(1, 16), NB_DIMS(1, 32));
}

/* For a state that the server keeps, which is undefined at the start. */
static void counter(void) {
    nb_tensor *x = rows("x", NB_FLOAT32, 1), *before = rows("before", NB_FLOAT32, 1);
    nb_tensor *total = nb_network_add_select(
        network, nb_network_add_cast(network, rows("start", NB_INT32, 1), NB_BOOL), x,
        combine(x, NB_ELEMENTWISE_ADD, before));
    output("total", total);
    output("after", total);
}

static const struct {
    const char *name;
    void (*define)(void);
} ENGINES[] = {{"lookup", lookup},         {"widen", widen},       {"ragged", ragged},
               {"nudged", nudged},         {"pooled", pooled},     {"running_sum", running_sum},
               {"numbered", numbered},     {"image", image},       {"non_zero", non_zero},
               {"nibbles", nibbles},       {"history", history},   {"counter", counter},
               {"planes", planes},         {"noise", noise},       {"count_up", count_up},
               {"count_down", count_down}, {"measured", measured}, {"echo", echo},
               {"look_ahead", look_ahead}};

const char *engine_name(size_t index) {
    return index < sizeof ENGINES / sizeof *ENGINES ? ENGINES[index].name : NULL;
}

nb_status save_engine(const char *name, nb_target target, const char *path) {
    nb_engine *engine = NULL;
    nb_network_create(&network);
    nb_builder_create(&builder);
    nb_builder_set_target(builder, target);
    nb_builder_set_optimization_level(builder, 0);
    next_profile();
    for (size_t i = 0; engine_name(i); i++)
        if (!strcmp(name, engine_name(i)))
            ENGINES[i].define();
    nb_status status = nb_builder_build(builder, network, &engine);
    if (status == NB_OK)
        status = nb_engine_save(engine, path);
    nb_engine_destroy(engine);
    nb_builder_destroy(builder);
    nb_network_destroy(network);
    return status;
}
