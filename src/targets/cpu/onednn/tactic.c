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
    nb_onednn_kernel *clipper; /* `kernel` with a clip, or NULL */
    bool is_prepacked;
    size_t copy, packed, scratch, size; /* offsets in the memory past its buffers, and its end */
    char *memory;                       /* its own, where the tactic's workspace is too small */
} binding;

/* ---- Methods ---- */

nb_status nb_onednn_call_of(const nb_onednn_tactic *self, const nb_sizes *sizes,
                            nb_onednn_call *call) {
    NB_TRY(nb_onednn_describe(&self->core, &self->result, sizes, self->route.as_convolution, call));
    call->has_bias = self->post_ops.bias.type;
    call->post_op_count = self->post_ops.count;
    memcpy(call->post_ops, self->post_ops.items, sizeof call->post_ops);
    return NB_OK;
}

nb_status nb_onednn_select_quick(const nb_onednn_tactic *self, const nb_onednn_call *call,
                                 bool packs, const nb_onednn_method *model,
                                 nb_onednn_method **method) {
    NB_TRY(nb_onednn_select(&self->onednn->engine, call, packs, model, method));
    bool is_depthwise = call->w.rank > call->x.rank && call->w.dims[1] * call->w.dims[2] == 1;
    /* "gemm:ref", which is all that most Arm processors get, is a blocked product in plain C++. */
    bool is_reference =
        nb_onednn_is_named(*method, "ref") && !nb_onednn_is_named(*method, "gemm:ref");
    if (!is_reference && !(is_depthwise && nb_onednn_is_named(*method, "gemm:")))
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

static size_t bytes_of(nb_expr floats, const nb_sizes *sizes) {
    return (size_t)nb_larger(nb_evaluate(sizes, floats), 0) * sizeof(float);
}

static void lay_out(const nb_onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    size_t scratch = nb_onednn_scratch_size(b->method);
    for (const nb_bridge *next = self->bridges; next < self->bridges + NB_BRIDGE_COUNT; next++)
        if (next->interpreter && nb_interpreter_workspace(next->interpreter) > scratch)
            scratch = nb_interpreter_workspace(next->interpreter);
    take_room(&b->size, bytes_of(self->buffered, sizes));
    if (!b->is_prepacked)
        b->copy = take_room(&b->size, bytes_of(self->copied, sizes));
    if (self->packs && !b->is_prepacked)
        b->packed = take_room(&b->size, nb_onednn_weights_size(b->method));
    if (self->packs && nb_onednn_scratch_size(b->packing_method) > scratch)
        scratch = nb_onednn_scratch_size(b->packing_method);
    b->scratch = take_room(&b->size, scratch);
}

/* Sizes whose kernel cannot read the one packed copy of the weights pack them in every run. */
static nb_status select_methods(const nb_onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    NB_TRY(nb_onednn_call_of(self, sizes, &b->call));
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
    nb_onednn_kernel_destroy(b->clipper);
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

/* It has to do with the other kernel's weights and scratchpad. */
static nb_status create_clipper(const nb_onednn_tactic *self, binding *b) {
    nb_onednn_call call = b->call;
    nb_onednn_method *method = NULL;
    call.post_ops[call.post_op_count++] =
        (nb_onednn_post_op){NB_POST_CLIP, .alpha = self->low, .beta = self->high};
    nb_status status = nb_onednn_select_quick(self, &call, true, b->method, &method);
    if (status == NB_OK && nb_onednn_is_same_kernel(method, b->method) &&
        nb_onednn_scratch_size(method) <= nb_onednn_scratch_size(b->method))
        status = nb_onednn_kernel_create(&self->onednn->engine, method, &call, &b->clipper);
    nb_onednn_method_destroy(method);
    return status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
}

static nb_status fill_binding(const nb_onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    NB_TRY(select_methods(self, sizes, b));
    if (b->size > self->base.problem.workspace_limit)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN needs %zu bytes, above the workspace limit",
                       b->size);
    /* A scratchpad need not grow with the sizes. */
    if (b->size > self->base.workspace && !nb_step_is_unbounded(self->base.problem.step)) {
        b->memory = nb_allocate_aligned(b->size);
        if (!b->memory)
            return NB_ERROR_OUT_OF_MEMORY;
    }
    const nb_onednn_engine *engine = &self->onednn->engine;
    if (self->packs)
        NB_TRY(nb_onednn_kernel_create(engine, b->packing_method, NULL, &b->packer));
    if (self->screens)
        NB_TRY(create_clipper(self, b));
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

static size_t workspace_at(const nb_tactic *tactic, const nb_sizes *sizes, const void *bound) {
    (void)tactic, (void)sizes;
    return ((const binding *)bound)->size;
}

nb_status nb_onednn_make_room(nb_onednn_tactic *self, const nb_sizes *sizes) {
    binding b = {0};
    nb_status status = select_methods(self, sizes, &b);
    if (status == NB_OK && b.size > self->base.problem.workspace_limit)
        status = NB_FAIL(NB_ERROR_UNSUPPORTED, "the workspace limit is too low for oneDNN");
    if (status == NB_OK && b.size > self->base.workspace &&
        !nb_step_is_unbounded(self->base.problem.step))
        self->base.workspace = b.size;
    release_binding(&b);
    return status;
}

/* ---- Running ---- */

typedef struct {
    const nb_onednn_tactic *self;
    const binding *binding;
    const nb_sizes *sizes;
    void *slots[NB_PACKED_SLOT + 1], *scratch;
    size_t room[NB_PACKED_SLOT + 1];
} run;

static void *address_of(const run *r, const nb_view *view) {
    if (!view->type)
        return NULL;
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
    nb_evict(r->slots[step->w.slot], r->room[step->w.slot]);
}

/* The workspace has no room for a copy that only the first run makes. */
static nb_status pack_once(const void *state, void *packed) {
    run r = *(const run *)state;
    void *copy = nb_allocate_aligned(r.room[NB_PACKED_SLOT]);
    if (!copy)
        return NB_ERROR_OUT_OF_MEMORY;
    r.slots[NB_PACKED_SLOT] = copy;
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

/* The interpreter keeps within its slots by itself, but oneDNN has to be held to them. */
static nb_status locate(const run *r, const nb_view *view, void **address) {
    if (view->type)
        NB_TRY(nb_check_view(view, r->sizes, r->room));
    *address = address_of(r, view);
    return NB_OK;
}

static nb_status locate_all(const run *r, nb_onednn_addresses *addresses) {
    const nb_onednn_tactic *self = r->self;
    NB_TRY(locate(r, &self->core.x, &addresses->x));
    NB_TRY(locate(r, &self->core.w, &addresses->w));
    NB_TRY(locate(r, &self->result, &addresses->result));
    for (int i = 0; i < self->post_ops.count; i++)
        NB_TRY(locate(r, &self->post_ops.operands[i], &addresses->operands[i]));
    return locate(r, &self->post_ops.bias, &addresses->bias);
}

static bool can_clip(const run *r, const nb_onednn_addresses *addresses) {
    const nb_onednn_tactic *self = r->self;
    int threads = self->onednn->engine.threads;
    size_t weights = nb_onednn_weights_size(r->binding->method) / sizeof(float);
    return nb_cpu_are_moderate(addresses->x, nb_onednn_volume(&self->core.x, r->sizes), threads) &&
           nb_cpu_are_moderate(addresses->w, (int64_t)weights, threads) &&
           (!addresses->bias ||
            nb_cpu_are_moderate(addresses->bias, nb_onednn_volume(&self->post_ops.bias, r->sizes),
                                threads));
}

static nb_status run_step(const nb_tactic *tactic, const nb_launch *given) {
    const nb_onednn_tactic *self = (const nb_onednn_tactic *)tactic;
    const binding *b = given->binding;
    char *memory = b->memory ? b->memory : given->workspace;
    run r = {self, b, given->sizes, .scratch = memory + b->scratch};
    for (int slot = 0; slot < self->core.operand_count; slot++)
        r.slots[slot] = given->slots[slot];
    nb_step_bounds(&self->core, r.sizes, r.room);
    r.slots[NB_WORKSPACE_SLOT] = memory;
    r.room[NB_WORKSPACE_SLOT] = bytes_of(self->buffered, r.sizes);
    r.slots[NB_PACKED_SLOT] = memory + b->copy;
    r.room[NB_PACKED_SLOT] = bytes_of(self->copied, r.sizes);
    nb_onednn_addresses addresses = {.scratch = r.scratch};
    NB_TRY(locate_all(&r, &addresses));
    NB_TRY(ready_weights(&r, memory, &addresses.w));
    for (int index = NB_COPY_X; index < NB_FINISH; index++)
        cross(&r, index);
    if (b->clipper && can_clip(&r, &addresses))
        return nb_onednn_kernel_run(b->clipper, &addresses);
    NB_TRY(nb_onednn_kernel_run(b->kernel, &addresses));
    cross(&r, NB_FINISH);
    if (self->clamps)
        nb_cpu_clamp(addresses.result, nb_onednn_volume(&self->result, r.sizes), self->low,
                     self->high, self->onednn->engine.threads);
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
    double elements = (double)nb_onednn_volume(view, sizes);
    return nb_launch_counts_add(counts,
                                (nb_launch_count){name, .bytes = 2 * elements * sizeof(float)});
}

/* The runs after the first, which has packed any fixed weights, on values that pass a screen. */
static nb_status count(const nb_tactic *tactic, const nb_sizes *sizes, nb_launch_counts *counts) {
    const nb_onednn_tactic *self = (const nb_onednn_tactic *)tactic;
    const nb_step *core = &self->core;
    if (!self->packing)
        NB_TRY(count_bridge(self, NB_COPY_W, sizes, counts));
    if (!self->packing && self->packs)
        NB_TRY(count_rewrite("onednn_reorder", &core->w, sizes, counts));
    for (int index = NB_COPY_X; index < NB_FINISH; index++)
        NB_TRY(count_bridge(self, index, sizes, counts));
    int64_t factors = nb_onednn_volume(&core->x, sizes) + nb_onednn_volume(&core->w, sizes);
    if (self->screens)
        NB_TRY(nb_launch_counts_add(
            counts, (nb_launch_count){"screen", .bytes = (double)factors * sizeof(float)}));
    nb_launch_count call = {.kernel = NB_ONEDNN};
    NB_TRY(nb_call_bytes(core, self->post_ops.values[self->post_ops.count], &self->result, sizes,
                         &call.bytes));
    NB_TRY(nb_launch_counts_add(counts, call));
    NB_TRY(count_bridge(self, NB_FINISH, sizes, counts));
    return self->clamps && !self->screens ? count_rewrite("clamp", &self->result, sizes, counts)
                                          : NB_OK;
}

static void destroy(nb_tactic *tactic) {
    nb_fork_hold();
    nb_onednn_destroy_tactic(tactic);
    nb_fork_allow();
}

/* oneDNN has locks of its own, so no fork falls inside any call of it. */
const nb_tactic_methods nb_onednn_methods = {.bind = bind,
                                             .unbind = unbind,
                                             .launch = launch,
                                             .destroy = destroy,
                                             .count = count,
                                             .workspace_at = workspace_at};
