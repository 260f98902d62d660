/* The elements of a tensor that decides a shape, where data decides them. */
#ifndef NB_LAYERS_DATA_ELEMENTS_H
#define NB_LAYERS_DATA_ELEMENTS_H

#include "layers/network.h"

/* One element of a tensor of a fixed shape, as a scalar that depends on as little as it can. So the
 * elements that follow from shapes stay known, though their neighbours are data. */
nb_value nb_one_element(nb_graph *graph, nb_value x, int64_t position);

/* Whether an integer scalar is known with no wait, and with no further input that decides a shape.
 */
bool nb_element_on_host(nb_graph *graph, nb_value scalar, nb_expr *element);

/* An integer scalar as an expression over measured symbols. */
nb_expr nb_element_from_data(nb_graph *graph, nb_value scalar, nb_data_use use);

/* A float32 scalar, as nb_expr_real holds it. What is not positive becomes 0. */
nb_expr nb_real_from_data(nb_graph *graph, nb_value scalar);

#endif
