/* Running a region that a test has put together. */
#ifndef NB_TESTS_TARGETS_CPU_REGIONS_H
#define NB_TESTS_TARGETS_CPU_REGIONS_H

#include "support/test.h"
#include "targets/cpu/interpreter/program.h"

/* How a region was run. */
typedef struct {
    bool has_channels, is_split;
} manner;

/* The region is finished, and has no symbols. It is laid out for `typical` extents, or with NULL
 * for its own. With no `room`, the slots have no end. */
static inline manner interpret_within(const nb_region *region, int threads, const double *typical,
                                      void *const *slots, const size_t *room) {
    static const double own[NB_MAX_AXES];
    size_t endless[NB_MAX_SLOTS];
    for (int slot = 0; slot < NB_MAX_SLOTS; slot++)
        endless[slot] = PTRDIFF_MAX;
    nb_interpreter *interpreter;
    nb_sizes sizes;
    assert_ok(nb_interpreter_create_for(region, threads, typical ? typical : own, &interpreter));
    assert_ok(nb_interpreter_split_axes(&interpreter));
    manner taken = {interpreter->channel_width > 0, interpreter->region != region};
    assert_ok(nb_sizes_init(&sizes, region->pool, (int64_t[]){0}));
    void *workspace = nb_allocate_aligned(nb_interpreter_workspace(interpreter));
    assert_non_null(workspace);
    memset(workspace, 0xFF, nb_interpreter_workspace(interpreter));
    nb_interpreter_run(interpreter,
                       &(nb_launch){.sizes = &sizes, .slots = slots, .workspace = workspace},
                       room ? room : endless);
    nb_free(workspace);
    nb_sizes_release(&sizes);
    nb_interpreter_destroy(interpreter);
    return taken;
}

static inline manner interpret(const nb_region *region, int threads, void *const *slots) {
    return interpret_within(region, threads, NULL, slots, NULL);
}

#endif
