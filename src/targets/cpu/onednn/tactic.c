/* Binding and running the oneDNN tactic. */
#include "targets/cpu/onednn/tactic.h"
#include "base/fork.h"
#include "base/mapping.h"
#include "ir/step/cost.h"
#include "targets/cpu/bounds.h"
#include "targets/cpu/clamp.h"

enum { ALIGNMENT = 64 };

/* How to run at one set of sizes. */
typedef struct {
    nb_onednn_call call;
    nb_onednn_method *method, *packing_method;
    nb_onednn_kernel *kernel, *packer;
    bool is_prepacked;
    size_t buffers[NB_BRIDGE_COUNT], packed, scratch, size; /* offsets in the memory, and its end */
    char *memory; /* its own, where the tactic's workspace is too small */
} binding;

/* ---- Methods ---- */

nb_status nb_onednn_select_quick(const nb_onednn_tactic *self, const nb_onednn_call *call,
                                 bool packs, const nb_onednn_method *model,
                                 nb_onednn_method **method) {
    NB_TRY(nb_onednn_select(&self->onednn->engine, call, packs, model, method));
    bool is_depthwise = call->w.rank > call->x.rank && call->w.dims[1] * call->w.dims[2] == 1;
    if (!nb_onednn_is_named(*method, "ref") &&
        !(is_depthwise && nb_onednn_is_named(*method, "gemm:")))
        return NB_OK;
    nb_onednn_method_destroy(*method);
    *method = NULL;
    return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN has only a slow kernel for this");
}

static size_t take_room(size_t *end, size_t bytes) {
    size_t start = *end;
    *end += nb_round_up(bytes, ALIGNMENT);
    return start;
}

static size_t buffer_size(const nb_bridge *b, const nb_sizes *sizes) {
    return (size_t)nb_evaluate(sizes, b->elements) * sizeof(float);
}

static void lay_out(const nb_onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    size_t scratch = nb_onednn_scratch_size(b->method);
    for (int i = 0; i < NB_BRIDGE_COUNT; i++) {
        const nb_bridge *next = &self->bridges[i];
        if (!next->interpreter)
            continue;
        if (i != NB_COPY_W || !b->is_prepacked)
            b->buffers[i] = take_room(&b->size, buffer_size(next, sizes));
        size_t tiles = nb_interpreter_workspace(next->interpreter);
        scratch = tiles > scratch ? tiles : scratch;
    }
    if (self->packs && !b->is_prepacked)
        b->packed = take_room(&b->size, nb_onednn_weights_size(b->method));
    if (self->packs && nb_onednn_scratch_size(b->packing_method) > scratch)
        scratch = nb_onednn_scratch_size(b->packing_method);
    b->scratch = take_room(&b->size, scratch);
}

/* Sizes whose kernel cannot read the one packed copy of the weights pack them in every run. */
static nb_status select_methods(const nb_onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    NB_TRY(nb_onednn_describe(&self->core, sizes, self->route.as_convolution, &b->call));
    nb_status status = NB_ERROR_UNSUPPORTED;
    if (self->packing)
        status = nb_onednn_select_quick(self, &b->call, true, self->typical, &b->method);
    b->is_prepacked = status == NB_OK;
    if (status == NB_ERROR_UNSUPPORTED)
        status = nb_onednn_select_quick(self, &b->call, self->packs, NULL, &b->method);
    NB_TRY(status);
    if (self->packs)
        NB_TRY(nb_onednn_select_packing(&self->onednn->engine, &b->call.w, b->method,
                                        &b->packing_method));
    lay_out(self, sizes, b);
    return NB_OK;
}

static void release_binding(binding *b) {
    nb_onednn_kernel_destroy(b->kernel);
    nb_onednn_kernel_destroy(b->packer);
    nb_onednn_method_destroy(b->method);
    nb_onednn_method_destroy(b->packing_method);
    nb_free(b->memory);
}

static void unbind(const nb_tactic *tactic, void *bound) {
    (void)tactic;
    nb_fork_hold();
    release_binding(bound);
    nb_fork_allow();
    nb_free(bound);
}

static nb_status fill_binding(const nb_onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    NB_TRY(select_methods(self, sizes, b));
    if (b->size > self->base.problem.workspace_limit)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN needs %zu bytes, above the workspace limit",
                       b->size);
    if (b->size > self->base.workspace) { /* a scratchpad need not grow with the sizes */
        b->memory = nb_allocate_aligned(b->size);
        if (!b->memory)
            return NB_ERROR_OUT_OF_MEMORY;
    }
    const nb_onednn_engine *engine = &self->onednn->engine;
    if (self->packs)
        NB_TRY(nb_onednn_kernel_create(engine, b->packing_method, NULL, &b->packer));
    return nb_onednn_kernel_create(engine, b->method, &b->call, &b->kernel);
}

static nb_status bind(const nb_tactic *tactic, const nb_sizes *sizes, void **bound) {
    binding *b = NB_NEW(binding, 1);
    if (!b)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_fork_hold();
    nb_status status = fill_binding((const nb_onednn_tactic *)tactic, sizes, b);
    nb_fork_allow();
    if (status == NB_OK)
        *bound = b;
    else
        unbind(tactic, b);
    return status;
}

nb_status nb_onednn_make_room(nb_onednn_tactic *self, const nb_sizes *sizes) {
    binding b = {0};
    nb_status status = select_methods(self, sizes, &b);
    if (status == NB_OK && b.size > self->base.problem.workspace_limit)
        status = NB_FAIL(NB_ERROR_UNSUPPORTED, "the workspace limit is too low for oneDNN");
    if (status == NB_OK && b.size > self->base.workspace)
        self->base.workspace = b.size;
    release_binding(&b);
    return status;
}

/* ---- Running ---- */

typedef struct {
    const nb_onednn_tactic *self;
    const binding *binding;
    const nb_sizes *sizes;
    void *slots[NB_MAX_SLOTS], *scratch;
    size_t room[NB_MAX_SLOTS];
} run;

static void *address_of(const run *r, const nb_view *view) {
    return (char *)r->slots[view->slot] +
           nb_evaluate(r->sizes, view->offset) * (int64_t)nb_type_size(view->type);
}

static void cross(const run *r, int index) {
    if (r->self->bridges[index].interpreter)
        nb_interpreter_run(
            r->self->bridges[index].interpreter,
            &(nb_launch){.sizes = r->sizes, .slots = r->slots, .workspace = r->scratch}, r->room);
}

/* Takes the weights as NB_COPY_W has left them. */
static nb_status pack(const run *r, void *packed) {
    return nb_onednn_kernel_run(r->binding->packer,
                                &(nb_onednn_addresses){.x = address_of(r, &r->self->core.w),
                                                       .result = packed,
                                                       .scratch = r->scratch});
}

static void evict_original(const run *r) {
    const nb_step *step = r->self->base.problem.step;
    const nb_slot *original = &step->slots[step->w.slot];
    nb_evict(r->slots[step->w.slot],
             (size_t)nb_evaluate(r->sizes, original->elements) * nb_type_size(original->type));
}

/* The workspace has no room for a copy that only the first run makes. */
static nb_status pack_once(const void *state, void *packed) {
    run r = *(const run *)state;
    void *copy = nb_allocate_aligned(buffer_size(&r.self->bridges[NB_COPY_W], r.sizes));
    if (!copy)
        return NB_ERROR_OUT_OF_MEMORY;
    r.slots[NB_BRIDGE_SLOT + NB_COPY_W] = copy;
    cross(&r, NB_COPY_W);
    evict_original(&r);
    nb_status status = pack(&r, packed);
    nb_free(copy);
    evict_original(&r);
    return status;
}

static nb_status ready_weights(const run *r, char *memory, void **weights) {
    const nb_onednn_tactic *self = r->self;
    if (r->binding->is_prepacked)
        return nb_packing_find(self->packing, address_of(r, &self->base.problem.step->w), pack_once,
                               r, weights);
    if (self->packs) {
        *weights = memory + r->binding->packed;
        cross(r, NB_COPY_W);
        return pack(r, *weights);
    }
    cross(r, NB_COPY_W);
    *weights = address_of(r, &self->core.w);
    return NB_OK;
}

static nb_status check_views(const run *r) {
    const nb_step *core = &r->self->core;
    NB_TRY(nb_check_view(&core->x, r->sizes, r->room));
    NB_TRY(nb_check_view(&core->w, r->sizes, r->room));
    NB_TRY(nb_check_view(&core->result, r->sizes, r->room));
    return core->attributes.epilogue.has_bias ? nb_check_view(&core->bias, r->sizes, r->room)
                                              : NB_OK;
}

static nb_status run_step(const nb_tactic *tactic, const nb_launch *given) {
    const binding *b = given->binding;
    char *memory = b->memory ? b->memory : given->workspace;
    run r = {(const nb_onednn_tactic *)tactic, b, given->sizes, .scratch = memory + b->scratch};
    const nb_step *core = &r.self->core;
    for (int slot = 0; slot < core->slot_count; slot++)
        r.slots[slot] = given->slots[slot];
    nb_step_bounds(core, r.sizes, r.room);
    for (int i = 0; i < NB_BRIDGE_COUNT; i++) {
        r.slots[NB_BRIDGE_SLOT + i] = memory + b->buffers[i];
        r.room[NB_BRIDGE_SLOT + i] = buffer_size(&r.self->bridges[i], r.sizes);
    }
    NB_TRY(check_views(&r));
    nb_onednn_addresses addresses = {.x = address_of(&r, &core->x),
                                     .bias = address_of(&r, &core->bias),
                                     .result = address_of(&r, &core->result),
                                     .scratch = r.scratch};
    NB_TRY(ready_weights(&r, memory, &addresses.w));
    cross(&r, NB_COPY_X);
    cross(&r, NB_COPY_BIAS);
    cross(&r, NB_COPY_RESIDUAL);
    NB_TRY(nb_onednn_kernel_run(b->kernel, &addresses));
    cross(&r, NB_FINISH);
    const nb_epilogue *epilogue = &tactic->problem.step->attributes.epilogue;
    if (r.self->clamps)
        nb_cpu_clamp(addresses.result,
                     nb_dims_volume(nb_shape_evaluate(r.sizes, &core->result.shape)),
                     (float)epilogue->low, (float)epilogue->high, r.self->onednn->engine.threads);
    return NB_OK;
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *given) {
    nb_fork_hold();
    nb_status status = run_step(tactic, given);
    nb_fork_allow();
    return status;
}

/* ---- Counting ---- */

static nb_status count_bridge(const nb_onednn_tactic *self, int index, const nb_sizes *sizes,
                              nb_launch_counts *counts) {
    nb_launch_count pass = {.kernel = "region"};
    if (!self->bridges[index].interpreter)
        return NB_OK;
    NB_TRY(nb_region_bytes(&self->core, &self->bridges[index].region, sizes, &pass.bytes));
    return nb_launch_counts_add(counts, pass);
}

/* A pass that reads and writes each element of a float32 view. */
static nb_status count_rewrite(const char *name, const nb_view *view, const nb_sizes *sizes,
                               nb_launch_counts *counts) {
    double elements = (double)nb_dims_volume(nb_shape_evaluate(sizes, &view->shape));
    return nb_launch_counts_add(counts,
                                (nb_launch_count){name, .bytes = 2 * elements * sizeof(float)});
}

/* The runs after the first, which has packed any fixed weights. */
static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const nb_onednn_tactic *self = (const nb_onednn_tactic *)tactic;
    const nb_step *core = &self->core;
    if (!self->packing)
        NB_TRY(count_bridge(self, NB_COPY_W, sizes, counts));
    if (!self->packing && self->packs)
        NB_TRY(count_rewrite("onednn_reorder", &core->w, sizes, counts));
    for (int index = NB_COPY_X; index < NB_FINISH; index++)
        NB_TRY(count_bridge(self, index, sizes, counts));
    nb_launch_count call = {.kernel = NB_ONEDNN};
    NB_TRY(nb_call_bytes(core, &core->attributes.epilogue, &core->result, sizes, &call.bytes));
    NB_TRY(nb_launch_counts_add(counts, call));
    NB_TRY(count_bridge(self, NB_FINISH, sizes, counts));
    return self->clamps ? count_rewrite("clamp", &core->result, sizes, counts) : NB_OK;
}

static void destroy(nb_tactic *tactic) {
    nb_fork_hold();
    nb_onednn_destroy_tactic(tactic);
    nb_fork_allow();
}

/* oneDNN has locks of its own, so no fork falls inside any call of it. */
const nb_tactic_methods nb_onednn_methods = {
    .bind = bind, .unbind = unbind, .launch = launch, .destroy = destroy, .count = count};
