/* What the fixtures' writer and their tests share. docs/internals/engine-format.md describes the
 * files. */
#ifndef NB_TESTS_ENGINE_FIXTURES_H
#define NB_TESTS_ENGINE_FIXTURES_H

#include <netbuild.h>

/* "fixture.Split" gives the first `count` elements of a vector, and the rest. Saved engines name
 * it, so it never changes. */
extern const nb_plugin split_plugin;

/* The models, as support/model.h has them. */
void fixture_elements(const void *unused);
void fixture_types(const void *unused);
void fixture_bits(const void *unused);
void fixture_layers(const void *unused);
void fixture_shapes(const void *unused);
void fixture_reals(const void *unused);
void fixture_control(const void *unused);
void fixture_unbounded(const void *unused);
void fixture_decoder(const void *unused);
void fixture_random(const void *unused);
void fixture_routines(const void *unused);
void fixture_quantized(const void *unused);
void fixture_codes(const void *unused);
void fixture_plugin(const void *unused);
void fixture_dense(const void *unused);

#endif
