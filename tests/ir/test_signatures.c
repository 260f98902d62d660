/* Steps share their tactics only if nothing that a tactic can see tells them apart. Signing reads
 * no expression, so any number may stand in a field. */
#include "ir/step/step.h"
#include "support/test.h"

/* A step of each kind has all of these, whether or not it has a use for them. */
typedef struct {
    nb_step step, part;
    nb_operand operands[2];
    nb_instruction instructions[2];
    nb_node node, input;
    nb_value inputs[1];
} sample;

static sample *sample_of(nb_step_kind kind) {
    static sample s;
    s = (sample){.operands = {{0, NB_WRITE, .value = &s.node}, {1, NB_READ, .value = &s.input}},
                 .node = {NB_SCAN, .input_count = 1, .inputs = s.inputs},
                 .inputs = {&s.input}};
    nb_region region = {.outer_count = 1,
                        .axis_count = 2,
                        .instructions = {.items = s.instructions, .count = 2},
                        .store_count = 2};
    s.part = (nb_step){NB_STEP_MATMUL,  .operand_count = 2, .operands = s.operands,
                       .node = &s.node, .region = region,   .epilogue = region};
    s.step = s.part;
    s.step.kind = kind;
    s.step.parts = &s.part;
    s.step.part_count = kind == NB_STEP_CHAIN;
    return &s;
}

/* Whether the signature changes with the lowest bit of a byte. */
static bool shows(const sample *s, void *byte) {
    nb_step_signature a = {0}, b = {0};
    require(nb_step_sign(&s->step, &a));
    *(unsigned char *)byte ^= 1;
    require(nb_step_sign(&s->step, &b));
    *(unsigned char *)byte ^= 1;
    bool differ = a.count != b.count || memcmp(a.items, b.items, a.count * sizeof *a.items) != 0;
    nb_free(a.items);
    nb_free(b.items);
    return differ;
}

static void check_bytes(const sample *s, void *field, size_t size, bool wanted, const char *name) {
    for (size_t i = 0; i < size; i++)
        if (shows(s, (char *)field + i) != wanted)
            fail_msg("byte %zu of %s %s", i, name, wanted ? "does not show" : "shows");
}

#define assert_shows(field) check_bytes(s, &(field), sizeof(field), true, #field)
#define assert_hidden(field) check_bytes(s, &(field), sizeof(field), false, #field)

static void check_operands(sample *s) {
    for (nb_operand *own = s->operands; own < s->operands + 2; own++) {
        assert_shows(own->access);
        assert_shows(own->constant);
        assert_shows(own->view.type);
        assert_shows(own->elements);
        assert_hidden(own->buffer);
        assert_hidden(own->start);
        assert_hidden(own->motion);
    }
    assert_shows(s->operands[0].view);
    s->operands[1].buffer = NB_NO_BUFFER;
    assert_shows(s->operands[1].buffer);
    assert_shows(s->step.idle_if);
    assert_hidden(s->step.first_check);
    assert_hidden(s->step.pdl_independent);
}

static void check_region(sample *s, nb_region *region) {
    assert_shows(region->outer_count);
    assert_true(shows(s, &region->axis_count) && shows(s, &region->store_count));
    for (int i = 0; i < 2; i++) {
        nb_instruction *at = &s->instructions[i];
        assert_shows(region->extents[i]);
        assert_shows(region->stores[i]);
        assert_shows(at->kind);
        assert_shows(at->type);
        assert_shows(at->code);
        assert_shows(at->operands);
        assert_shows(at->slot);
        assert_shows(at->index);
        assert_shows(at->guard);
        assert_shows(at->literal);
    }
}

static void check_call(sample *s, nb_step *call) {
    assert_shows(call->shape);
    assert_shows(call->x);
    assert_shows(call->w);
    assert_shows(call->v);
    assert_shows(call->mask);
    assert_shows(call->attributes);
    assert_shows(call->allows_tf32);
    for (int i = 0; i < 2; i++) {
        nb_quantization *own = i ? &call->w_quantization : &call->x_quantization;
        assert_shows(own->scales);
        assert_shows(own->zero_points);
        assert_shows(own->block_axis);
        assert_shows(own->block);
    }
    assert_shows(call->codes.bits);
    assert_shows(call->codes.zero_point);
    assert_shows(call->codes.block);
    assert_shows(call->codes.scales);
    assert_shows(call->codes.zero_points);
    assert_shows(call->codes.table);
    check_region(s, &call->epilogue);
}

static void regions_differ(void **state) {
    (void)state;
    sample *s = sample_of(NB_STEP_REGION);
    check_region(s, &s->step.region);
    check_operands(s);
}

static void calls_differ(void **state) {
    (void)state;
    for (nb_step_kind kind = NB_STEP_MATMUL; kind <= NB_STEP_ATTENTION; kind++) {
        sample *s = sample_of(kind);
        assert_shows(s->step.kind);
        check_call(s, &s->step);
        check_operands(s);
    }
}

static void routines_differ(void **state) {
    (void)state;
    sample *s = sample_of(NB_STEP_ROUTINE);
    assert_shows(s->node.primitive);
    assert_shows(s->node.attributes);
    assert_shows(s->input.shape);
    assert_hidden(s->input.attributes.port);
    s->operands[1].access = NB_WRITE; /* a further result, which has a number */
    assert_true(shows(s, &s->input.attributes.port));
    check_operands(sample_of(NB_STEP_ROUTINE));
}

static void chains_differ_in_their_parts(void **state) {
    (void)state;
    sample *s = sample_of(NB_STEP_CHAIN);
    assert_true(shows(s, &s->step.part_count));
    check_call(s, &s->part);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(regions_differ), cmocka_unit_test(calls_differ),
        cmocka_unit_test(routines_differ), cmocka_unit_test(chains_differ_in_their_parts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
