/* Lists the devices, then measures the arithmetic rate of a chain of 400 products by one 2048x2048
 * weight, each with ReLU: in TF32, and in BF16 with float32 in and out.
 *
 *     matmul_chain [--size 2048] [--rows 2048] [--products 400] [--runs 20]
 *
 * The engine holds the weight once, however many layers use it. A run is 6.9 TFLOP, so with no GPU
 * the input has 8 rows unless --rows says otherwise. */
#include "options.h"
#include "timing.h"
#include <math.h>

/* The chain amplifies rounding errors, until even float32's end is a tenth off. So it has two more
 * outputs, and this many products are checked at its start and at its end. */
enum { CHECKED = 4 };
enum { X, EARLY, LATE, Y, TENSORS };

static int size = 2048, rows, products = 400, runs = 20, level = 3;

static const command_line usage = {
    .options = {{"size", "of the square weight", &size, 16, 1 << 15, NULL},
                {"rows", "of the input", &rows, 1, 1 << 20, NULL},
                {"products", "in the chain", &products, 2 * CHECKED, 400, NULL},
                {"runs", "timed ones", &runs, 1, 1000000, NULL},
                {"level", "of optimization", &level, 0, 5, NULL}}};

static int32_t list_devices(nb_target target, const char *kind) {
    int32_t count;
    if (nb_target_get_device_count(target, &count) != NB_OK) {
        printf("No %s: %s\n", kind, nb_last_error());
        return 0;
    }
    for (int32_t device = 0; device < count; device++) {
        nb_device_info info;
        CHECK(nb_target_get_device_info(target, device, &info));
        printf("%s %d: %s, %.1f GiB\n", kind, device, info.name, (double)info.memory / (1 << 30));
    }
    return count;
}

static nb_network *define(const nb_array *weight) {
    nb_network *network;
    CHECK(nb_network_create(&network));
    nb_tensor *x = nb_network_add_input(network, "x", NB_FLOAT32, NB_DIMS(rows, size));
    nb_tensor *w = nb_network_add_constant(network, NB_FLOAT32, weight->shape, weight->data);
    for (int product = 1; product <= products; product++) {
        x = nb_network_add_matrix_multiply(network, x, w, NULL);
        x = nb_network_add_activation(network, x, NB_ACTIVATION_RELU, NULL);
        if (product == CHECKED)
            CHECK(nb_network_mark_output(network, x, "early"));
        if (product == products - CHECKED)
            CHECK(nb_network_mark_output(network, x, "late"));
    }
    CHECK(nb_network_mark_output(network, x, "y"));
    return network;
}

static const float *last_row(const nb_array *matrix) {
    return (const float *)matrix->data + (size_t)(rows - 1) * size;
}

/* Takes the last row of x through the checked products, in plain loops. */
static double *expect(const nb_array *x, const nb_array *weight) {
    double *row = allocate(size, sizeof *row), *sums = allocate(size, sizeof *sums);
    for (int i = 0; i < size; i++)
        row[i] = last_row(x)[i];
    for (int product = 0; product < CHECKED; product++) {
        memset(sums, 0, size * sizeof *sums);
        for (int k = 0; k < size; k++) {
            const float *w = (const float *)weight->data + (size_t)k * size;
            for (int i = 0; row[k] != 0 && i < size; i++)
                sums[i] += row[k] * w[i];
        }
        for (int i = 0; i < size; i++)
            row[i] = fmax(sums[i], 0);
    }
    free(sums);
    return row;
}

static void check_products(const char *which, const nb_array *from, const nb_array *to,
                           const nb_array *weight, double limit) {
    double *expected = expect(from, weight), error = 0, length = 0;
    for (int i = 0; i < size; i++) {
        error = hypot(error, last_row(to)[i] - expected[i]);
        length = hypot(length, expected[i]);
    }
    free(expected);
    require(length > 1e-30 && length < 1e30, "the chain", "it left float32's range; shorten it");
    printf("  the %s %d products are off by %.2g%%\n", which, CHECKED, 100 * error / length);
    require(error <= limit * length, "the chain", "it disagrees with the plain loops");
}

static void measure(const nb_network *network, nb_precision precision, const nb_array *tensors) {
    nb_builder *builder;
    nb_engine *engine;
    CHECK(nb_builder_create(&builder));
    CHECK(nb_builder_set_precision(builder, precision));
    CHECK(nb_builder_set_optimization_level(builder, level));
    CHECK(nb_builder_build(builder, network, &engine));
    nb_builder_destroy(builder);

    double milliseconds, operations = 2.0 * rows * size * size * products;
    timing plan = {.warm_up = 1 + runs / 10, .runs = runs, .repeats = 1};
    time_engine(engine, tensors, plan, &milliseconds);
    printf("%s %s: %.3f ms a run, %.1f GFLOP/s over %d runs\n",
           precision == NB_PRECISION_BF16 ? "BF16" : "TF32", where_it_runs(engine), milliseconds,
           operations / milliseconds / 1e6, runs);
    nb_engine_destroy(engine);
}

int main(int argc, char **argv) {
    parse_command_line(argc, argv, &usage);
    int32_t gpus = list_devices(NB_TARGET_CUDA, "GPU");
    list_devices(NB_TARGET_CPU, "CPU");
    if (!rows)
        rows = gpus ? size : 8;
    printf("%d products of %dx%d by %dx%d\n", products, rows, size, size, size);

    /* At this scale a product and its ReLU keep a row's length about the same. */
    nb_array weight = random_array(NB_DIMS(size, size), sqrtf(6 / (float)size));
    nb_array x = random_array(NB_DIMS(rows, size), 1);
    nb_network *network = define(&weight);

    for (int narrow = 0; narrow < 2; narrow++) {
        nb_array t[TENSORS] = {x, zero_array(x.shape), zero_array(x.shape), zero_array(x.shape)};
        measure(network, narrow ? NB_PRECISION_BF16 : NB_PRECISION_TF32, t);
        double limit = narrow ? 2e-2 : 5e-3;
        check_products("first", &t[X], &t[EARLY], &weight, limit);
        check_products("last", &t[LATE], &t[Y], &weight, limit);
        for (int i = EARLY; i < TENSORS; i++)
            nb_array_release(&t[i]);
    }

    nb_network_destroy(network);
    nb_array_release(&x);
    nb_array_release(&weight);
    return 0;
}
