#include "triton/context.h"
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { FEWEST_SHAPES = 64, MOST_SHAPES = 4096, USUAL_ITERATION_LIMIT = 1000000 };

/* A request whose loop has no end would otherwise keep the instance from all others. */
static server_error *set_limits(const triton_model *model, nb_context *context) {
    int64_t iterations = USUAL_ITERATION_LIMIT, bytes = -1;
    TRITON_TRY(triton_model_parameter(model, "iteration_limit", INT64_MAX, &iterations));
    TRITON_TRY(triton_model_parameter(model, "memory_limit", INT64_MAX, &bytes));
    TRITON_TRY_NB(nb_context_set_iteration_limit(context, iterations));
    return bytes < 0 ? NULL : triton_check(nb_context_set_memory_limit(context, (size_t)bytes));
}

server_error *triton_context_create(triton_model *model, nb_engine *engine, bool user_memory,
                                    triton_context *context) {
    *context = (triton_context){.model = model, .engine = engine};
    /* Every size of batch has its graph, at the one set of addresses that an instance has. */
    int64_t shapes = model->joins ? 4 * model->max_rows : 0;
    shapes = shapes < FEWEST_SHAPES ? FEWEST_SHAPES : shapes > MOST_SHAPES ? MOST_SHAPES : shapes;
    TRITON_TRY(triton_model_parameter(model, "cached_shapes", MOST_SHAPES, &shapes));
    nb_context_options options = {.user_memory = user_memory, .cached_shapes = (int32_t)shapes};
    TRITON_TRY_NB(nb_context_create(engine, &options, &context->handle));
    TRITON_TRY(set_limits(model, context->handle));
    /* Or else all instances would draw the same random values. */
    return triton_check(
        nb_context_set_seed(context->handle, atomic_fetch_add(&model->next_seed, 1)));
}

/* ---- Choosing a profile ---- */

/* Profiles that do not take the inputs come after all that do. */
static double gap(int64_t value, int64_t min, int64_t opt, int64_t max) {
    return fabs((double)value - (double)opt) + (value < min || value > max ? 1e12 : 0);
}

static double gap_of_values(const triton_context *context, int32_t profile, const triton_port *port,
                            const int64_t *values) {
    size_t count = port->value_count;
    int64_t *min = calloc(3 * count, sizeof *min);
    double sum = 0;
    if (min && nb_engine_get_profile_values(context->engine, profile, port->info.name, min,
                                            min + count, min + 2 * count, count) == NB_OK)
        for (size_t i = 0; i < count; i++)
            sum += gap(values[i], min[i], min[count + i], min[2 * count + i]);
    free(min);
    return sum;
}

static double distance(const triton_context *context, int32_t profile, const triton_feed *feeds) {
    double sum = 0;
    for (int i = 0; i < context->model->ports.input_count; i++) {
        const triton_port *port = &context->model->ports.items[i];
        nb_dims min, opt, max;
        if (port->value_count)
            sum += gap_of_values(context, profile, port, feeds[i].values);
        else if (nb_engine_get_profile_shape(context->engine, profile, port->info.name, &min, &opt,
                                             &max) == NB_OK)
            for (int axis = 0; axis < min.rank && axis < feeds[i].shape.rank; axis++)
                sum += gap(feeds[i].shape.d[axis], min.d[axis], opt.d[axis], max.d[axis]);
    }
    return sum;
}

/* Whether a fresh state that grows is empty in this profile, rather than some rows of zeros. */
static bool starts_empty(const nb_engine *engine, int32_t profile) {
    for (int32_t i = 0; i < nb_engine_state_count(engine); i++) {
        nb_state_info state;
        nb_dims min;
        if (nb_engine_get_state_info(engine, i, &state) == NB_OK && state.growing_axis >= 0 &&
            nb_engine_get_profile_shape(engine, profile, state.input, &min, NULL, NULL) == NB_OK &&
            min.d[state.growing_axis] > 0)
            return false;
    }
    return true;
}

/* A prompt of one token would suit a decoder's profile for later tokens too, and there get a past
 * of zeros. An input that chooses a branch says itself which run is the first. */
static bool has_to_start_empty(const triton_context *context, const bool *allowed) {
    if (!context->model->has_state || context->has_run)
        return false;
    for (int i = 0; i < context->model->ports.input_count; i++)
        if (context->model->ports.items[i].info.chooses_branch)
            return false;
    for (int32_t i = 0; i < nb_engine_profile_count(context->engine); i++)
        if ((!allowed || allowed[i]) && starts_empty(context->engine, i))
            return true;
    return false;
}

static nb_status bind_in(triton_context *context, int32_t profile, const triton_feed *feeds) {
    nb_status status =
        profile == context->profile ? NB_OK : nb_context_set_profile(context->handle, profile);
    if (status == NB_OK)
        context->profile = profile;
    for (int i = 0; status == NB_OK && i < context->model->ports.input_count; i++) {
        const triton_port *port = &context->model->ports.items[i];
        status = port->value_count
                     ? nb_context_set_input_values(context->handle, port->info.name,
                                                   feeds[i].values, port->value_count)
                     : nb_context_set_input_shape(context->handle, port->info.name, feeds[i].shape);
    }
    return status == NB_OK ? nb_context_prepare(context->handle) : status;
}

server_error *triton_context_bind(triton_context *context, const bool *allowed,
                                  const triton_feed *feeds) {
    int32_t count = nb_engine_profile_count(context->engine);
    if (count == 1)
        return triton_check(bind_in(context, 0, feeds));
    double *distances = calloc((size_t)count, sizeof *distances);
    if (!distances)
        return TRITON_OUT_OF_MEMORY;
    bool only_empty = has_to_start_empty(context, allowed);
    for (int32_t i = 0; i < count; i++)
        distances[i] = (allowed && !allowed[i]) || (only_empty && !starts_empty(context->engine, i))
                           ? INFINITY
                           : distance(context, i, feeds);
    server_error *error = NULL;
    nb_status status = NB_ERROR_INVALID_ARGUMENT;
    while (status != NB_OK) {
        int32_t nearest = 0;
        for (int32_t i = 1; i < count; i++)
            nearest = distances[i] < distances[nearest] ? i : nearest;
        if (isinf(distances[nearest]))
            break;
        distances[nearest] = INFINITY;
        status = bind_in(context, nearest, feeds);
        error = error ? error : triton_check(status);
    }
    free(distances);
    if (status == NB_OK && error)
        TRITONSERVER_ErrorDelete(error);
    return status == NB_OK ? NULL : error;
}
