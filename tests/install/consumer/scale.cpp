// Builds and runs y = 3 x from C++, with the handles in smart pointers.
#include <cstdio>
#include <memory>
#include <netbuild.h>
#include <stdexcept>
#include <vector>

template <typename Handle>
using owned = std::unique_ptr<Handle, void (*)(Handle *)>;

static void check(nb_status status) {
    if (status != NB_OK)
        throw std::runtime_error(nb_last_error());
}

static owned<nb_engine> build() {
    nb_network *network;
    check(nb_network_create(&network));
    const owned<nb_network> network_owner(network, nb_network_destroy);
    nb_tensor *x = nb_network_add_input(network, "x", NB_FLOAT32, NB_DIMS(2, 2));
    nb_tensor *three = nb_network_add_scalar(network, NB_FLOAT32, 3);
    nb_tensor *y = nb_network_add_elementwise(network, x, three, NB_ELEMENTWISE_MUL);
    check(nb_network_mark_output(network, y, "y"));

    nb_builder *builder;
    check(nb_builder_create(&builder));
    const owned<nb_builder> builder_owner(builder, nb_builder_destroy);
    nb_engine *engine;
    check(nb_builder_build(builder, network, &engine));
    return {engine, nb_engine_destroy};
}

int main() {
    const owned<nb_engine> engine = build();
    nb_context *context;
    check(nb_context_create(engine.get(), nullptr, &context));
    const owned<nb_context> context_owner(context, nb_context_destroy);

    std::vector<float> x{1, -2, 3, 0.5}, y(4);
    check(nb_context_set_tensor_address(context, "x", x.data()));
    check(nb_context_set_tensor_address(context, "y", y.data()));
    check(nb_context_execute_host(context));
    std::printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
    return y == std::vector<float>{3, -6, 9, 1.5} ? 0 : 1;
}
