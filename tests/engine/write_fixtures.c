/* fixture_writer FOLDER
 * Writes the fixtures of this release's format into FOLDER/<version>, in place of any there. */
#include "emulator/emulator.h"
#include "engine/file/format.h"
#include "engine/fixtures.h"
#include "support/scratch.h"
#include "support/variants.h"
#include <sys/stat.h>

typedef struct {
    const char *name;
    subject subject;
    bool has_self_test, is_refittable, is_tuned;
} fixture;

#define BETWEEN(low, high) .min = {{low, low, 1}}, .max = {{high, high, 2}}

/* All are CUDA engines, and all but the tuned one are built with no GPU. */
static const fixture fixtures[] = {
    {"elements", .subject = {.model = fixture_elements}},
    {"types", .subject = {.model = fixture_types}},
    {"bits", .subject = {.model = fixture_bits}},
    {"quantized", .subject = {.model = fixture_quantized}},
    {"codes", .subject = {.model = fixture_codes}},
    {"layers", .subject = {.model = fixture_layers, BETWEEN(1, 7), .opt = {{2, 5}}}},
    {"shapes", .subject = {.model = fixture_shapes, BETWEEN(1, 9), .opt = {{7, 8, 2}}},
     .has_self_test = true},
    {"reals", .subject = {.model = fixture_reals, BETWEEN(1, 7), .opt = {{5}}}},
    {"control", .subject = {.model = fixture_control, BETWEEN(1, 3), .opt = {{2}}}},
    {"unbounded", .subject = {.model = fixture_unbounded}, .has_self_test = true},
    {"decoder", .subject = {.model = fixture_decoder, BETWEEN(0, 5), .opt = {{2}}}},
    {"random", .subject = {.model = fixture_random}, .has_self_test = true},
    {"routines", .subject = {.model = fixture_routines}, .has_self_test = true},
    {"plugin", .subject = {.model = fixture_plugin, BETWEEN(3, 9), .opt = {{5}}}},
    {"refittable",
     .subject =
         {.model = fixture_dense, BETWEEN(1, 4), .opt = {{2}}, .precision = NB_PRECISION_FP16},
     .has_self_test = true, .is_refittable = true},
    {"tuned",
     .subject = {.model = fixture_dense,
                 BETWEEN(1, 4),
                 .opt = {{2}},
                 .precision = NB_PRECISION_FP16,
                 .level = 1},
     .has_self_test = true, .is_tuned = true}};

static void enter(const char *folder) {
    assert_int_equal(mkdir(folder, 0777), 0);
    assert_int_equal(chdir(folder), 0);
}

static void save_as(const nb_array *values, nb_type type, const char *name) {
    nb_label path = {""};
    nb_array converted;
    nb_label_append(&path, "%s.pb", name);
    assert_ok(nb_array_convert(values, type, NB_LAYOUT_LINEAR, &converted));
    assert_ok(nb_array_save(&converted, path.text, NB_ARRAY_ONNX));
    nb_array_release(&converted);
}

static void save_data(const evaluation *definition) {
    int counts[2] = {0};
    for (const port *p = definition->ports; p < definition->ports + definition->port_count; p++) {
        nb_label name = {""};
        nb_array values = values_of(p);
        nb_label_append(&name, "%s_%d", p->is_input ? "input" : "output", counts[p->is_input]++);
        save_as(&values, p->type, name.text);
    }
}

/* The folder "refit" gets other weights, and data that go with them. */
static void save_refit(const subject *base, nb_engine *engine) {
    subject other = variant_of(*base, 1);
    const evaluation *definition = evaluate(other.model, other.parameter, other.max);
    nb_refitter *refitter = make_refitter(engine);
    assert_ok(nb_refitter_set_from_network(refitter, definition->network));
    enter("refit");
    save_data(definition);
    for (int32_t i = 0; i < nb_engine_weights_count(engine); i++) {
        nb_weights_info info;
        assert_ok(nb_engine_get_weights_info(engine, i, &info));
        if (info.why_fixed)
            continue;
        nb_array values = {.type = info.type, .shape = info.shape};
        values.data = test_memory(nb_array_size(&values));
        assert_ok(nb_refitter_get_named_weights(refitter, info.name, values.data,
                                                nb_array_size(&values)));
        save_as(&values, info.type, info.name);
    }
    assert_int_equal(chdir(".."), 0);
}

static void write_fixture(void **state) {
    const fixture *f = *state;
    subject s = variant_of(f->subject, 0);
    const evaluation *definition = evaluate(s.model, s.parameter, s.opt);
    emulator_set_device_count(f->is_tuned);
    enter(f->name);
    save_data(definition);

    nb_builder *builder = make_builder(&s);
    if (f->is_refittable) /* so that the self-test is not in profile 0 */
        add_profile(builder, definition, s.min, s.min, s.min);
    add_profile(builder, definition, s.min, s.opt, s.max);
    assert_ok(nb_builder_set_refittable(builder, f->is_refittable));
    if (f->has_self_test)
        add_self_test(builder, definition);
    if (f->is_tuned) /* so that it has a report of its accuracy */
        assert_ok(nb_builder_set_sample_folder(builder, ".", NULL));
    assert_ok(nb_builder_exclude_tactics(builder, f->is_tuned ? "cudnn,planar" : ""));
    if (f->is_refittable) {
        assert_ok(nb_network_set_metadata(definition->network, "names", "cat,dog"));
        assert_ok(nb_builder_set_metadata(builder, "version", "3"));
    }
    nb_engine *engine = build_with(builder, definition);
    assert_ok(nb_engine_save(engine, "model.engine"));
    if (f->is_tuned)
        assert_ok(nb_builder_save_timing_cache(builder, "timings.json"));
    if (f->is_refittable)
        save_refit(&f->subject, engine);
    assert_int_equal(chdir(".."), 0);
}

int main(int argc, char **argv) {
    if (argc != 2 || chdir(argv[1]) != 0) {
        print_error("usage: %s FOLDER, which has to exist\n", argv[0]);
        return 2;
    }
    nb_label version = {""};
    nb_label_append(&version, "%d", NB_FORMAT_VERSION);
    nftw(version.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    enter(version.text);
    test_target = NB_TARGET_CUDA;
    assert_ok(nb_register_plugin(&split_plugin));
    struct CMUnitTest steps[COUNT_OF(fixtures)];
    for (size_t i = 0; i < COUNT_OF(fixtures); i++)
        steps[i] = (struct CMUnitTest){fixtures[i].name, write_fixture, NULL, test_clean_up,
                                       (void *)&fixtures[i]};
    return cmocka_run_group_tests(steps, NULL, NULL);
}
