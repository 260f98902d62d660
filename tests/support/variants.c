#include "support/variants.h"
#include "layers/network.h"

typedef struct {
    subject base;
    int number;
} variant;

static void variant_model(const void *parameter) {
    const variant *v = parameter;
    weights(NB_FLOAT32, NB_DIMS(v->number), 0, 1); /* moves the random numbers on */
    v->base.model(v->base.parameter);
    for (size_t i = 1, count = 0; i < network()->layers.count; i++) {
        nb_layer *layer = network()->layers.items[i];
        if (!layer->weights || layer->is_named)
            continue;
        nb_label name = {""};
        nb_label_append(&name, "w%zu", count++);
        assert_ok(nb_layer_set_name(layer, name.text));
    }
}

subject variant_of(subject base, int number) {
    variant *v = test_memory(sizeof *v);
    *v = (variant){base, number};
    base.model = variant_model;
    base.parameter = v;
    return base;
}

nb_builder *builder_for_subject(const subject *s, const evaluation **definition) {
    *definition = evaluate(s->model, s->parameter, s->opt);
    nb_builder *builder = make_builder(s);
    add_profile(builder, *definition, s->min, s->opt, s->max);
    return builder;
}

nb_array values_of(const port *p) {
    return (nb_array){.type = NB_FLOAT64, .shape = p->value->dims, .data = p->value->values};
}

void add_self_test(nb_builder *builder, const evaluation *definition) {
    for (const port *p = definition->ports; p < definition->ports + definition->port_count; p++) {
        nb_array values = values_of(p);
        if (p->is_input)
            assert_ok(nb_builder_set_self_test_input(builder, p->name, &values));
    }
}

nb_engine *build_refittable(const subject *s) {
    const evaluation *definition;
    nb_builder *builder = builder_for_subject(s, &definition);
    assert_ok(nb_builder_set_refittable(builder, true));
    add_self_test(builder, definition);
    return build_with(builder, definition);
}

static void release_refitter(void *refitter) {
    nb_refitter_destroy(refitter);
}

nb_refitter *make_refitter(nb_engine *engine) {
    nb_refitter *refitter = NULL;
    assert_ok(nb_refitter_create(engine, &refitter));
    test_defer(release_refitter, refitter);
    return refitter;
}

nb_engine *finish_refit(const nb_refitter *refitter) {
    nb_engine *engine = NULL;
    assert_ok(nb_refitter_refit(refitter, &engine));
    return keep_engine(engine);
}

nb_engine *refit_to(nb_engine *engine, const subject *s) {
    nb_refitter *refitter = make_refitter(engine);
    assert_ok(
        nb_refitter_set_from_network(refitter, evaluate(s->model, s->parameter, s->opt)->network));
    return finish_refit(refitter);
}

bool are_same_engine(const nb_engine *a, const nb_engine *b) {
    void *bytes[2];
    size_t sizes[2];
    assert_ok(nb_engine_serialize(a, &bytes[0], &sizes[0]));
    assert_ok(nb_engine_serialize(b, &bytes[1], &sizes[1]));
    bool same = sizes[0] == sizes[1] && memcmp(bytes[0], bytes[1], sizes[0]) == 0;
    nb_free(bytes[0]);
    nb_free(bytes[1]);
    return same;
}
