#include "fuzz.h"
#include "engine/engine.h"
#include "support/random.h"
#include <stdio.h>
#include <stdlib.h>

/* More than this is a large job rather than a fault, and is not run. */
enum { MOST_BYTES = 1 << 20, MOST_WORK = 1 << 20, MOST_PORTS = 64, MOST_VALUES = 64 };

/* A file may ask for a large tensor. Its allocation then fails, as it does on a small machine. */
const char *__asan_default_options(void) { /* NOLINT(bugprone-reserved-identifier) */
    return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=64";
}

void report_fault(const char *what) {
    fprintf(stderr, "fault: %s does not hold; the last message is: %s\n", what, nb_last_error());
    abort();
}

bool succeeded(nb_status status) {
    HOLDS(status != NB_ERROR_INTERNAL);
    HOLDS(status == NB_OK || nb_last_error()[0]);
    return status == NB_OK;
}

uint64_t other_number(uint64_t *random, uint64_t old) {
    static const int powers[] = {6, 7, 8, 10, 15, 16, 20, 24, 30, 31, 32, 40, 61, 62, 63};
    uint64_t edge = (uint64_t)1 << powers[random_bits(random) % NB_COUNT(powers)];
    edge += random_bits(random) % 3 - 1;
    switch (random_bits(random) % 8) {
    case 0:
    case 1: return old + random_bits(random) % 7 - 3;
    case 2: return random_bits(random) % 32;
    case 3: return edge;
    case 4: return random_bits(random) % 2 ? -edge : edge;
    default: return random_bits(random) % 10 - 3;
    }
}

/* ---- Building ---- */

nb_builder *plain_builder(nb_target target, nb_precision precision) {
    nb_builder *builder = NULL;
    HOLDS(nb_builder_create(&builder) == NB_OK && nb_builder_set_target(builder, target) == NB_OK &&
          nb_builder_set_threads(builder, 1) == NB_OK &&
          nb_builder_set_optimization_level(builder, 0) == NB_OK &&
          nb_builder_set_precision(builder, precision) == NB_OK);
    return builder;
}

static void give_range(nb_profile *profile, const nb_network *network, int32_t input) {
    const char *name = nb_network_input_name(network, input);
    nb_dims min = nb_tensor_shape(nb_network_input(network, input)), opt = min, max = min;
    for (int axis = 0; axis < min.rank; axis++)
        if (min.d[axis] < 0)
            min.d[axis] = 1, opt.d[axis] = 4, max.d[axis] = 8;
    succeeded(nb_profile_set_shape(profile, name, min, opt, max));
    if (!nb_network_input_decides_shape(network, input))
        return;
    int64_t least[MOST_VALUES], usual[MOST_VALUES], most[MOST_VALUES];
    for (int i = 0; i < MOST_VALUES; i++)
        least[i] = 0, usual[i] = 1, most[i] = 4;
    succeeded(nb_profile_set_values(profile, name, least, usual, most,
                                    (size_t)nb_smaller(nb_dims_volume(opt), MOST_VALUES)));
}

nb_engine *build_small(nb_builder *builder, const nb_network *network) {
    nb_profile *profile = NULL;
    nb_engine *engine = NULL;
    HOLDS(nb_builder_add_profile(builder, &profile) == NB_OK);
    for (int32_t i = 0; i < nb_network_input_count(network); i++)
        give_range(profile, network, i);
    succeeded(nb_builder_build(builder, network, &engine));
    return engine;
}

/* ---- Running ---- */

static double at_most(const nb_plan *plan, nb_expr e) {
    return (double)nb_larger(nb_expr_high(&plan->graph->pool, e), 1);
}

static double work_of_step(const nb_plan *plan, size_t index) {
    const nb_step *step = &plan->steps.items[index];
    double work = 1 + (double)step->region.instructions.count / 8;
    for (int axis = 0; axis < step->region.axis_count; axis++)
        work *= at_most(plan, step->region.extents[axis]);
    for (int slot = 0; step->kind == NB_STEP_ROUTINE && slot < step->operand_count; slot++)
        work += 64 * at_most(plan, step->operands[slot].elements);
    work += 512;
    for (size_t i = 0; i < plan->spans.count; i++)
        if (plan->spans.items[i].first <= index && index < plan->spans.items[i].end)
            work *= at_most(plan, plan->spans.items[i].trips);
    return work;
}

static bool is_small(const nb_plan *plan) {
    double work = 0;
    for (size_t i = 0; i < plan->steps.count; i++)
        work += work_of_step(plan, i);
    for (size_t i = 0; i < plan->spans.count; i++)
        work += at_most(plan, plan->spans.items[i].trips);
    return work <= MOST_WORK;
}

static bool set_shape(nb_engine *engine, nb_context *context, int32_t profile,
                      const nb_io_info *input, int point) {
    nb_dims shapes[3];
    int64_t values[3][MOST_VALUES];
    if (!succeeded(nb_engine_get_profile_shape(engine, profile, input->name, &shapes[0], &shapes[1],
                                               &shapes[2])))
        return false;
    if (!input->decides_shape)
        return succeeded(nb_context_set_input_shape(context, input->name, shapes[point]));
    size_t count = (size_t)nb_dims_volume(shapes[point]);
    HOLDS(count <= MOST_VALUES);
    return succeeded(nb_engine_get_profile_values(engine, profile, input->name, values[0],
                                                  values[1], values[2], count)) &&
           succeeded(nb_context_set_input_values(context, input->name, values[point], count));
}

/* The buffer has exactly the size that the context asks for, so the sanitizer guards its end. */
static bool set_address(nb_context *context, const nb_io_info *port, void **buffer) {
    nb_dims shape;
    if (port->decides_shape)
        return true;
    if (!succeeded(nb_context_get_max_shape(context, port->name, &shape)))
        return false;
    int64_t count = nb_dims_volume(shape);
    if (count < 0 || count > MOST_BYTES / 8)
        return false;
    size_t size = nb_type_bytes(port->type, (size_t)count), each = nb_type_size(port->type);
    uint8_t *bytes = *buffer = calloc(size + !size, 1);
    for (size_t at = 0; bytes && at < size; at += each)
        bytes[at] = (uint8_t)(at / each % (port->type == NB_BOOL ? 2 : 5));
    return bytes && succeeded(nb_context_set_tensor_address(context, port->name, bytes));
}

/* `point` is 0, 1 or 2, for the profile's min, opt or max. */
static void run_at(nb_engine *engine, nb_context *context, int32_t profile, int point) {
    nb_io_info ports[MOST_PORTS];
    void *buffers[MOST_PORTS] = {0};
    int32_t count = nb_engine_io_count(engine);
    bool ok = count <= MOST_PORTS && succeeded(nb_context_set_profile(context, profile));
    for (int32_t i = 0; ok && i < count; i++)
        ok = succeeded(nb_engine_get_io_info(engine, i, &ports[i])) &&
             (!ports[i].is_input || set_shape(engine, context, profile, &ports[i], point));
    for (int32_t i = 0; ok && i < count; i++)
        ok = set_address(context, &ports[i], &buffers[i]);
    if (ok)
        succeeded(nb_context_execute_host(context));
    for (int i = 0; i < MOST_PORTS; i++)
        free(buffers[i]);
}

void exercise(nb_engine *engine) {
    char *description = NULL;
    nb_context *context = NULL;
    succeeded(nb_engine_describe(engine, &description));
    nb_free(description);
    if (nb_engine_target(engine) != NB_TARGET_CPU ||
        nb_engine_context_memory_size(engine) > MOST_BYTES ||
        !succeeded(nb_context_create(engine, NULL, &context)))
        return;
    for (int32_t profile = 0; profile < nb_engine_profile_count(engine); profile++) {
        const nb_plan *plan = engine->plans.items[profile];
        for (int point = 0; point < (plan->is_static ? 1 : 3) && is_small(plan); point++)
            run_at(engine, context, profile, point);
    }
    nb_context_destroy(context);
}
