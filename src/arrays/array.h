/* What the files of this folder share. */
#ifndef NB_ARRAYS_ARRAY_H
#define NB_ARRAYS_ARRAY_H

#include "base/text.h"
#include "base/types.h"
#include "netbuild/arrays.h"

/* Gives the size in bytes of an array with this type, shape and layout, or refuses them. */
nb_status nb_array_measure(const nb_array *array, size_t *size);

/* Refuses a struct from the caller that does not describe an array. */
nb_status nb_array_check(const nb_array *array);

/* Where in the data the element with a row-major index lies, counted in elements. */
size_t nb_array_position(const nb_array *array, size_t index);

/* The element at a row-major index, as a value of nb_expanded_type. */
nb_scalar nb_array_element(const nb_array *array, size_t index);

/* Makes every bool 0 or 1, as the targets assume. */
void nb_array_normalize(nb_array *array);

/* After a failure the caller releases `array`. */
nb_status nb_npy_read(nb_bytes file, nb_array *array);

/* `array` is linear, and not bfloat16. */
nb_status nb_npy_write(const nb_array *array, const char *path);

#endif
