/* Whether two strided tensors share a byte. One may well lie in the gaps of the other. */
#include "libraries.h"
#include <stdlib.h>

static size_t reach_of(const library_tensor *tensor) {
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        last += (tensor->dims[axis] - 1) * tensor->strides[axis];
    return (size_t)(last + 1) * tensor->element_size;
}

/* Marks the bytes of the elements from `axis` inwards, or with no `marks`, finds one marked. */
static bool visit(const library_tensor *tensor, int axis, bool *at, bool marks) {
    bool found = false;
    for (size_t i = 0; axis == tensor->rank && i < tensor->element_size; i++)
        found |= at[i] |= marks;
    for (int64_t i = 0; axis < tensor->rank && i < tensor->dims[axis]; i++)
        found |= visit(tensor, axis + 1,
                       at + i * tensor->strides[axis] * (int64_t)tensor->element_size, marks);
    return found;
}

bool library_tensors_overlap(library_tensor a, library_tensor b) {
    uintptr_t first = (uintptr_t)a.address, second = (uintptr_t)b.address;
    if (first > second)
        return library_tensors_overlap(b, a);
    size_t distance = second - first;
    if (!b.element_size || distance >= reach_of(&a))
        return false;
    bool *touched = calloc(reach_of(&a) + reach_of(&b), sizeof *touched);
    if (!touched)
        runtime_fault("no memory to compare two tensors");
    visit(&a, 0, touched, true);
    bool found = visit(&b, 0, touched + distance, false);
    free(touched);
    return found;
}
