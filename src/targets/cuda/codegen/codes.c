#include "targets/cuda/codegen/codes.h"

extern const char nb_source_codes[];

void nb_source_define_codes(nb_kernel_source *source, const nb_step *step) {
    enum { WHOLE_CHANNEL = 1 << 30 };
    const nb_weight_codes *codes = &step->codes;
    nb_source_define(source, "HAS_CODES", nb_step_has_codes(step));
    if (!nb_step_has_codes(step))
        return;
    nb_type zero_type = codes->zero_points.type;
    int64_t blocks = nb_step_code_blocks(step);
    nb_source_constant(source, "CODE_BITS", codes->bits);
    nb_source_constant(source, "CODE_CHANNELS", nb_fixed_extent(step, step->w.shape.d[2]));
    nb_source_constant(source, "CODE_BLOCK", blocks > 1 ? codes->block : WHOLE_CHANNEL);
    nb_source_constant(source, "CODE_BLOCKS", blocks);
    nb_source_constant(source, "ZERO_CODE", codes->zero_point);
    nb_source_constant(source, "HAS_ZERO_POINTS", zero_type != NB_TYPE_NONE);
    nb_source_constant(source, "HAS_TABLE", codes->table.type != NB_TYPE_NONE);
    nb_text_append(nb_source_macro(source, "SCALE_TYPE"), " %s\n",
                   nb_source_type(codes->scales.type));
    nb_text_append(nb_source_macro(source, "ZERO_TYPE"), " %s\n",
                   nb_source_type(zero_type ? zero_type : NB_UINT8));
    nb_text_append(&source->text, "%s", nb_source_codes);
}
