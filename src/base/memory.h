/* Host allocation. All of the library's memory comes from here, and goes back through nb_free.
 * A function that returns NULL or false has set the thread's message. */
#ifndef NB_BASE_MEMORY_H
#define NB_BASE_MEMORY_H

#include "base/status.h"

#define NB_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct nb_bytes {
    const void *data;
    size_t size;
} nb_bytes;

/* Zeroed memory for `count` items; never NULL for a count of 0. */
void *nb_allocate(size_t count, size_t size);
#define NB_NEW(type, count) ((type *)nb_allocate(count, sizeof(type)))

/* Uninitialized memory that starts on a cache line, for tensors. */
void *nb_allocate_aligned(size_t size);

char *nb_copy_string(const char *text);

static inline size_t nb_round_up(size_t size, size_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}

static inline int64_t nb_divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t nb_smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t nb_larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* A growing array, empty when zeroed. Release its `items` with nb_free. */
#define NB_VECTOR(type)                                                                            \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* `items` is the address of a vector's pointer. */
bool nb_reserve(void *items, size_t *capacity, size_t count, size_t size);

#define NB_RESERVE(vector, total)                                                                  \
    nb_reserve(&(vector)->items, &(vector)->capacity, total, sizeof(__typeof__(*(vector)->items)))
#define NB_APPEND(vector, ...)                                                                     \
    (NB_RESERVE(vector, (vector)->count + 1) &&                                                    \
     ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, true))

/* Small allocations that all end together. Empty when zeroed. */
typedef struct nb_bump {
    struct nb_bump_block *blocks;
    size_t used;
} nb_bump;

void *nb_bump_allocate(nb_bump *bump, size_t size); /* zeroed */
char *nb_bump_copy_string(nb_bump *bump, const char *text);
void nb_bump_release(nb_bump *bump);

#endif
