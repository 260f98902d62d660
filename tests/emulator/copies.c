/* cp.async. A copy reads its source as early as it may, and lands as late as it may. Before
 * 8.0, intrinsics.cuh has a load and a store in its place. */
#include "block.h"
#include <string.h>

typedef struct pending_copy {
    void *to;
    char bytes[16];
    int size, group;
} pending_copy;

/* The copy may land at any time from now on, so its destination is garbage until it is awaited. */
void emulated_start_copy(void *to, const void *bytes, int size) {
    thread *self = running.thread;
    block_check_shared(to, (size_t)size);
    if (running.launch->capability < 80) {
        memcpy(to, bytes, (size_t)size);
        return;
    }
    self->copies =
        block_grow(self->copies, self->copy_count, &self->copy_capacity, sizeof *self->copies);
    pending_copy *copy = &self->copies[self->copy_count++];
    *copy = (pending_copy){.to = to, .size = size, .group = self->open_group};
    memcpy(copy->bytes, bytes, (size_t)size);
    memset(to, GARBAGE, (size_t)size);
}

void emulated_commit_copies(void) {
    running.thread->open_group++;
}

void emulated_wait_for_copies(int pending) {
    thread *self = running.thread;
    int kept = 0;
    for (int i = 0; i < self->copy_count; i++) {
        const pending_copy *copy = &self->copies[i];
        if (copy->group < self->open_group - pending)
            memcpy(copy->to, copy->bytes, (size_t)copy->size);
        else
            self->copies[kept++] = *copy;
    }
    self->copy_count = kept;
}
