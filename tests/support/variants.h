/* One model with several sets of named weights, and what tests of engines share. */
#ifndef NB_TESTS_SUPPORT_VARIANTS_H
#define NB_TESTS_SUPPORT_VARIANTS_H

#include "support/networks.h"

/* `base` with other random weights for each number. Its constants are named "w0", "w1" and so on,
 * unless it names them itself. */
subject variant_of(subject base, int number);

/* What these return lasts to the end of the test. */

/* With the subject's profile, and `definition` evaluated for it. */
nb_builder *builder_for_subject(const subject *s, const evaluation **definition);

/* A port's values, as float64. */
nb_array values_of(const port *p);

/* Gives the builder the definition's inputs as the sample of a self-test. */
void add_self_test(nb_builder *builder, const evaluation *definition);

/* Refittable, and with a self-test at `opt`. */
nb_engine *build_refittable(const subject *s);

nb_refitter *make_refitter(nb_engine *engine);
nb_engine *finish_refit(const nb_refitter *refitter);

/* With all the weights of a subject. */
nb_engine *refit_to(nb_engine *engine, const subject *s);

/* Whether the two would be saved as the same bytes. */
bool are_same_engine(const nb_engine *a, const nb_engine *b);

#endif
