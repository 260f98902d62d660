/* What the CPU target tells the compiler. */
#include "targets/cpu/attention/attention.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/quantized/quantized.h"

static nb_quantized_use quantized_use(const nb_device *device, const nb_expr_pool *pool,
                                      const nb_node *call) {
    (void)device;
    if (nb_node_has_codes(call) || nb_cpu_multiplies_integers(pool, call))
        return NB_QUANTIZED;
    return nb_suits_matrix_units(pool, call) ? NB_EMULATED : NB_DEQUANTIZED;
}

/* oneDNN packs weights itself. Its quick convolutions take only dense images. */
static bool reads(nb_expr_pool *pool, const nb_node *call, int input, const nb_view *view) {
    if (call->primitive == NB_ATTENTION)
        return input >= 3 || view->strides[3] == NB_ONE;
    if (call->primitive == NB_MATMUL && call->input_count > 2 && input == 0) /* of narrow weights */
        return nb_view_is_matrix(pool, view, 2, 1);
    if (call->primitive == NB_MATMUL)
        return nb_view_is_matrix(pool, view, 2, 1) || nb_view_is_matrix(pool, view, 1, 2);
    return nb_view_is_whole(pool, view, NB_LAYOUT_CHANNELS_LAST) ||
           (input == 1 && nb_view_is_whole(pool, view, NB_LAYOUT_LINEAR));
}

static bool reads_wide_image(const nb_expr_pool *pool, const nb_node *conv) {
    (void)pool, (void)conv;
    return false;
}

static int64_t channel_multiple(const nb_expr_pool *pool, const nb_node *conv, nb_type type) {
    (void)pool, (void)conv, (void)type;
    return 1;
}

/* A thread takes a row, or a tile of columns. A part of those stays in the cache, and its sums stay
 * accurate, though they run in order. The number of threads has no say, so that results do
 * not depend on it. */
static int64_t part_length(const nb_device *device, int64_t results, int64_t length,
                           bool runs_along_memory) {
    enum { FEW_ROWS = 8, FEW_COLUMNS = 8192, COLUMNS = 256, PART = 1 << 15 };
    (void)device;
    int64_t width = runs_along_memory ? 1 : nb_smaller(results, COLUMNS), part = PART;
    if (results < 1 || results >= (runs_along_memory ? FEW_ROWS : FEW_COLUMNS))
        return 0;
    while (part * width > PART)
        part /= 2;
    return length >= 4 * part ? part : 0;
}

static nb_layout routine_layout(const nb_node *routine, int input) {
    return routine->primitive == NB_ROI_ALIGN && input == 0 ? NB_LAYOUT_CHANNELS_LAST
                                                            : NB_LAYOUT_LINEAR;
}

const nb_abilities nb_cpu_abilities = {.fuses_attention = nb_cpu_fuses_attention,
                                       .least_tile_channels = 256,
                                       .quantized_use = quantized_use,
                                       .reads = reads,
                                       .reads_wide_image = reads_wide_image,
                                       .channel_multiple = channel_multiple,
                                       .part_length = part_length,
                                       .routine_layout = routine_layout};
