#include "support/codes.h"
#include "base/types.h"
#include "support/random.h"
#include <math.h>

/* Any bits. The values are what those mean, or for a table its index. */
static tensor *random_codes(nb_type type, nb_dims dims) {
    static const double fp4[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    int bits = nb_type_bits(type), count = 1 << bits;
    size_t size = nb_type_bytes(type, (size_t)nb_dims_volume(dims));
    uint8_t *bytes = test_memory(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)random_bits(weight_state());
    tensor *codes = result_of(nb_network_add_constant(network(), type, dims, bytes), type, dims);
    bool is_signed = type == NB_INT8 || type == NB_INT4 || type == NB_INT2;
    for (int64_t i = 0; i < codes->count; i++) {
        int code = bytes[i * bits / 8] >> (i * bits % 8) & (count - 1);
        codes->values[i] = type == NB_FLOAT4_E2M1           ? fp4[code % 8] * (code < 8 ? 1 : -1)
                           : is_signed && 2 * code >= count ? code - count
                                                            : code;
    }
    return codes;
}

tensor *dequantized_weights(code_format format, int64_t depth, int64_t columns) {
    nb_type type = format.type ? format.type : NB_FLOAT32;
    int along = format.is_transposed, count = 1 << nb_type_bits(format.codes);
    nb_dims dims = along ? NB_DIMS(columns, depth) : NB_DIMS(depth, columns), each = dims;
    if (format.block > 0)
        each.d[along] = (depth + format.block - 1) / format.block;
    else
        each = format.block == BY_CHANNEL ? NB_DIMS(columns) : (nb_dims){0};
    double gain =
        format.gain ? format.gain : (format.has_table ? 1 : 2.0 / count) / sqrt((double)depth);
    tensor *codes = random_codes(format.codes, dims), *scales = weights(type, each, gain / 2, gain);
    double reach = format.reach ? format.reach : 1;
    tensor *table = format.has_table ? weights(NB_FLOAT32, NB_DIMS(count), -reach, reach) : NULL;
    tensor *zeros = format.zero_points == WHOLE_ZERO_POINTS ? random_codes(format.codes, each)
                    : format.zero_points == REAL_ZERO_POINTS
                        ? weights(type, each, -1, reach * count / 2)
                        : NULL;
    nb_quantization_options options = {.axis = format.block > 0 ? along : 1 - along,
                                       .block_size = format.block > 0 ? format.block : 0,
                                       .table = handle_of(table)};
    tensor *w = result_of(nb_network_add_dequantize(network(), codes->handle, scales->handle,
                                                    handle_of(zeros), &options),
                          type, dims);
    for (int64_t i = 0; i < w->count; i++) {
        nb_dims at = position_of(dims, i);
        at.d[along] /= format.block > 0 ? format.block : 1;
        int64_t own = format.block > 0             ? index_of(each, at)
                      : format.block == BY_CHANNEL ? at.d[1 - along]
                                                   : 0;
        double steps = table ? table->values[(int)codes->values[i]] : codes->values[i];
        w->values[i] = (steps - (zeros ? zeros->values[own] : 0)) * scales->values[own];
    }
    return along ? transpose(w, NB_DIMS(1, 0)) : w;
}
