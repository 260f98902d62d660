/* Finding the first step that turns finite values into NaN or infinity. */
#include "base/small_types.h"
#include "context/context.h"
#include "context/debug/nonfinite_origin.h"
#include <math.h>

enum { MOST_NAMED_LAYERS = 16 };

/* One tensor that a step has stored. */
typedef struct {
    nb_context *context;
    const nb_step *step;
    const nb_launch *launch;
    int slot;
    nb_blob *copies[NB_MAX_SLOTS];
    nb_nonfinite_origin given; /* the highest among all that the step reads */
    float *origins;            /* of each stored element; NULL where `given` has to speak for all */
} inquiry;

typedef struct {
    int64_t count, first; /* that is a row-major index */
    double value;
} tally;

static size_t position_of(const nb_stored_tensor *tensor, int64_t index) {
    int64_t position = tensor->offset;
    for (int axis = tensor->extents.rank; axis-- > 0; index /= tensor->extents.d[axis])
        position += index % tensor->extents.d[axis] * tensor->strides.d[axis];
    return (size_t)position;
}

static bool has_floats(const nb_step *step, int slot) {
    return nb_type_is_float(nb_storage_type(step->operands[slot].view.type));
}

/* Copies a slot to the host, and raises `worst` to its elements' origins, taken as given. */
static nb_status read_slot(inquiry *q, int slot, nb_nonfinite_origin *worst) {
    NB_TRY(nb_context_read_slot(q->context, q->step, q->launch, slot, &q->copies[slot]));
    nb_stored_tensor tensor =
        nb_find_stored_tensor(nb_context_plan(q->context), q->step, slot, q->launch->sizes);
    nb_type type = q->step->operands[slot].view.type;
    for (int64_t i = has_floats(q->step, slot) ? nb_dims_volume(tensor.extents) : 0; i-- > 0;) {
        double value = nb_scalar_load(type, q->copies[slot]->data, position_of(&tensor, i)).real;
        *worst = (nb_nonfinite_origin)nb_larger(*worst, nb_origin_of_given(value));
    }
    return NB_OK;
}

static nb_nonfinite_origin origin_of_literals(const nb_step *step) {
    int64_t worst = NB_FINITE;
    for (size_t i = 0; i < step->region.instructions.count; i++) {
        const nb_instruction *at = &step->region.instructions.items[i];
        if (at->kind == NB_LITERAL && nb_type_is_float(at->type))
            worst = nb_larger(worst, nb_origin_of_given(at->literal.real));
    }
    for (int i = 0; i < step->part_count; i++)
        worst = nb_larger(worst, origin_of_literals(&step->parts[i]));
    return (nb_nonfinite_origin)worst;
}

static nb_status read_sources(inquiry *q) {
    const nb_step *step = q->step;
    q->given =
        (nb_nonfinite_origin)nb_larger(q->context->finite->updated, origin_of_literals(step));
    for (int slot = 0; slot < step->operand_count; slot++)
        if (step->operands[slot].access == NB_READ)
            NB_TRY(read_slot(q, slot, &q->given));
    return NB_OK;
}

static nb_status find_origins(inquiry *q) {
    const nb_step *step = q->step->part_count == 1 ? q->step->parts : q->step;
    NB_TRY(read_sources(q));
    if (!step->region.instructions.count)
        return NB_OK;
    bool reduces_nothing = false;
    for (int axis = step->region.outer_count; axis < step->region.axis_count; axis++)
        reduces_nothing |= nb_evaluate(q->launch->sizes, step->region.extents[axis]) <= 0;
    if (q->given == NB_FINITE && !reduces_nothing)
        return NB_OK;
    q->origins = NB_NEW(float, q->copies[q->slot]->size /
                                   nb_type_size(q->step->operands[q->slot].view.type));
    void *slots[NB_MAX_SLOTS];
    for (int slot = 0; slot < q->step->operand_count; slot++)
        slots[slot] = slot == q->slot ? q->origins : q->copies[slot] ? q->copies[slot]->data : NULL;
    return q->origins ? nb_trace_nonfinite(step, q->slot, q->launch->sizes, slots)
                      : NB_ERROR_OUT_OF_MEMORY;
}

/* Counts the elements that the step has made, and the NaNs that come of given infinities. */
static void count_elements(const inquiry *q, const nb_stored_tensor *tensor, tally *made,
                           tally *worsened) {
    for (int64_t i = 0, count = nb_dims_volume(tensor->shape); i < count; i++) {
        size_t position = position_of(tensor, i);
        double value =
            nb_scalar_load(q->step->operands[q->slot].view.type, q->copies[q->slot]->data, position)
                .real;
        nb_nonfinite_origin origin = q->origins ? (nb_nonfinite_origin)q->origins[position]
                                     : q->given ? q->given
                                                : NB_MADE;
        tally *kind = origin == NB_MADE && !isfinite(value)         ? made
                      : origin == NB_GIVEN_INFINITY && isnan(value) ? worsened
                                                                    : NULL;
        if (kind && kind->count++ == 0)
            *kind = (tally){1, i, value};
    }
}

static void append_layers(nb_text *text, const nb_graph *graph, const nb_origin *origin) {
    int count = 0, at = 0;
    for (const char *name; (name = nb_next_layer_name(graph, origin, &at));)
        if (count++ < MOST_NAMED_LAYERS)
            nb_text_append(text, "%s\"%.160s\"", count > 1 ? ", " : " in ", name);
    if (count > MOST_NAMED_LAYERS)
        nb_text_append(text, " and %d more layers", count - MOST_NAMED_LAYERS);
}

static nb_status report(const inquiry *q, const nb_stored_tensor *tensor, const tally *found,
                        bool is_made) {
    nb_dims at = tensor->shape;
    int64_t rest = found->first;
    for (int axis = at.rank; axis-- > 0; rest /= tensor->shape.d[axis])
        at.d[axis] = rest % tensor->shape.d[axis];
    nb_type type = q->step->operands[q->slot].view.type;
    nb_text text = {0};
    nb_text_append(&text, "%s turn into %s", is_made ? "finite values" : "infinities",
                   isnan(found->value) ? "NaN" : "infinity");
    append_layers(&text, nb_context_plan(q->context)->graph, q->step->origin);
    nb_text_append(&text, ": %lld of the elements of ", (long long)found->count);
    if (tensor->name)
        nb_text_append(&text, "\"%.160s\", ", tensor->name);
    nb_text_append(&text, "%s%s, first at %s", nb_type_name(type),
                   nb_dims_label(tensor->shape).text, nb_dims_label(at).text);
    if (is_made && type == NB_FLOAT16 && isinf(found->value))
        nb_text_append(&text, "; float16 ends at 65504, so pin these layers and their readers to "
                              "fp32, or build in bf16");
    nb_status status =
        text.failed ? NB_NO_MEMORY : NB_FAIL(NB_ERROR_WRONG_RESULT, "%s", nb_text_string(&text));
    nb_text_release(&text);
    return status;
}

static nb_status inquire(inquiry *q) {
    nb_finite_check *check = q->context->finite;
    const nb_plan *plan = nb_context_plan(q->context);
    const nb_operand *slot = &q->step->operands[q->slot];
    nb_nonfinite_origin worst = NB_FINITE;
    NB_TRY(read_slot(q, q->slot, &worst));
    if (worst == NB_FINITE)
        return NB_OK;
    check->outputs_nan |=
        worst == NB_GIVEN_NAN && plan->buffers.items[slot->buffer].kind == NB_BUFFER_OUTPUT;
    NB_TRY(find_origins(q));
    nb_stored_tensor tensor = nb_find_stored_tensor(plan, q->step, q->slot, q->launch->sizes);
    tally made = {0}, worsened = {0};
    count_elements(q, &tensor, &made, &worsened);
    if (made.count)
        return report(q, &tensor, &made, true);
    if (worsened.count && check->suspect.status == NB_OK) {
        nb_status status = report(q, &tensor, &worsened, false);
        if (status != NB_ERROR_WRONG_RESULT)
            return status;
        nb_prefix_step(plan, (size_t)(q->step - plan->steps.items));
        nb_sticky_keep(&check->suspect, status);
    }
    return NB_OK;
}

nb_status nb_context_check_before_step(nb_context *context, const nb_step *step,
                                       const nb_launch *launch) {
    nb_nonfinite_origin worst = NB_FINITE;
    nb_status status = NB_OK;
    for (int slot = 0; status == NB_OK && slot < step->operand_count; slot++) {
        inquiry q = {context, step, launch, .slot = slot};
        if (step->operands[slot].access == NB_UPDATE)
            status = read_slot(&q, slot, &worst);
        nb_blob_release(q.copies[slot]);
    }
    context->finite->updated = (int)worst;
    return status;
}

nb_status nb_context_check_step(nb_context *context, const nb_step *step, const nb_launch *launch) {
    for (int slot = 0; slot < step->operand_count; slot++) {
        if (!nb_step_writes(step, slot) || !has_floats(step, slot))
            continue;
        inquiry q = {context, step, launch, .slot = slot};
        nb_status status = inquire(&q);
        for (int i = 0; i < step->operand_count; i++)
            nb_blob_release(q.copies[i]);
        nb_free(q.origins);
        NB_TRY(status);
    }
    return NB_OK;
}

void nb_finite_check_begin(nb_finite_check *check) {
    check->suspect.status = NB_OK;
    check->outputs_nan = false;
}

nb_status nb_finite_check_end(const nb_finite_check *check) {
    return check->outputs_nan ? nb_sticky_status(&check->suspect) : NB_OK;
}
