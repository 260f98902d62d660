/* A share's loops, for the LANES and TARGET that the including file defines; see words.h. */
#ifndef NB_TARGETS_CPU_QUANTIZED_SHARE_LOOPS_H
#define NB_TARGETS_CPU_QUANTIZED_SHARE_LOOPS_H

#include "targets/cpu/quantized/integer_loops.h"
#include "targets/cpu/quantized/panel_loops.h"
#include "targets/cpu/quantized/row_loops.h"

static void multiply_codes(const nb_quantized_share *share) {
    if (!multiply_rows(share))
        multiply_panels(share);
}

#endif
