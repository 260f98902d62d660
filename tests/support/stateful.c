#include "support/stateful.h"
#include "base/text.h"

static const sequence *current;
static int next_state;

tensor *kept(nb_type type, nb_dims dims) {
    tensor *x = input(type, dims);
    const tensor *earlier = current ? current->remembered[next_state++] : NULL;
    for (int64_t i = 0; current && i < x->count; i++) {
        nb_dims at = position_of(x->dims, i);
        at.d[0] = current->order ? current->order[at.d[0]] : at.d[0];
        x->values[i] = earlier ? round_to(type, element(earlier, at)) : 0;
    }
    return x;
}

static const port *feeder(const evaluation *e, int state_count, int state) {
    return &e->ports[e->port_count - state_count + state];
}

const evaluation *define_with_states(const subject *s, int state_count) {
    current = NULL;
    const evaluation *e = evaluate(s->model, s->parameter, s->max);
    for (int i = 0; i < state_count; i++)
        assert_ok(nb_network_declare_state(e->network, feeder(e, state_count, i)->name,
                                           e->ports[i].name));
    return e;
}

sequence *start_sequence(subject s, int state_count) {
    sequence *q = test_memory(sizeof *q);
    const evaluation *definition = define_with_states(&s, state_count);
    nb_builder *builder = make_builder(&s);
    add_profile(builder, definition, s.min, s.opt, s.max);
    *q = (sequence){s, state_count, reload(build_with(builder, definition)),
                    .stream = make_stream()};
    q->context = make_context(q->engine);
    return q;
}

void bind_next(sequence *q, extents sizes) {
    current = q;
    next_state = 0;
    run *r = q->latest = run_create(&q->subject, sizes, false);
    current = NULL;
    for (int i = q->state_count; i < r->expected->port_count - q->state_count; i++) {
        const port *p = &r->expected->ports[i];
        if (p->is_input)
            assert_ok(nb_context_set_input_shape(q->context, p->name, p->value->dims));
        assert_ok(nb_context_set_tensor_address(q->context, p->name, r->buffers[i].address));
    }
}

void remember(sequence *q) {
    for (int i = 0; i < q->state_count; i++)
        q->remembered[i] = feeder(q->latest->expected, q->state_count, i)->value;
    q->order = NULL;
}

void check_latest(sequence *q) {
    run *r = q->latest;
    for (int i = 0; i < q->state_count; i++) {
        const port *output = feeder(r->expected, q->state_count, i);
        buffer *room = &r->buffers[output - r->expected->ports];
        nb_dims shape;
        assert_ok(nb_context_get_tensor_shape(q->context, r->expected->ports[i].name, &shape));
        assert_string_equal(nb_dims_label(shape).text, nb_dims_label(output->value->dims).text);
        *room = buffer_create(false, NULL, room->size);
        assert_ok(nb_context_read_state(q->context, output->name, room->address, room->size));
    }
    run_check(r);
}

void advance(sequence *q, extents sizes) {
    bind_next(q, sizes);
    assert_ok(nb_context_execute_async(q->context, q->stream));
    check_latest(q);
    remember(q);
}

void forget(sequence *q) {
    memset((void *)q->remembered, 0, sizeof q->remembered);
}

static tensor *heads_of(tensor *x, int64_t heads) {
    return transpose(reshape(dense(x, 8 * heads, false), NB_DIMS(0, 0, heads, 8)),
                     NB_DIMS(0, 2, 1, 3));
}

void reduced_decoder(const void *unused) {
    (void)unused;
    tensor *caches[4];
    for (int i = 0; i < 4; i++)
        caches[i] = kept(NB_FLOAT32, NB_DIMS(N0, 2, N1, 8));
    tensor *x = input(NB_FLOAT32, NB_DIMS(N0, N2, 32));
    for (tensor **cache = caches; cache < caches + 4; cache += 2) {
        tensor *normal = rms_normalization(x), *query = heads_of(normal, 4);
        cache[0] = join(cache[0], activation(heads_of(normal, 2), NB_ACTIVATION_TANH, NULL), 2);
        cache[1] = join(cache[1], heads_of(normal, 2), 2);
        tensor *y = attention(query, cache[0], cache[1], (attention_form){0});
        x = add(x, dense(reshape(transpose(y, NB_DIMS(0, 2, 1, 3)), NB_DIMS(0, 0, 32)), 32, false));
    }
    expect(x);
    for (int i = 0; i < 4; i++)
        expect(caches[i]);
}
