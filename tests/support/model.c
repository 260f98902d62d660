#include "support/model.h"
#include "base/text.h"
#include "base/types.h"
#include "support/random.h"
#include <stdio.h>

typedef struct deferred {
    void (*release)(void *object);
    void *object;
    struct deferred *earlier;
} deferred;

static deferred *latest;
static evaluation *current;
static uint64_t input_state;

void test_defer(void (*release)(void *object), void *object) {
    deferred *item = malloc(sizeof *item);
    require(item);
    *item = (deferred){release, object, latest};
    latest = item;
}

void *test_memory(size_t size) {
    void *memory = calloc(size ? size : 1, 1);
    require(memory);
    test_defer(free, memory);
    return memory;
}

int test_clean_up(void **state) {
    (void)state;
    while (latest) {
        deferred item = *latest;
        free(latest);
        latest = item.earlier;
        item.release(item.object);
    }
    input_state = 0;
    return 0;
}

static void report_seed(void *seed) {
    if (*(const int64_t *)seed >= 0)
        (void)fprintf(stderr, "repeat this with NETBUILD_SEEDS=%d\n", (int)*(const int64_t *)seed);
}

void for_each_seed(uint64_t count, void (*check)(uint64_t seed)) {
    seeds range = random_seeds(count);
    for (uint64_t seed = range.first; seed < range.end; seed++) {
        int64_t *unfinished = test_memory(sizeof *unfinished);
        *unfinished = (int64_t)seed;
        test_defer(report_seed, unfinished);
        check(seed);
        *unfinished = -1;
        test_clean_up(NULL);
    }
}

static void release_network(void *object) {
    nb_network_destroy(object);
}

evaluation *evaluate(model function, const void *parameter, extents sizes) {
    current = test_memory(sizeof *current);
    current->extents = sizes;
    current->weight_state = 1U << 31;
    assert_ok(nb_network_create(&current->network));
    test_defer(release_network, current->network);
    function(parameter);
    return current;
}

nb_network *network(void) {
    return current->network;
}

uint64_t *weight_state(void) {
    return &current->weight_state;
}

double round_to(nb_type type, double value) {
    uint64_t bytes = 0;
    if (type == NB_BOOL)
        return value != 0;
    nb_scalar_store(type, &bytes, 0, nb_scalar_of(type, value));
    return nb_scalar_to_double(type, nb_scalar_load(type, &bytes, 0));
}

nb_dims position_of(nb_dims dims, int64_t index) {
    nb_dims position = {.rank = dims.rank};
    for (int axis = dims.rank - 1; axis >= 0 && index; axis--) {
        position.d[axis] = index % dims.d[axis];
        index /= dims.d[axis];
    }
    return position;
}

int64_t index_of(nb_dims dims, nb_dims position) {
    int64_t index = 0;
    for (int axis = 0; axis < dims.rank; axis++)
        if (dims.d[axis] != 1)
            index = index * dims.d[axis] + position.d[axis + position.rank - dims.rank];
    return index;
}

double element(const tensor *x, nb_dims position) {
    return x->values[index_of(x->dims, position)];
}

nb_dims broadcast_dims(nb_dims a, nb_dims b) {
    nb_dims longer = a.rank > b.rank ? a : b, shorter = a.rank > b.rank ? b : a;
    for (int axis = 0; axis < shorter.rank; axis++)
        if (shorter.d[axis] != 1)
            longer.d[axis + longer.rank - shorter.rank] = shorter.d[axis];
    return longer;
}

static tensor *make_tensor(nb_type type, nb_dims dims) {
    tensor *made = test_memory(sizeof *made);
    *made = (tensor){.type = type, .dims = dims, .count = nb_dims_volume(dims)};
    require(made->count >= 0);
    made->values = test_memory((size_t)made->count * sizeof *made->values);
    return made;
}

static tensor *attach(tensor *value, nb_tensor *handle) {
    assert_ok(nb_network_status(network()));
    assert_int_equal(nb_tensor_type(handle), value->type);
    nb_dims inferred = nb_tensor_shape(handle);
    bool agrees = inferred.rank == value->dims.rank;
    for (int axis = 0; agrees && axis < inferred.rank; axis++)
        agrees = inferred.d[axis] == -1 || inferred.d[axis] == value->dims.d[axis];
    if (!agrees)
        fail_msg("%s has the shape %s, not %s", nb_layer_name(nb_tensor_layer(handle)),
                 nb_dims_label(inferred).text, nb_dims_label(value->dims).text);
    value->handle = handle;
    return value;
}

tensor *result_of(nb_tensor *handle, nb_type type, nb_dims dims) {
    return attach(make_tensor(type, dims), handle);
}

static void randomize(tensor *x, uint64_t *state, double low, double high) {
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = nb_type_is_float(x->type) ? round_to(x->type, random_real(state, low, high))
                                                 : random_int(state, (int)low, (int)high);
}

static port *add_port(const char *prefix, nb_type type) {
    require(current->port_count < PORT_LIMIT);
    port *added = &current->ports[current->port_count];
    (void)snprintf(added->name, sizeof added->name, "%s%d", prefix, current->port_count++);
    added->type = type;
    return added;
}

tensor *input_between(nb_type type, nb_dims dims, double low, double high) {
    static const char *const extent_names[EXTENT_COUNT] = {"n0", "n1", "n2"};
    const char *names[NB_MAX_RANK] = {0};
    port *added = add_port("x", type);
    added->is_input = true;
    added->declared = dims;
    nb_dims open = dims;
    for (int axis = 0; axis < dims.rank; axis++) {
        if (dims.d[axis] >= 0)
            continue;
        names[axis] = extent_names[-1 - dims.d[axis]];
        open.d[axis] = -1;
        dims.d[axis] = current->extents.n[-1 - dims.d[axis]];
    }
    added->value = result_of(
        nb_network_add_input_with_names(network(), added->name, type, open, names), type, dims);
    randomize(added->value, &input_state, low, high);
    return added->value;
}

tensor *input(nb_type type, nb_dims dims) {
    if (type == NB_BOOL)
        return input_between(type, dims, 0, 1);
    if (nb_type_is_float(type))
        return input_between(type, dims, -1, 1);
    return nb_type_is_signed(type) ? input_between(type, dims, -120, 120)
                                   : input_between(type, dims, 0, 250);
}

tensor *input_of(nb_type type, nb_dims dims, const double *values) {
    tensor *x = input(type, dims);
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = round_to(type, values[i]);
    return x;
}

tensor *shape_input(nb_dims values) {
    tensor *x = input(NB_INT64, NB_DIMS(values.rank));
    port *added = &current->ports[current->port_count - 1];
    added->decides_shape = true;
    added->declared = values;
    for (int i = 0; i < values.rank; i++)
        x->values[i] =
            (double)(values.d[i] < 0 ? current->extents.n[-1 - values.d[i]] : values.d[i]);
    return x;
}

static tensor *add_constant(tensor *x) {
    void *bytes = test_memory((size_t)x->count * nb_type_size(x->type));
    for (int64_t i = 0; i < x->count; i++)
        nb_scalar_store(x->type, bytes, (size_t)i, nb_scalar_of(x->type, x->values[i]));
    return attach(x, nb_network_add_constant(network(), x->type, x->dims, bytes));
}

tensor *weights(nb_type type, nb_dims dims, double low, double high) {
    tensor *x = make_tensor(type, dims);
    randomize(x, &current->weight_state, low, high);
    return add_constant(x);
}

tensor *constant(nb_type type, nb_dims dims, const double *values) {
    tensor *x = make_tensor(type, dims);
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = round_to(type, values[i]);
    return add_constant(x);
}

tensor *scalar(nb_type type, double value) {
    tensor *x = result_of(nb_network_add_scalar(network(), type, value), type, NB_SCALAR);
    x->values[0] = round_to(type, value);
    return x;
}

tensor *list(nb_dims values) {
    tensor *x = result_of(nb_network_add_list(network(), values), NB_INT64, NB_DIMS(values.rank));
    for (int i = 0; i < values.rank; i++)
        x->values[i] = (double)values.d[i];
    return x;
}

void expect(tensor *value) {
    port *added = add_port("y", value->type);
    added->value = value;
    assert_ok(nb_network_mark_output(network(), value->handle, added->name));
}

void give_name(const tensor *value) {
    char name[16];
    require(current->named_count < NAME_LIMIT);
    (void)snprintf(name, sizeof name, "t%d", current->named_count);
    current->named[current->named_count++] = value;
    assert_ok(nb_tensor_add_name(value->handle, name));
}

void store_as(nb_type type, nb_layout layout) {
    port *last = &current->ports[current->port_count - 1];
    assert_ok(nb_network_set_io_format(network(), last->name, type, layout));
    last->type = type ? type : last->type;
    last->layout = layout;
    for (int64_t i = 0; last->is_input && i < last->value->count; i++)
        last->value->values[i] = round_to(last->type, last->value->values[i]);
}
