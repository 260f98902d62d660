/* Timing a run step by step. */
#include "context/context.h"
#include "ir/step/cost.h"
#include <math.h>
#include <time.h>

enum { HOST_ROUNDS = 3 };

static double clock_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static nb_status time_on_host(const nb_context *context, nb_trial *now, double *microseconds) {
    const nb_backend *backend = context->engine->device->backend;
    if (context->queue)
        NB_TRY(backend->wait(context->queue));
    double start = clock_microseconds();
    NB_TRY(nb_enqueue_trial(now, now->launch.stream));
    if (context->queue)
        NB_TRY(backend->wait(context->queue));
    *microseconds = fmin(*microseconds, clock_microseconds() - start);
    return NB_OK;
}

nb_status nb_context_time_step(nb_context *context, size_t index, const nb_tactic *tactic,
                               const nb_launch *launch) {
    const nb_step *step = &context->engine->plans.items[context->profile]->steps.items[index];
    nb_trial now = {tactic, *launch};
    double microseconds = INFINITY;
    now.launch.pdl_independent = false;
    /* A routine may wait for the stream or be the caller's code, so it runs only once. */
    bool repeats = step->kind != NB_STEP_ROUTINE;
    for (int round = 0; round < (repeats && !context->queue ? HOST_ROUNDS : 1); round++)
        NB_TRY(time_on_host(context, &now, &microseconds));
    if (repeats && context->queue)
        NB_TRY(context->engine->device->backend->time(context->queue, nb_enqueue_trial, &now,
                                                      INFINITY, &microseconds));
    nb_step_figures *figures = &context->figures[index];
    figures->tactic = tactic;
    figures->runs++;
    figures->microseconds += microseconds;
    figures->operations += nb_step_operations(step, launch->sizes);
    nb_launch_counts counts = {0};
    nb_status status = nb_tactic_count(tactic, launch->sizes, &counts);
    figures->bytes += nb_launch_counts_bytes(&counts);
    nb_free(counts.items);
    return status;
}

static nb_status report(const nb_plan *plan, const nb_step_figures *figures, char **text) {
    double total = 0;
    for (size_t i = 0; i < plan->steps.count; i++)
        total += figures[i].microseconds;
    nb_json json = nb_json_begin();
    nb_json_number(&json, json.root, "microseconds", total);
    cJSON *steps = nb_json_array(&json, json.root, "steps");
    for (size_t i = 0; i < plan->steps.count; i++) {
        const nb_step_figures *own = &figures[i];
        if (!own->runs)
            continue;
        cJSON *item = nb_json_object(&json, steps, NULL);
        nb_json_number(&json, item, "step", (double)i);
        nb_json_string(&json, item, "operation", nb_step_label(&plan->steps.items[i]).text);
        nb_json_string(&json, item, "tactic", own->tactic->spec.text);
        nb_json_number(&json, item, "runs", (double)own->runs);
        nb_json_number(&json, item, "microseconds", own->microseconds);
        nb_json_number(&json, item, "share", own->microseconds / total);
        nb_json_number(&json, item, "gigabytes_per_second", own->bytes / own->microseconds / 1e3);
        nb_json_number(&json, item, "gigaflops", own->operations / own->microseconds / 1e3);
        nb_describe_layers(&json, item, plan->graph, plan->steps.items[i].origin);
    }
    return nb_json_end(&json, text);
}

static nb_status run_once(nb_context *context) {
    const nb_backend *backend = context->engine->device->backend;
    return nb_context_execute_async(context,
                                    context->queue ? backend->own_stream(context->queue) : NULL);
}

nb_status nb_context_time_steps(nb_context *context, char **json) {
    NB_REQUIRE(context);
    NB_REQUIRE(json);
    const nb_plan *plan = context->engine->plans.items[context->profile];
    context->figures = NB_NEW(nb_step_figures, plan->steps.count);
    if (!context->figures)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_status status = nb_context_keeping_seed(context, run_once);
    if (status == NB_OK)
        status = report(plan, context->figures, json);
    nb_free(context->figures);
    context->figures = NULL;
    return status;
}
