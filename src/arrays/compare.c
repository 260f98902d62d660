/* Comparing an array with the expected one. */
#include "arrays/array.h"
#include <math.h>

static double value_at(const nb_array *array, size_t index) {
    return nb_scalar_to_double(nb_expanded_type(array->type), nb_array_element(array, index));
}

static double typical_size(const nb_array *array, size_t count) {
    double sum = 0, terms = 0;
    for (size_t i = 0; i < count; i++) {
        double value = value_at(array, i);
        if (fabs(value) < 1e30) {
            sum += value * value;
            terms++;
        }
    }
    return terms > 0 ? sqrt(sum / terms) : 0;
}

/* At least 1 for integers that differ, even where a double cannot tell them apart. */
static double integer_error(const nb_array *actual, const nb_array *expected, size_t index) {
    double error = fabs(value_at(actual, index) - value_at(expected, index));
    bool same =
        nb_array_element(actual, index).integer == nb_array_element(expected, index).integer;
    return same ? error : fmax(error, 1);
}

static double real_error(double actual, double expected) {
    if (actual == expected || (isnan(actual) && isnan(expected)))
        return 0;
    return isfinite(actual) && isfinite(expected) ? fabs(actual - expected) : INFINITY;
}

static nb_status check_arguments(const nb_array *actual, const nb_array *expected,
                                 const nb_tolerance *tolerance) {
    NB_TRY(nb_array_check(actual));
    NB_TRY(nb_array_check(expected));
    NB_TRY(NB_CHECK_RESERVED(tolerance));
    if (!(tolerance->absolute >= 0 && tolerance->relative >= 0 && tolerance->scaled >= 0))
        return NB_INVALID("a tolerance has to be a number that is not negative");
    if (actual->shape.rank != expected->shape.rank ||
        memcmp(actual->shape.d, expected->shape.d, (size_t)actual->shape.rank * sizeof(int64_t)) !=
            0)
        return NB_INVALID("the shape is %s, but %s was expected", nb_dims_label(actual->shape).text,
                          nb_dims_label(expected->shape).text);
    return NB_OK;
}

nb_status nb_array_compare(const nb_array *actual, const nb_array *expected,
                           const nb_tolerance *tolerance, nb_comparison *comparison) {
    static const nb_tolerance usual = {.absolute = 1e-7, .relative = 1e-3, .scaled = 1e-3};
    NB_REQUIRE(actual);
    NB_REQUIRE(expected);
    NB_REQUIRE(comparison);
    tolerance = tolerance ? tolerance : &usual;
    NB_TRY(check_arguments(actual, expected, tolerance));

    size_t count = (size_t)nb_dims_volume(expected->shape);
    bool is_real = nb_type_is_float(nb_expanded_type(actual->type)) ||
                   nb_type_is_float(nb_expanded_type(expected->type));
    double slack = tolerance->absolute + tolerance->scaled * typical_size(expected, count);
    *comparison = (nb_comparison){.first_mismatch = -1};
    for (size_t i = 0; i < count; i++) {
        double wanted = value_at(expected, i);
        double error =
            is_real ? real_error(value_at(actual, i), wanted) : integer_error(actual, expected, i);
        bool is_close =
            is_real && isfinite(error) && error <= slack + tolerance->relative * fabs(wanted);
        if (error > 0 && !is_close && comparison->mismatches++ == 0)
            comparison->first_mismatch = (int64_t)i;
        comparison->largest_error = fmax(comparison->largest_error, error);
    }
    return NB_OK;
}
