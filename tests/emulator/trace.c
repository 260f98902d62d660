/* What each launch touches of device memory. The doubles of the libraries report their own loads
 * and stores. Kernels do if they were compiled for ThreadSanitizer, whose hooks are defined by
 * tests/counts/hooks.c. */
#include "runtime.h"
#include <stdlib.h>
#include <string.h>

enum { READ = 1, WRITTEN = 2 };

/* A mark for each byte of an allocation. */
typedef struct shadow {
    const char *start;
    size_t size;
    uint8_t *marks;
    struct shadow *next;
} shadow;

static void (*report)(const emulator_launch *launch);
static shadow *shadows;
static bool is_in_launch;

void emulator_trace(void (*function)(const emulator_launch *launch)) {
    LOCKED();
    report = function;
}

bool trace_begin(void) {
    return is_in_launch = report != NULL;
}

static shadow *shadow_of(const void *address) {
    for (shadow *at = shadows; at; at = at->next)
        if ((uintptr_t)address - (uintptr_t)at->start < at->size)
            return at;
    shadow made = {memory_start(address), .next = shadows};
    if (!made.start)
        return NULL;
    made.size = memory_room(made.start);
    made.marks = runtime_allocate(made.size);
    return shadows = runtime_copy(&made, sizeof made);
}

void emulator_touch(const void *address, size_t size, bool writes) {
    shadow *own = is_in_launch ? shadow_of(address) : NULL;
    size_t first = own ? (size_t)((const char *)address - own->start) : 0;
    for (size_t i = first; own && i < first + size && i < own->size; i++)
        own->marks[i] |= writes ? WRITTEN : READ;
}

void trace_forget(const void *address, size_t size) {
    shadow *own = is_in_launch && size ? shadow_of(address) : NULL;
    if (own)
        memset(own->marks + ((const char *)address - own->start), 0, size);
}

void trace_end(emulator_launch launch) {
    while (shadows) {
        shadow *own = shadows;
        for (size_t i = 0; i < own->size; i++) {
            launch.bytes_read += (own->marks[i] & READ) != 0;
            launch.bytes_written += (own->marks[i] & WRITTEN) != 0;
        }
        shadows = own->next;
        free(own->marks);
        free(own);
    }
    if (is_in_launch)
        report(&launch);
    is_in_launch = false;
}
