/* Launching kernels. */
#include "targets/cuda/codegen/kernel.h"
#include "ir/step/cost.h"
#include "targets/cuda/runtime/recording.h"
#include <inttypes.h>

void nb_kernel_call_release(nb_kernel_call *call) {
    if (call->kernel)
        call->kernel->users--;
    nb_free(call->sizes.items);
    *call = (nb_kernel_call){0};
}

nb_status nb_kernel_launch(const nb_cuda_device *device, const nb_kernel_call *call,
                           const nb_launch *launch) {
    if (!call->kernel)
        return NB_OK;
    int64_t arguments[NB_MAX_SLOTS + 2 + NB_MAX_KERNEL_SIZES + 4], *next = arguments;
    for (int slot = 0; slot < call->operand_count; slot++)
        *next++ = (intptr_t)launch->slots[slot];
    *next++ = (intptr_t)launch->workspace;
    *next++ = (intptr_t)launch->packed;
    for (size_t i = 0; i <= call->sizes.count; i++)
        *next++ = i < call->sizes.count ? nb_evaluate(launch->sizes, call->sizes.items[i]) : 0;

    *next++ = launch->pdl_independent && device->has_pdl;
    *next++ = (intptr_t)launch->fault;
    *next++ = launch->first_check;

    int64_t grid[3];
    for (int axis = 0; axis < 3; axis++)
        if ((grid[axis] = nb_evaluate(launch->sizes, call->grid[axis])) <= 0)
            return NB_OK;
    if (grid[0] > INT32_MAX)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a kernel would need %" PRId64 " blocks", grid[0]);
    cudaLaunchAttribute attributes[2];
    unsigned count = 0;
    if (device->has_pdl)
        attributes[count++] =
            (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                  .val.programmaticStreamSerializationAllowed = 1};
    if (call->cluster > 1)
        attributes[count++] = (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                                                    .val.clusterDim = {1, call->cluster, 1}};
    cudaLaunchConfig_t config = {
        .gridDim = {(unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2]},
        .blockDim = {call->threads, 1, 1},
        .dynamicSmemBytes = call->kernel->shared,
        .stream = launch->stream,
        .attrs = attributes,
        .numAttrs = count};
    return nb_cuda_launch_kernel(&config, call->kernel->function, arguments,
                                 (size_t)(next - arguments));
}

nb_status nb_kernel_count(const nb_kernel_call *call, const nb_sizes *sizes, double bytes,
                          nb_launch_counts *counts) {
    int64_t blocks = call->kernel != NULL;
    for (int axis = 0; axis < 3; axis++)
        blocks *= nb_larger(nb_evaluate(sizes, call->grid[axis]), 0);
    return blocks ? nb_launch_counts_add(
                        counts, (nb_launch_count){call->kernel->name, blocks, call->threads, bytes})
                  : NB_OK;
}

/* ---- Tactics that are one call ---- */

static nb_status launch_tactic(const nb_tactic *tactic, const nb_launch *launch) {
    return nb_kernel_launch(nb_cuda_device_of(tactic), &((const nb_kernel_tactic *)tactic)->call,
                            launch);
}

static nb_status pack_tactic(const nb_tactic *tactic, const nb_launch *launch) {
    return nb_kernel_launch(nb_cuda_device_of(tactic), &((const nb_kernel_tactic *)tactic)->packing,
                            launch);
}

static nb_status count_tactic(const nb_tactic *tactic, const nb_sizes *sizes,
                              nb_launch_counts *counts) {
    const nb_kernel_tactic *own = (const nb_kernel_tactic *)tactic;
    double bytes;
    NB_TRY(nb_step_bytes(tactic->problem.step, sizes, &bytes));
    return nb_kernel_count(&own->call, sizes, bytes + own->extra_bytes, counts);
}

static nb_status save_tactic(const nb_tactic *tactic, nb_cache *cache) {
    NB_TRY(nb_kernel_save(&((const nb_kernel_tactic *)tactic)->packing, cache));
    return nb_kernel_save(&((const nb_kernel_tactic *)tactic)->call, cache);
}

static void destroy_tactic(nb_tactic *tactic) {
    nb_kernel_call_release(&((nb_kernel_tactic *)tactic)->call);
    nb_kernel_call_release(&((nb_kernel_tactic *)tactic)->packing);
    nb_free(tactic);
}

nb_status nb_kernel_tactic_make(nb_cuda_device *device, const nb_problem *problem, const char *spec,
                                nb_kernel_describer describe, nb_tactic **tactic) {
    static const nb_tactic_methods methods = {.launch = launch_tactic,
                                              .save = save_tactic,
                                              .destroy = destroy_tactic,
                                              .count = count_tactic,
                                              .pack = pack_tactic};
    nb_kernel_tactic *made = nb_tactic_create(sizeof *made, &methods, &device->base, problem, spec);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->base.pdl_triggers_late = true;
    nb_status status = describe(device, problem, spec, &made->call);
    if (status == NB_OK)
        *tactic = &made->base;
    else
        destroy_tactic(&made->base);
    return status;
}

bool nb_step_is_small(const nb_step *step) {
    for (int slot = 0; slot < step->operand_count; slot++)
        if (nb_expr_most(step->pool, step->operands[slot].elements) > NB_MOST_UNBOUNDED)
            return false;
    return true;
}

nb_expr nb_pixel_pitch(const nb_step *step) {
    nb_expr pitch;
    nb_view_has_pitch(step->pool, &step->x, nb_step_library_order(step), &pitch);
    return pitch;
}

nb_expr nb_patch_count(const nb_step *step, int64_t rows, int64_t columns) {
    nb_expr_pool *pool = step->pool;
    const nb_expr *extents = step->shape.d;
    nb_expr down = nb_expr_div_up(pool, extents[2], nb_expr_number(pool, rows));
    nb_expr across = nb_expr_div_up(pool, extents[3], nb_expr_number(pool, columns));
    return nb_expr_mul(pool, extents[0], nb_expr_mul(pool, down, across));
}
