/* Convolutions and matmuls through oneDNN.
 *
 * oneDNN is given a core step: float32 throughout, and with a channels-last result. The interpreter
 * bridges whatever else the real step has, through the workspace: it copies operands before the
 * call, and afterwards applies the epilogue while it stores the result. */
#include "targets/cpu/onednn.h"

enum { ALIGNMENT = 64 };

/* The bridges, in the order in which they run. */
enum { COPY_W, COPY_X, COPY_RESIDUAL, FINISH, BRIDGE_COUNT };

/* The core step numbers a bridge's buffer with this and the bridge, past any real slot. */
enum { BRIDGE_SLOT = NB_MAX_SLOTS - BRIDGE_COUNT };

typedef struct {
    bool shuns_blas, as_convolution;
    bool finishes; /* leave the epilogue to the interpreter even if oneDNN could take it */
    bool copies;   /* make the operands dense even if they are float32 */
} route;

typedef struct {
    nb_region region;
    nb_interpreter *interpreter; /* NULL if there is no need of it */
    nb_expr elements;            /* of its buffer */
} bridge;

typedef struct {
    nb_tactic base;
    nb_onednn *onednn;
    route route;
    nb_step core;
    bridge bridges[BRIDGE_COUNT];
    nb_onednn_method *typical; /* at the sizes that the route was chosen for */
    bool packs;                /* the weights are read in the layout that a method likes */
    nb_packing *packing;       /* of fixed weights, in the layout of `typical` */
} onednn_tactic;

/* How to run at one set of sizes. */
typedef struct {
    nb_onednn_call call;
    nb_onednn_method *method, *packing_method;
    nb_onednn_kernel *kernel, *packer;
    bool is_prepacked;
    size_t buffers[BRIDGE_COUNT], packed, scratch, size; /* offsets in the memory, and its end */
    char *memory; /* its own, where the tactic's workspace is too small */
} binding;

/* ---- Methods ---- */

static bool is_named(const nb_onednn_method *method, const char *part) {
    return strstr(nb_onednn_method_name(method), part) != NULL;
}

/* The generated form beats a reference kernel, and a matrix product for each single channel. */
static nb_status select_quick(const onednn_tactic *self, const nb_onednn_call *call, bool packs,
                              const nb_onednn_method *model, nb_onednn_method **method) {
    NB_TRY(nb_onednn_select(&self->onednn->engine, call, packs, model, method));
    bool is_depthwise = call->w.rank > call->x.rank && call->w.dims[1] * call->w.dims[2] == 1;
    if (!is_named(*method, "ref") && !(is_depthwise && is_named(*method, "gemm:")))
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

static size_t buffer_size(const bridge *b, const nb_sizes *sizes) {
    return (size_t)nb_evaluate(sizes, b->elements) * sizeof(float);
}

static void lay_out(const onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    size_t scratch = nb_onednn_scratch_size(b->method);
    for (int i = 0; i < BRIDGE_COUNT; i++) {
        const bridge *next = &self->bridges[i];
        if (!next->interpreter)
            continue;
        if (i != COPY_W || !b->is_prepacked)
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
static nb_status select_methods(const onednn_tactic *self, const nb_sizes *sizes, binding *b) {
    NB_TRY(nb_onednn_describe(&self->core, sizes, self->route.as_convolution, &b->call));
    nb_status status = NB_ERROR_UNSUPPORTED;
    if (self->packing)
        status = select_quick(self, &b->call, true, self->typical, &b->method);
    b->is_prepacked = status == NB_OK;
    if (status == NB_ERROR_UNSUPPORTED)
        status = select_quick(self, &b->call, self->packs, NULL, &b->method);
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
    release_binding(bound);
    nb_free(bound);
}

static nb_status fill_binding(const onednn_tactic *self, const nb_sizes *sizes, binding *b) {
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
    nb_status status = fill_binding((const onednn_tactic *)tactic, sizes, b);
    if (status == NB_OK)
        *bound = b;
    else
        unbind(tactic, b);
    return status;
}

/* ---- Running ---- */

typedef struct {
    const onednn_tactic *self;
    const binding *binding;
    const nb_sizes *sizes;
    void *slots[NB_MAX_SLOTS], *scratch;
} run;

static void *address_of(const run *r, const nb_view *view) {
    return (char *)r->slots[view->slot] +
           nb_evaluate(r->sizes, view->offset) * (int64_t)nb_type_size(view->type);
}

static void cross(const run *r, int index) {
    if (r->self->bridges[index].interpreter)
        nb_interpreter_run(r->self->bridges[index].interpreter, r->sizes, r->slots, r->scratch);
}

static nb_status pack(const run *r, void *packed) {
    cross(r, COPY_W);
    return nb_onednn_kernel_run(r->binding->packer,
                                &(nb_onednn_addresses){.x = address_of(r, &r->self->core.w),
                                                       .result = packed,
                                                       .scratch = r->scratch});
}

/* The workspace has no room for a copy that only the first run makes. */
static nb_status pack_once(const void *state, void *packed) {
    run r = *(const run *)state;
    void *copy = nb_allocate_aligned(buffer_size(&r.self->bridges[COPY_W], r.sizes));
    r.slots[BRIDGE_SLOT + COPY_W] = copy;
    nb_status status = copy ? pack(&r, packed) : NB_ERROR_OUT_OF_MEMORY;
    nb_free(copy);
    return status;
}

static nb_status ready_weights(const run *r, char *memory, void **weights) {
    const onednn_tactic *self = r->self;
    if (r->binding->is_prepacked)
        return nb_packing_find(self->packing, address_of(r, &self->base.problem.step->w), pack_once,
                               r, weights);
    if (self->packs) {
        *weights = memory + r->binding->packed;
        return pack(r, *weights);
    }
    cross(r, COPY_W);
    *weights = address_of(r, &self->core.w);
    return NB_OK;
}

static nb_status launch(const nb_tactic *tactic, const nb_launch *given) {
    const binding *b = given->binding;
    char *memory = b->memory ? b->memory : given->workspace;
    run r = {(const onednn_tactic *)tactic, b, given->sizes, .scratch = memory + b->scratch};
    const nb_step *core = &r.self->core;
    for (int slot = 0; slot < core->slot_count; slot++)
        r.slots[slot] = given->slots[slot];
    for (int i = 0; i < BRIDGE_COUNT; i++)
        r.slots[BRIDGE_SLOT + i] = memory + b->buffers[i];
    nb_onednn_addresses addresses = {.x = address_of(&r, &core->x),
                                     .bias = address_of(&r, &core->bias),
                                     .result = address_of(&r, &core->result),
                                     .scratch = r.scratch};
    NB_TRY(ready_weights(&r, memory, &addresses.w));
    cross(&r, COPY_X);
    cross(&r, COPY_RESIDUAL);
    NB_TRY(nb_onednn_kernel_run(b->kernel, &addresses));
    cross(&r, FINISH);
    return NB_OK;
}

/* ---- Choosing a route ---- */

static nb_view buffer_of(onednn_tactic *self, int index, nb_shape shape, nb_order order) {
    self->bridges[index].elements = nb_shape_volume(self->core.pool, &shape);
    return nb_dense_view(self->core.pool, BRIDGE_SLOT + index, NB_FLOAT32, shape, order);
}

static nb_status ready_bridge(onednn_tactic *self, int index) {
    return nb_interpreter_create(&self->bridges[index].region, self->onednn->engine.threads,
                                 &self->bridges[index].interpreter);
}

/* The copy keeps the operand's contiguous axis. */
static nb_status bridge_operand(onednn_tactic *self, int index, nb_view *operand) {
    if (operand->type == NB_FLOAT32 && !self->route.copies)
        return NB_OK;
    nb_view from = *operand;
    bool is_matmul = self->core.kind == NB_STEP_MATMUL;
    if (is_matmul && index == COPY_W && from.strides[0] == NB_ZERO)
        from.shape.d[0] = NB_ONE;
    bool is_linear = from.strides[1] != NB_ONE || (is_matmul && from.strides[2] == NB_ONE);
    if (!is_matmul && index == COPY_X)
        is_linear = false;
    *operand = buffer_of(
        self, index, from.shape,
        nb_layout_order(is_linear ? NB_LAYOUT_LINEAR : NB_LAYOUT_CHANNELS_LAST, from.shape.rank));
    NB_TRY(nb_copying_region(self->core.pool, &from, operand, &self->bridges[index].region));
    return ready_bridge(self, index);
}

static nb_status bridge_result(onednn_tactic *self) {
    const nb_step *step = self->base.problem.step;
    const nb_epilogue *epilogue = &step->is.epilogue;
    nb_order order = nb_step_library_order(step);
    bool in_place =
        step->result.type == NB_FLOAT32 && nb_view_is_dense(step->pool, &step->result, order);
    /* A deconvolution's post-ops are reference loops, whatever its kernel is called. */
    bool fuses = !self->route.finishes && !step->is.transposed && step->x.type == NB_FLOAT32;
    bool is_bare = !epilogue->has_bias && !epilogue->has_residual && !epilogue->activation &&
                   !epilogue->clamps;
    if (in_place && fuses && epilogue->has_residual) {
        NB_TRY(nb_copying_region(step->pool, &step->residual, &step->result,
                                 &self->bridges[COPY_RESIDUAL].region));
        return ready_bridge(self, COPY_RESIDUAL);
    }
    if (in_place && (fuses || is_bare))
        return NB_OK;
    if (!in_place)
        self->core.result = buffer_of(self, FINISH, step->result.shape, order);
    self->core.is.epilogue = (nb_epilogue){0};
    NB_TRY(nb_step_finishing_region(step, &self->core.result, epilogue,
                                    &self->bridges[FINISH].region));
    return ready_bridge(self, FINISH);
}

static bool has_fixed_weights(const nb_step *step) {
    bool fixed = step->slots[step->w.slot].constant;
    for (int axis = 0; axis < step->w.shape.rank; axis++)
        fixed = fixed && nb_expr_is_number(step->pool, step->w.shape.d[axis]) &&
                nb_expr_is_number(step->pool, step->w.strides[axis]);
    return fixed && nb_expr_is_number(step->pool, step->w.offset);
}

static void leave_route(onednn_tactic *self) {
    for (int i = 0; i < BRIDGE_COUNT; i++) {
        nb_interpreter_destroy(self->bridges[i].interpreter);
        nb_region_release(&self->bridges[i].region);
    }
    nb_packing_release(self->packing);
    nb_onednn_method_destroy(self->typical);
    *self = (onednn_tactic){.base = self->base, .onednn = self->onednn};
}

static nb_status take_route(onednn_tactic *self, route way, const nb_sizes *sizes) {
    const nb_step *step = self->base.problem.step;
    bool fixed = has_fixed_weights(step);
    self->route = way;
    self->core = *step;
    NB_TRY(bridge_operand(self, COPY_X, &self->core.x));
    NB_TRY(bridge_operand(self, COPY_W, &self->core.w));
    NB_TRY(bridge_result(self));
    nb_onednn_call call;
    NB_TRY(nb_onednn_describe(&self->core, sizes, way.as_convolution, &call));
    self->packs = fixed || call.operation != NB_ONEDNN_MATMUL;
    NB_TRY(select_quick(self, &call, self->packs, NULL, &self->typical));
    bool is_blas = is_named(self->typical, "gemm:");
    if (is_blas && way.shuns_blas)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN has no kernel for packed weights");
    /* The BLAS routine takes any strides, and gains nothing by a copy. */
    if (is_blas && call.operation == NB_ONEDNN_MATMUL && !self->bridges[COPY_W].interpreter)
        self->packs = false;
    nb_onednn_tensor source = nb_onednn_tensor_of(&step->w, sizes);
    if (fixed && self->packs)
        NB_TRY(
            nb_packing_acquire(self->onednn, step->w.type, &source, self->typical, &self->packing));
    return NB_OK;
}

/* Widens the workspace to what these sizes need, if they can run within its limit. */
static nb_status make_room(onednn_tactic *self, const nb_sizes *sizes) {
    binding b = {0};
    nb_status status = select_methods(self, sizes, &b);
    if (status == NB_OK && b.size > self->base.problem.workspace_limit)
        status = NB_FAIL(NB_ERROR_UNSUPPORTED, "the workspace limit is too low for oneDNN");
    if (status == NB_OK && b.size > self->base.workspace)
        self->base.workspace = b.size;
    release_binding(&b);
    return status;
}

static nb_status find_route(onednn_tactic *self, const nb_sizes *sizes) {
    /* The BLAS routine packs the weights in every call. Where a matmul has no other kernel, a 1x1
     * convolution has. */
    static const route routes[] = {{.shuns_blas = true},
                                   {.shuns_blas = true, .as_convolution = true},
                                   {0},
                                   {.finishes = true},
                                   {.finishes = true, .copies = true}};
    const nb_step *step = self->base.problem.step;
    bool may_shun = step->kind == NB_STEP_MATMUL && has_fixed_weights(step);
    nb_status status = NB_ERROR_UNSUPPORTED;
    for (size_t i = 0; status == NB_ERROR_UNSUPPORTED && i < NB_COUNT(routes); i++) {
        if (routes[i].shuns_blas && !may_shun)
            continue;
        leave_route(self);
        status = take_route(self, routes[i], sizes);
        if (status == NB_OK)
            status = make_room(self, sizes);
    }
    return status;
}

static nb_status largest_sizes(const nb_pool *pool, nb_sizes *sizes) {
    int64_t *symbols = NB_NEW(int64_t, pool->symbols.count);
    if (!symbols)
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < pool->symbols.count; i++)
        symbols[i] = pool->symbols.items[i].high;
    nb_status status = nb_sizes_init(sizes, pool, symbols);
    nb_free(symbols);
    return status;
}

static nb_status prepare(onednn_tactic *self) {
    const nb_problem *problem = &self->base.problem;
    const nb_pool *pool = problem->step->pool;
    nb_status status = find_route(self, problem->opt);
    bool varies = false;
    for (size_t i = 0; i < pool->symbols.count; i++)
        varies |= pool->symbols.items[i].high != problem->opt->symbols[i];
    if (!varies || (status != NB_OK && status != NB_ERROR_UNSUPPORTED))
        return status;
    nb_sizes largest;
    NB_TRY(largest_sizes(pool, &largest));
    bool has_route = status == NB_OK;
    status = has_route ? make_room(self, &largest) : find_route(self, &largest);
    nb_sizes_release(&largest);
    return has_route && status == NB_ERROR_UNSUPPORTED ? NB_OK : status;
}

static void destroy(nb_tactic *tactic) {
    leave_route((onednn_tactic *)tactic);
    nb_free(tactic);
}

nb_status nb_onednn_make_tactic(nb_cpu_device *device, const nb_problem *problem,
                                nb_tactic **tactic) {
    static const nb_tactic_methods methods = {
        .bind = bind, .unbind = unbind, .launch = launch, .destroy = destroy};
    const nb_step *step = problem->step;
    if ((step->kind != NB_STEP_CONV && step->kind != NB_STEP_MATMUL) ||
        nb_compute_type(step->x.type) != NB_FLOAT32)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "oneDNN does not do %s", nb_step_label(step).text);
    NB_TRY(nb_onednn_open(device));
    onednn_tactic *made =
        nb_tactic_create(sizeof *made, &methods, &device->base, problem, NB_ONEDNN);
    if (!made)
        return NB_ERROR_OUT_OF_MEMORY;
    made->base.reach = NB_REACH_SOME;
    made->onednn = device->onednn;
    nb_status status = prepare(made);
    if (status != NB_OK) {
        destroy(&made->base);
        return status;
    }
    nb_label_append(&made->base.spec, " %s", nb_onednn_method_name(made->typical));
    *tactic = &made->base;
    return NB_OK;
}
