/* A model is a function that adds layers to a network and computes the same values in plain loops.
 * It is called once to build an engine, and again for the inputs and outputs of each run. */
#ifndef NB_TESTS_SUPPORT_MODEL_H
#define NB_TESTS_SUPPORT_MODEL_H

#include "support/test.h"

/* In an input's shape, these stand for the model's dynamic extents, named "n0" to "n2". */
enum { N0 = -1, N1 = -2, N2 = -3, EXTENT_COUNT = 3 };

typedef struct extents {
    int64_t n[EXTENT_COUNT];
} extents;

typedef struct tensor {
    nb_tensor *handle;
    nb_type type;
    nb_dims dims;
    int64_t count;
    double *values;   /* row-major; only casts and integer arithmetic round them to `type` */
    bool is_measured; /* data decides an extent, so as an output it gets an allocator */
} tensor;

typedef struct port {
    char name[16];
    tensor *value;
    nb_dims declared; /* of an input: with N0 and the like. Of a shape input: its values. */
    bool is_input, decides_shape;
    nb_type type;
    nb_layout layout;
} port;

enum { PORT_LIMIT = 96, NAME_LIMIT = 1024 };

/* One call of a model. */
typedef struct evaluation {
    nb_network *network;
    extents extents;
    port ports[PORT_LIMIT];
    int port_count;
    const tensor *named[NAME_LIMIT]; /* "t0" and so on */
    int named_count;
    uint64_t weight_state;
} evaluation;

typedef void (*model)(const void *parameter);

/* Weights are the same in every call, and inputs never are. */
evaluation *evaluate(model function, const void *parameter, extents sizes);

/* The memory of the test in progress: zeroed, and released with whatever was deferred. */
void *test_memory(size_t size);
void test_defer(void (*release)(void *object), void *object);
int test_clean_up(void **state);

/* Checks each of random_seeds(count), cleaning up between them, and names the one that fails. */
void for_each_seed(uint64_t count, void (*check)(uint64_t seed));

/* A cmocka test that cleans up that way. */
#define TEST(function) cmocka_unit_test_teardown(function, test_clean_up)

/* ---- For use inside a model ---- */

nb_network *network(void);

/* Of the random weights. Setting it back has the next ones repeat earlier ones. */
uint64_t *weight_state(void);

/* Random values from -1 to 1 or, for integers, over most of an int8's or a uint8's range. */
tensor *input(nb_type type, nb_dims dims);
tensor *input_between(nb_type type, nb_dims dims, double low, double high);
tensor *input_of(nb_type type, nb_dims dims, const double *values);

/* An int64 vector that decides a shape, with `values` such as N0. */
tensor *shape_input(nb_dims values);

tensor *weights(nb_type type, nb_dims dims, double low, double high);
tensor *constant(nb_type type, nb_dims dims, const double *values);
tensor *scalar(nb_type type, double value);
tensor *list(nb_dims values);

/* Makes an output, whose values are then checked. */
void expect(tensor *value);

/* Gives it the next of the evaluation's names, by which an observer sees it. */
void give_name(const tensor *value);

/* Gives the latest input or output another format. */
void store_as(nb_type type, nb_layout layout);

/* The tensor, all zeros so far, for what a layer returned. Checks the inferred type and shape. */
tensor *result_of(nb_tensor *handle, nb_type type, nb_dims dims);

/* ---- For the loops ---- */

double round_to(nb_type type, double value);
nb_dims position_of(nb_dims dims, int64_t index);

/* Broadcasts: axes line up from the last, and one of extent 1 takes any coordinate. */
int64_t index_of(nb_dims dims, nb_dims position);
double element(const tensor *x, nb_dims position);
nb_dims broadcast_dims(nb_dims a, nb_dims b);

#endif
