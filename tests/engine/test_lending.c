/* Loading an engine from memory that stays the caller's. */
#include "support/variants.h"
#include <sys/mman.h>

/* Pages that can only be read while they are lent, and not at all afterwards. */
typedef struct loan {
    char *data;
    size_t size;
    int releases;
} loan;

static void release(void *user) {
    loan *own = user;
    own->releases++;
    mprotect(own->data, own->size, PROT_NONE);
}

static void unmap(void *user) {
    munmap(((loan *)user)->data, ((loan *)user)->size);
}

static loan *lend(const nb_engine *engine) {
    loan *own = test_memory(sizeof *own);
    void *bytes;
    *own = (loan){0};
    assert_ok(nb_engine_serialize(engine, &bytes, &own->size));
    assert_int_equal((uintptr_t)bytes % NB_ENGINE_ALIGNMENT, 0);
    own->data = mmap(NULL, own->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(own->data != MAP_FAILED);
    test_defer(unmap, own);
    memcpy(own->data, bytes, own->size);
    nb_free(bytes);
    assert_int_equal(mprotect(own->data, own->size, PROT_READ), 0);
    return own;
}

static void the_bytes_are_held_until_the_last_user_ends(void **state) {
    (void)state;
    subject s = variant_of(small_network, 0);
    nb_engine *built = build_refittable(&s), *engine, *refitted;
    nb_refitter *refitter;
    nb_context *context;
    loan *own = lend(built);
    assert_ok(nb_engine_deserialize_lent(own->data, own->size, release, own, NULL, &engine));
    assert_true(are_same_engine(engine, built));
    assert_ok(nb_refitter_create(engine, &refitter));
    assert_ok(nb_refitter_refit(refitter, &refitted));
    assert_ok(nb_context_create(refitted, NULL, &context));
    nb_refitter_destroy(refitter);
    nb_engine_destroy(engine);
    nb_engine_destroy(refitted);
    run_once(&s, context, s.max);
    assert_int_equal(own->releases, 0);
    nb_context_destroy(context);
    assert_int_equal(own->releases, 1);
}

static void there_need_be_no_release(void **state) {
    (void)state;
    loan *own = lend(build(&small_network));
    nb_engine *engine;
    assert_ok(nb_engine_deserialize_lent(own->data, own->size, NULL, NULL, NULL, &engine));
    run_once(&small_network, make_context(keep_engine(engine)), small_network.opt);
}

static void count(void *releases) {
    ++*(int *)releases;
}

static void each_failure_gives_the_bytes_back(void **state) {
    (void)state;
    nb_engine *engine = build(&small_network);
    const loan *own = lend(engine);
    int releases = 0;
    assert_fails(
        nb_engine_deserialize_lent(own->data + 16, own->size - 16, count, &releases, NULL, &engine),
        NB_ERROR_INVALID_ARGUMENT, "multiple of 64");
    assert_null(engine);
    assert_fails(
        nb_engine_deserialize_lent(own->data, own->size / 2, count, &releases, NULL, &engine),
        NB_ERROR_INVALID_FILE, "truncated");
    assert_fails(nb_engine_deserialize_lent(own->data, 0, count, &releases, NULL, &engine),
                 NB_ERROR_INVALID_FILE, "empty");
    assert_fails(nb_engine_deserialize_lent(own->data, own->size, count, &releases,
                                            &(nb_load_options){.threads = -1}, &engine),
                 NB_ERROR_INVALID_ARGUMENT, "threads");
    assert_fails(nb_engine_deserialize_lent(NULL, 64, count, &releases, NULL, &engine),
                 NB_ERROR_INVALID_ARGUMENT, "data");
    assert_fails(nb_engine_deserialize_lent(own->data, own->size, count, &releases, NULL, NULL),
                 NB_ERROR_INVALID_ARGUMENT, "engine");
    assert_int_equal(releases, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_bytes_are_held_until_the_last_user_ends),
                                       TEST(there_need_be_no_release),
                                       TEST(each_failure_gives_the_bytes_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
