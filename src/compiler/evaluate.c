/* Computing constants on the host, with the CPU's interpreter. */
#include "base/ceilings.h"
#include "base/mapping.h"
#include "base/spill.h"
#include "compiler/passes.h"

/* `whole` is the graph that has the names of the layers. */
static nb_status run_step(const nb_graph *whole, const nb_plan *plan, const nb_step *step,
                          char *arena, void *result) {
    void *slots[NB_MAX_SLOTS];
    for (int i = 0; i < step->operand_count; i++) {
        const nb_buffer *buffer = &plan->buffers.items[step->operands[i].buffer];
        char *start = buffer->kind == NB_BUFFER_WEIGHTS ? nb_node_read(buffer->node)->data
                      : buffer->kind == NB_BUFFER_ARENA ? arena + buffer->offset
                                                        : result;
        slots[i] = start + nb_operand_offset(&step->operands[i], &plan->opt, NULL);
    }
    nb_fault fault = {0};
    NB_TRY(nb_run_on_host(step, &plan->opt, slots, &fault));
    return fault.check ? nb_fault_failure(whole, step, (int)fault.check - 1, &fault) : NB_OK;
}

static nb_status run_plan(const nb_graph *whole, nb_plan *plan, void *result) {
    /* Symbols can only reach coordinates that make no difference, so any values do. */
    int64_t *symbols = NB_NEW(int64_t, plan->graph->pool.symbols.count);
    char *arena = nb_allocate_aligned(plan->arena_size);
    nb_status status = symbols && arena ? nb_sizes_init(&plan->opt, &plan->graph->pool, symbols)
                                        : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < plan->steps.count; i++)
        status = run_step(whole, plan, &plan->steps.items[i], arena, result);
    for (size_t i = 0; i < plan->buffers.count; i++) {
        const nb_blob *source = nb_node_carry(plan->buffers.items[i].node);
        if (source)
            nb_evict(source->data, source->size);
    }
    nb_free(arena);
    nb_free(symbols);
    return status;
}

/* Makes the one output a row-major tensor that has the bytes which were asked for. */
static nb_status arrange_output(nb_graph *graph, nb_type type, nb_order order) {
    nb_port *port = &graph->outputs.items[0];
    int permutation[NB_MAX_RANK];
    for (int place = 0; place < NB_MAX_RANK; place++)
        permutation[place] = (int)order.axis[place];
    port->value = nb_transpose(graph, nb_cast(graph, port->value, type), permutation);
    return nb_graph_sweep(graph);
}

static double work_of(const nb_expr_pool *pool, const nb_step *step) {
    double work = (double)step->region.instructions.count;
    for (int axis = 0; axis < step->region.axis_count; axis++)
        work *= (double)nb_expr_high(pool, step->region.extents[axis]);
    for (int slot = 0; step->kind == NB_STEP_ROUTINE && slot < step->operand_count; slot++)
        work += 16 * (double)nb_expr_high(pool, step->operands[slot].elements);
    return work;
}

/* A few bytes of a file can describe a constant of any size. */
static nb_status check_cost(const nb_plan *plan, double result_bytes) {
    const nb_graph *graph = plan->graph;
    double stored = 0, work = 0, bytes = result_bytes + (double)plan->arena_size;
    for (size_t i = 0; i < graph->nodes.count; i++)
        stored += (double)nb_node_size(graph->nodes.items[i]);
    for (size_t i = 0; i < plan->steps.count; i++)
        work += work_of(&graph->pool, &plan->steps.items[i]);
    double most_bytes = NB_FREE_CONSTANT_BYTES + NB_CONSTANT_BYTES_PER_BYTE * stored;
    double most_work = NB_FREE_CONSTANT_WORK + NB_CONSTANT_WORK_PER_BYTE * stored;
    if (bytes <= most_bytes && work <= most_work)
        return NB_OK;
    bool is_large = bytes > most_bytes;
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "computing a constant takes %.0f %s, and the limit is %.0f for one that is made "
                   "from %.0f stored bytes; store its values in the model",
                   is_large ? bytes : work, is_large ? "bytes" : "operations",
                   is_large ? most_bytes : most_work, stored);
}

static nb_status compute(const nb_graph *whole, nb_plan *plan, nb_type type, nb_order order,
                         size_t size, nb_blob **blob) {
    NB_TRY(arrange_output(plan->graph, type, order));
    NB_TRY(nb_shape_library_calls(plan->graph));
    static const nb_device host = {.backend = &nb_cpu_backend};
    plan->device = &host;
    plan->is_of_constant = true;
    NB_TRY(nb_run_passes(plan, NB_PLANNING, NULL));
    NB_TRY(check_cost(plan, (double)size));
    *blob = nb_blob_create(size);
    return *blob ? run_plan(whole, plan, (*blob)->data) : NB_ERROR_OUT_OF_MEMORY;
}

nb_blob *nb_spill_like(nb_value value, nb_blob *blob) {
    nb_values order = {0};
    bool spills = false;
    if (blob && blob->size >= NB_LEAST_SPILLED && nb_graph_walk(value, &order) == NB_OK)
        for (size_t i = 0; i < order.count; i++)
            spills |= order.items[i]->contents && nb_is_mapped(nb_node_carry(order.items[i])->data);
    nb_free((void *)order.items);
    return spills ? nb_spill(blob) : blob;
}

nb_status nb_compute_constant(const nb_graph *graph, nb_value value, nb_type type, nb_order order,
                              nb_blob **blob) {
    int64_t volume = nb_shape_fixed_volume(&graph->pool, &value->shape);
    if (volume < 0 || volume > INT64_MAX / 16)
        return NB_FAIL(NB_ERROR_UNSUPPORTED, "a constant of shape %s is too large",
                       nb_shape_label(&graph->pool, &value->shape).text);
    *blob = NULL;
    nb_plan *plan = NB_NEW(nb_plan, 1);
    nb_status status = plan ? nb_graph_extract(graph, value, &plan->graph) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK)
        status = compute(graph, plan, type, order, (size_t)volume * nb_type_size(type), blob);
    if (status == NB_ERROR_UNSUPPORTED && value->origin)
        nb_prefix_error("layer \"%s\"",
                        graph->layers.items[value->origin->layers[value->origin->count - 1]].name);
    nb_plan_destroy(plan);
    if (status != NB_OK) {
        nb_blob_release(*blob);
        *blob = NULL;
    }
    return status;
}
