/* A fixture with a state, a cache that may be updated in place, and a branch that an input chooses.
 */
#include "engine/fixtures.h"
#include "support/layers.h"

void fixture_decoder(const void *unused) {
    (void)unused;
    tensor *x = input(NB_FLOAT32, NB_DIMS(1, 4)), *cache = input(NB_FLOAT32, NB_DIMS(3, 4));
    tensor *chooser = input_of(NB_BOOL, NB_SCALAR, (const double[]){1});
    tensor *optional = input(NB_FLOAT32, NB_DIMS(1, 4)), *past = input(NB_FLOAT32, NB_DIMS(N0, 4));
    nb_tensor *chosen;
    assert_ok(nb_network_begin_if(network(), chooser->handle));
    tensor *yes = add(x, optional);
    assert_ok(nb_network_begin_else(network(), &yes->handle, 1));
    assert_ok(nb_network_end_if(network(), &x->handle, 1, &chosen));
    expect(scatter_nd(cache, constant(NB_INT64, NB_DIMS(1, 1), (const double[]){2}), x,
                      NB_SCATTER_REPLACE));
    expect(join(past, copy_as(chosen, yes), 0));
    assert_ok(nb_network_declare_state(network(), "y6", "x4"));
}
