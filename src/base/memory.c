#include "base/memory.h"
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HEAP_BLOCK = 32 << 10, LARGEST_BLOCK = 8 << 20, HUGE_PAGE = 2 << 20 };

struct nb_bump_block {
    struct nb_bump_block *next;
    size_t size;
    alignas(max_align_t) char bytes[];
};

static void *checked(void *memory, size_t count, size_t size) {
    if (!memory)
        nb_set_error("out of host memory: cannot allocate %.0f bytes",
                     (double)count * (double)size);
    return memory;
}

/* Faulting a large tensor in by small pages takes longer than filling it, and a large table
 * misses the TLB at every look-up. */
static void prefer_huge_pages(char *memory, size_t size) {
#ifdef MADV_HUGEPAGE
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (memory && size >= skipped + HUGE_PAGE)
        madvise(memory + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#else
    (void)memory, (void)size;
#endif
}

void *nb_allocate(size_t count, size_t size) {
    void *memory = count && size ? calloc(count, size) : calloc(1, 1);
    prefer_huge_pages(memory, count * size);
    return checked(memory, count, size);
}

void *nb_allocate_aligned(size_t size) {
    bool possible = size < PTRDIFF_MAX - CACHE_LINE;
    void *memory =
        possible ? aligned_alloc(CACHE_LINE, nb_round_up(size + !size, CACHE_LINE)) : NULL;
    prefer_huge_pages(memory, size);
    return checked(memory, 1, size);
}

void nb_free(void *memory) {
    free(memory);
}

char *nb_copy_string(const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = nb_allocate(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

bool nb_reserve(void *items, size_t *capacity, size_t count, size_t size) {
    if (count <= *capacity)
        return true;
    size_t room = count > 2 * *capacity ? count + 7 : 2 * *capacity;
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = checked(room < PTRDIFF_MAX / size ? realloc(memory, room * size) : NULL, room, size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = room;
    return true;
}

void *nb_bump_allocate(nb_bump *bump, size_t size) {
    size = nb_round_up(size, alignof(max_align_t));
    if (!bump->blocks || size > bump->blocks->size - bump->used) {
        size_t usual = bump->blocks ? bump->blocks->size + bump->blocks->size / 4 : HEAP_BLOCK;
        usual = nb_round_up(usual < LARGEST_BLOCK ? usual : LARGEST_BLOCK, alignof(max_align_t));
        size_t room = size > usual ? size : usual;
        struct nb_bump_block *block = nb_allocate(1, sizeof *block + room);
        if (!block)
            return NULL;
        block->next = bump->blocks;
        block->size = room;
        *bump = (nb_bump){.blocks = block};
    }
    bump->used += size;
    return bump->blocks->bytes + bump->used - size;
}

char *nb_bump_copy_string(nb_bump *bump, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = nb_bump_allocate(bump, size);
    return copy ? memcpy(copy, text, size) : NULL;
}

void nb_bump_release(nb_bump *bump) {
    while (bump->blocks) {
        struct nb_bump_block *block = bump->blocks;
        bump->blocks = block->next;
        nb_free(block);
    }
}
