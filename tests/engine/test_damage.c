/* Engine files that were cut or altered at random are refused, or give the unchanged output. */
#include "support/networks.h"
#include "support/random.h"

enum { FILES = 10000, MOST_ADDED = 256 };

typedef struct file {
    unsigned char *bytes;
    size_t size;
} file;

static size_t below(uint64_t *random, size_t limit) {
    return (size_t)(random_bits(random) % limit);
}

/* What a transfer, a disk or an editor might do. `f` has room for MOST_ADDED more bytes. */
static void damage(file *f, uint64_t seed) {
    uint64_t random = seed;
    size_t at = below(&random, seed % 3 ? f->size : 256), other = below(&random, f->size);
    size_t rest = f->size - (at > other ? at : other), length = 1 + below(&random, MOST_ADDED);
    length = length < rest ? length : rest;
    switch (below(&random, 8)) {
    case 0: f->size = at; break;
    case 1: f->bytes[at] ^= 1U << below(&random, 8); break;
    case 2: f->bytes[at] += 1 + below(&random, 255); break;
    case 3: memset(f->bytes + at, below(&random, 2) ? 0 : 0xFF, length); break;
    case 4: memmove(f->bytes + at, f->bytes + other, length); break;
    case 5: /* bytes are lost */
        memmove(f->bytes + at, f->bytes + at + length, f->size - at - length);
        f->size -= length;
        break;
    case 6: /* or repeated */
        memmove(f->bytes + at + length, f->bytes + at, f->size - at);
        f->size += length;
        break;
    default:
        for (size_t i = 0; i < length; i++)
            f->bytes[below(&random, f->size)] = (unsigned char)random_bits(&random);
    }
}

/* Leaves the output in the run's buffer. */
static void run_engine(nb_engine *engine, const run *r) {
    nb_context *context = NULL;
    memset(r->buffers[1].address, 0xFF, r->buffers[1].size);
    assert_ok(nb_context_create(engine, NULL, &context));
    run_bind(r, context);
    assert_ok(nb_context_execute_host(context));
    nb_context_destroy(context);
}

static void check_damage(nb_engine *engine, uint64_t first_seed, uint64_t end_seed) {
    file sound = {0};
    assert_ok(nb_engine_serialize(engine, (void **)&sound.bytes, &sound.size));
    test_defer(nb_free, sound.bytes);
    const run *r = run_create(&small_network, small_network.opt, true);
    run_engine(engine, r);
    run_check(r);
    buffer output = r->buffers[1];
    const void *expected = memcpy(test_memory(output.size), output.address, output.size);
    unsigned char *room = test_memory(sound.size + MOST_ADDED);
    int refused = 0, unchanged = 0;
    for (uint64_t seed = first_seed; seed < end_seed; seed++) {
        file f = {memcpy(room, sound.bytes, sound.size), sound.size};
        for (uint64_t again = 0; f.size == sound.size && !memcmp(room, sound.bytes, f.size);
             again++)
            damage(&f, seed + (again << 32));
        nb_engine *loaded = NULL;
        nb_status status = nb_engine_deserialize(f.bytes, f.size, NULL, &loaded);
        if (status != NB_OK &&
            (status != NB_ERROR_INVALID_FILE || !strstr(nb_last_error(), "engine")))
            fail_msg("seed %d: %s: %s", (int)seed, nb_status_name(status), nb_last_error());
        if (status == NB_OK)
            run_engine(loaded, r);
        if (status == NB_OK && memcmp(output.address, expected, output.size) != 0)
            fail_msg("seed %d gives another output", (int)seed);
        ++*(status == NB_OK ? &unchanged : &refused);
        nb_engine_destroy(loaded);
    }
    print_message("%d refused, %d with the unchanged output\n", refused, unchanged);
}

static void a_plain_engine(void **state) {
    (void)state;
    seeds range = random_seeds(FILES);
    check_damage(build(&small_network), range.first, range.end);
}

/* Every kind of section: on the emulator, the cache holds code too. */
static void an_engine_with_all_sections(void **state) {
    (void)state;
#ifdef NB_TESTS_EMULATED
    test_target = NB_TARGET_CUDA;
#endif
    const subject *s = &small_network;
    const evaluation *definition = evaluate(s->model, NULL, s->opt);
    nb_builder *builder = make_builder(s);
    add_profile(builder, definition, s->min, s->opt, s->max);
    const tensor *x = definition->ports[0].value;
    assert_ok(nb_builder_set_refittable(builder, true));
    assert_ok(nb_builder_set_self_test_input(
        builder, "x0", &(nb_array){NB_FLOAT64, .shape = x->dims, .data = x->values}));
    seeds range = random_seeds(FILES);
    check_damage(build_with(builder, definition), range.first, range.end);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_plain_engine), TEST(an_engine_with_all_sections)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
