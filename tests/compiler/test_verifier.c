/* The verifier refuses each kind of fault that is planted in a sound plan. */
#include "compiler/plan/overlap.h"
#include "compiler/plan/parts.h"
#include "engine/engine.h"
#include "support/networks.h"
#include "support/random.h"

static nb_plan *plan_of(model function) {
    nb_plan *plan = build(&(subject){.model = function})->plans.items[0];
    assert_ok(nb_plan_verify(plan));
    return plan;
}

#define assert_refused(plan, words) assert_fails(nb_plan_verify(plan), NB_ERROR_INTERNAL, words)

static nb_step *step_at(const nb_plan *plan, size_t index) {
    require(index < plan->steps.count);
    return &plan->steps.items[index];
}

static nb_operand *result_at(const nb_plan *plan, size_t index) {
    return step_at(plan, index)->operands;
}

static nb_operand *x_at(const nb_plan *plan, size_t index) {
    return &result_at(plan, index)[step_at(plan, index)->x.slot];
}

static nb_buffer *buffer_at(const nb_plan *plan, size_t index) {
    return &plan->buffers.items[result_at(plan, index)->buffer];
}

/* The step of the product that has this many before it. */
static size_t product_number(const nb_plan *plan, int before) {
    size_t index = 0;
    while (!nb_step_is_product(step_at(plan, index)) || before-- > 0)
        index++;
    return index;
}

static nb_expr number(const nb_plan *plan, int64_t value) {
    return nb_expr_number(&plan->graph->pool, value);
}

/* A plan's sizes are for the expressions that it had when it was made. */
static nb_plan *with_new_numbers(nb_plan *plan) {
    nb_sizes_release(&plan->opt);
    assert_ok(nb_sizes_init(&plan->opt, &plan->graph->pool, (const int64_t[]){0}));
    return plan;
}

static tensor *layer(tensor *x) {
    return relu(dense(x, 8, false));
}

static tensor *rows(void) {
    return input(NB_FLOAT32, NB_DIMS(4, 8));
}

/* ---- Whole buffers ---- */

static void with_a_skip(const void *unused) {
    (void)unused;
    tensor *first = layer(rows());
    expect(add(dense(layer(layer(first)), 8, false), first));
}

static void an_overlap_in_the_arena(void **state) {
    (void)state;
    for (size_t step = 1; step < 3; step++) {
        nb_plan *plan = plan_of(with_a_skip);
        buffer_at(plan, step)->offset = buffer_at(plan, 0)->offset + buffer_at(plan, 0)->size - 16;
        assert_refused(plan, step == 1 ? "step 1 (matmul" : "step 3 (matmul");
        assert_refused(plan, "has been overwritten");
    }
}

static void a_place_outside_its_memory(void **state) {
    (void)state;
    nb_plan *plan = plan_of(with_a_skip);
    buffer_at(plan, 1)->offset = plan->arena_size;
    assert_refused(plan, "lies outside the arena");
    buffer_at(plan, 1)->size -= 4;
    assert_refused(plan, "reaches outside its buffer");
    result_at(plan, 0)->start = NB_ONE;
    assert_refused(plan, "is misaligned");
    result_at(plan, 0)->buffer = (int)plan->buffers.count;
    assert_refused(plan, "has no buffer");
}

static void a_read_before_its_write(void **state) {
    (void)state;
    nb_plan *plan = plan_of(with_a_skip);
    nb_step second = *step_at(plan, 1);
    *step_at(plan, 1) = *step_at(plan, 2);
    *step_at(plan, 2) = second;
    assert_refused(plan, "which was not written");
}

static void a_wrong_access(void **state) {
    (void)state;
    nb_plan *plan = plan_of(with_a_skip);
    int output = result_at(plan, 3)->buffer;
    result_at(plan, 3)->buffer = x_at(plan, 0)->buffer;
    assert_refused(plan, "writes to an input");
    result_at(plan, 3)->buffer = result_at(plan, 2)->buffer;
    assert_refused(plan, "overwrites another part");
    result_at(plan, 3)->buffer = output;
    x_at(plan, 3)->buffer = output;
    assert_refused(plan, "overlaps slot 0");
    x_at(plan, 3)->constant = true;
    assert_refused(plan, "is wrong about being weights");
    x_at(plan, 2)->access = NB_WRITE;
    assert_refused(plan, "which is not for that");
    result_at(plan, 1)->access = NB_READ;
    assert_refused(plan, "1 stores for 0 results");
    step_at(plan, 0)->x.type = NB_FLOAT16;
    assert_refused(plan, "takes the float32 of slot 1 as float16");
    step_at(plan, 0)->x.slot = NB_WORKSPACE_SLOT;
    assert_refused(plan, "names slot 48");
}

static void a_malformed_epilogue(void **state) {
    (void)state;
    nb_plan *plan = plan_of(with_a_skip);
    nb_region *epilogue = &step_at(plan, 0)->epilogue;
    epilogue->instructions.items[epilogue->stores[0].value].operands[0] = epilogue->stores[0].value;
    assert_refused(plan, "needs a later one");
    epilogue->instructions.items[0].kind = NB_LITERAL;
    assert_refused(plan, "has it first");
}

static void side_by_side(const void *unused) {
    (void)unused;
    tensor *first = layer(layer(rows()));
    expect(first);
    expect(layer(layer(rows())));
}

/* Step 2 needs nothing of step 1, but its result takes the place of that one's input. */
static void false_independence(void **state) {
    (void)state;
    nb_plan *plan = plan_of(side_by_side);
    step_at(plan, 2)->pdl_independent = true;
    assert_refused(plan, "but they share memory");
    buffer_at(plan, 2)->offset = plan->arena_size;
    plan->arena_size *= 2;
    assert_ok(nb_plan_verify(plan));
    step_at(plan, 3)->pdl_independent = true;
    assert_refused(plan, "but they share memory");
}

/* ---- Parts ---- */

static tensor *two_parts(void) {
    tensor *x = rows(), *left = layer(x);
    return join(left, layer(x), 1);
}

static void parts_that_are_read(const void *unused) {
    (void)unused;
    expect(layer(two_parts()));
}

static void parts_of_an_output(const void *unused) {
    (void)unused;
    expect(two_parts());
}

static void a_part_that_is_not_written(void **state) {
    (void)state;
    nb_plan *plan = plan_of(parts_that_are_read);
    nb_step_release(step_at(plan, 1));
    assert_ok(nb_plan_compact(plan));
    assert_refused(plan, "reads parts of buffer");
    plan = plan_of(parts_of_an_output);
    result_at(plan, 1)->view.shape.d[1] = number(plan, 3);
    assert_refused(with_new_numbers(plan), "completes 0 of 1 outputs");
}

static void a_write_over_a_part(void **state) {
    (void)state;
    nb_plan *plan = plan_of(parts_that_are_read);
    result_at(plan, 1)->start = number(plan, 4);
    assert_refused(with_new_numbers(plan), "overwrites another part");
}

static void updating(const void *unused) {
    (void)unused;
    tensor *old = layer(rows()), *indices = input_between(NB_INT64, NB_DIMS(4, 1), 0, 3);
    expect(layer(scatter_nd(old, indices, rows(), NB_SCATTER_SUM)));
}

static void a_read_of_what_was_updated(void **state) {
    (void)state;
    nb_plan *plan = plan_of(updating);
    nb_operand *read = x_at(plan, plan->steps.count - 1);
    size_t first = product_number(plan, 0);
    require(result_at(plan, first)->buffer == read->buffer);
    read->value = result_at(plan, first)->value;
    assert_refused(plan, "has been updated in place");
}

/* ---- Loops ---- */

static void looping(const void *unused) {
    (void)unused;
    tensor *x = rows(), *outside = layer(x);
    nb_tensor *result;
    nb_network_begin_loop(network(), &(nb_loop_options){.length = scalar(NB_INT64, 99)->handle});
    tensor *now = copy_as(nb_network_add_carried(network(), x->handle), x);
    nb_loop_output output = {layer(layer(layer(add(dense(now, 8, false), outside))))->handle,
                             .carried = now->handle};
    assert_ok(nb_network_end_loop(network(), NULL, &output, 1, &result));
    expect(copy_as(result, x));
}

/* One iteration would be right. */
static void an_overlap_with_what_the_next_iteration_reads(void **state) {
    (void)state;
    nb_plan *plan = plan_of(looping);
    size_t outside = product_number(plan, 0);
    require(plan->spans.count == 1 && outside < plan->spans.items->first);
    buffer_at(plan, product_number(plan, 3))->offset = buffer_at(plan, outside)->offset;
    assert_refused(plan, "has been overwritten");
    plan->spans.count = 0;
    assert_ok(nb_plan_verify(plan));
}

/* ---- The search for a shared element ---- */

static nb_strided random_set(uint64_t *random) {
    nb_strided set = {random_int(random, 0, 30), .extents.rank = random_int(random, 0, 3)};
    for (int axis = 0; axis < set.extents.rank; axis++) {
        set.extents.d[axis] = random_int(random, 0, 5);
        set.strides.d[axis] = random_int(random, 0, 12);
    }
    return set;
}

static int64_t element_at(const nb_strided *set, int64_t index) {
    nb_dims at = position_of(set->extents, index);
    int64_t address = set->first;
    for (int axis = 0; axis < at.rank; axis++)
        address += at.d[axis] * set->strides.d[axis];
    return address;
}

static void check_overlap(uint64_t seed) {
    nb_strided a = random_set(&seed), b = random_set(&seed);
    bool in_a[256] = {false}, meet = false;
    for (int64_t i = 0; i < nb_dims_volume(a.extents); i++)
        in_a[element_at(&a, i)] = true;
    for (int64_t i = 0; i < nb_dims_volume(b.extents); i++)
        meet |= in_a[element_at(&b, i)];
    assert_int_equal(nb_find_overlap(&a, &b), meet ? NB_OVERLAPPING : NB_DISJOINT);
}

static void overlaps_are_those_of_the_elements(void **state) {
    (void)state;
    for_each_seed(20000, check_overlap);
    nb_strided left = {0, NB_DIMS(1 << 20, 1 << 10, 8), NB_DIMS((16 << 10) + 4, 16, 1)},
               right = left;
    right.first = 8;
    assert_int_equal(nb_find_overlap(&left, &right), NB_DISJOINT);
    nb_strided even = {0, NB_DIMS(1 << 20), NB_DIMS(6)}, odd = {1, NB_DIMS(1 << 20), NB_DIMS(4)};
    assert_int_equal(nb_find_overlap(&even, &odd), NB_UNDECIDED);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(an_overlap_in_the_arena),
                                       TEST(a_place_outside_its_memory),
                                       TEST(a_read_before_its_write),
                                       TEST(a_wrong_access),
                                       TEST(a_malformed_epilogue),
                                       TEST(false_independence),
                                       TEST(a_part_that_is_not_written),
                                       TEST(a_write_over_a_part),
                                       TEST(a_read_of_what_was_updated),
                                       TEST(an_overlap_with_what_the_next_iteration_reads),
                                       TEST(overlaps_are_those_of_the_elements)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
