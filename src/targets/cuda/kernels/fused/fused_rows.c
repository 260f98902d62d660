/* A region for fused_rows.cuh: float32 arithmetic on whole rows, with reductions along them
 * or without. Norms are such regions, and so is the gate of a squeeze-and-excitation. */
#include "targets/cuda/kernels/fused/fused_gemm.h"
#include <inttypes.h>

enum { MOST_INSTRUCTIONS = 40, WARP = 32 };

static bool is_along_row(const nb_region *region, int instruction) {
    return region->instructions.items[instruction].axes >> (region->axis_count - 1) & 1;
}

static bool differs_by_row(const nb_region *region, const nb_instruction *at) {
    return at->axes & ((1U << (region->axis_count - 1)) - 1);
}

static bool loads_chunks(const nb_region *region, const nb_instruction *load, int chunk) {
    nb_strides strides;
    return load->guard == NB_ONE && nb_index_strides(region, load->index, &strides) &&
           strides.along[0] == NB_ONE && nb_expr_is_multiple(region->pool, strides.offset, chunk) &&
           nb_expr_is_multiple(region->pool, strides.along[1], chunk) &&
           nb_expr_is_multiple(region->pool, strides.along[2], chunk);
}

bool nb_rows_apply(const nb_fused_gemm *gemm) {
    const nb_region *region = &gemm->producer->region;
    nb_expr_pool *pool = region->pool;
    nb_expr k = nb_extent_from_last(region, 0), group_rows = nb_extent_from_last(region, 1);
    nb_expr dense[] = {NB_ONE, k, nb_expr_mul(pool, group_rows, k)};
    bool ok = nb_fixed_extent(gemm->producer, k) == gemm->product.k &&
              region->outer_count + 1 >= region->axis_count &&
              region->instructions.count <= MOST_INSTRUCTIONS &&
              nb_index_is(region, region->store.index, dense) &&
              nb_expr_same(pool, nb_expr_mul(pool, group_rows, nb_extent_from_last(region, 2)),
                           gemm->product.m);
    for (size_t i = 0; ok && i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        ok = nb_compute_type(at->type) == NB_FLOAT32 && at->kind != NB_POSITION &&
             (at->kind != NB_LOAD || loads_chunks(region, at, 16 / gemm->product.size)) &&
             (at->kind != NB_ACCUMULATE || region->outer_count < region->axis_count);
    }
    return ok;
}

nb_item_cost nb_rows_cost(const nb_fused_gemm *gemm, int threads, int passes) {
    const nb_region *region = &gemm->producer->region;
    int64_t chunk = 16 / gemm->product.size, chunks = gemm->product.k / chunk;
    bool reduces = region->outer_count < region->axis_count;
    /* A team that reduces exchanges its values by shuffles. */
    nb_item_cost cost = {.team = reduces ? 1 : nb_smaller(chunks, threads), .instructions = 20};
    while (reduces && cost.team < nb_smaller(chunks, WARP))
        cost.team *= 2;
    int64_t values = nb_divide_up(chunks, cost.team) * chunk;
    cost.registers = values;
    for (int i = 0; i < (int)region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        int64_t size = at->kind == NB_LOAD ? (int64_t)nb_type_size(at->type) : 0;
        cost.registers += (differs_by_row(region, at) ? passes : 1) * values * size / 4;
        cost.bytes += at->axes + 1 == 1U << region->axis_count ? gemm->product.k * size : 0;
        cost.instructions += at->kind == NB_ACCUMULATE ? values + 10
                             : is_along_row(region, i) ? values
                                                       : 4;
    }
    return cost;
}

static void write_operand(nb_kernel_source *source, const nb_step *step, int index) {
    const nb_instruction *load = &step->region.instructions.items[index];
    nb_strides strides;
    nb_index_strides(&step->region, load->index, &strides);
    nb_label offset = nb_source_size(source, strides.offset);
    nb_label row = nb_source_size(source, strides.along[1]);
    nb_label group = nb_source_size(source, strides.along[2]);
    nb_text_append(&source->text, " \\\nWITH(%d, %s, %d, %s, %s, %s, %s, %d)", index,
                   nb_source_type(load->type), load->slot, offset.text, row.text, group.text,
                   differs_by_row(&step->region, load) ? "PASSES" : "1",
                   step->slots[load->slot].constant);
}

static nb_label value_of(const nb_region *region, int instruction) {
    nb_label label = {""};
    nb_label_append(&label, "v%d%s", instruction, is_along_row(region, instruction) ? "[i]" : "");
    return label;
}

static nb_label literal(nb_scalar value) {
    nb_label label = {""};
    nb_label_append(&label, "__uint_as_float(0x%" PRIx32 "u)", nb_float_bits((float)value.real));
    return label;
}

static nb_label formula_of(const nb_region *region, const nb_instruction *at) {
    nb_label formula = {""};
    const int *operands = at->operands;
    /* Every block normalizes its rows anew, so a division for each element would be most of its
     * work. A square root is never so small that its reciprocal overflows. */
    if (at->code == NB_DIV && !is_along_row(region, operands[1]) &&
        region->instructions.items[operands[1]].code == NB_SQRT) {
        nb_label_append(&formula, "%s * fast_reciprocal(v%d)", value_of(region, operands[0]).text,
                        operands[1]);
        return formula;
    }
    nb_label_append(&formula, "op_%s(", nb_opcode_name(at->code));
    if (at->code == NB_CAST)
        nb_label_append(&formula, "Type<%s>(), ", nb_source_type(at->type));
    for (int k = 0, arity = nb_instruction_arity(at); k < arity; k++)
        nb_label_append(&formula, "%s%s", value_of(region, operands[k]).text,
                        k + 1 < arity ? ", " : ")");
    return formula;
}

static void write_instruction(nb_text *text, const nb_region *region, int index) {
    const nb_instruction *at = &region->instructions.items[index];
    if (at->kind == NB_LOAD)
        nb_text_append(text, " \\\nLOAD(%d)", index);
    else if (at->kind == NB_ACCUMULATE)
        nb_text_append(text, " \\\nREDUCE(%d, op_%s, %s, %s)", index, nb_opcode_name(at->code),
                       literal(nb_opcode_identity(at->code, at->type)).text,
                       value_of(region, at->operands[0]).text);
    else
        nb_text_append(
            text, " \\\n%s(%d, (%s))", is_along_row(region, index) ? "EACH" : "ONCE", index,
            (at->kind == NB_LITERAL ? literal(at->literal) : formula_of(region, at)).text);
}

void nb_rows_define(nb_kernel_source *source, const nb_fused_gemm *gemm) {
    const nb_region *region = &gemm->producer->region;
    int count = (int)region->instructions.count;
    nb_source_define_size(source, "SHAPE_M", gemm->product.m);
    nb_source_define_size(source, "GROUP_ROWS", nb_extent_from_last(region, 1));
    nb_source_constant(source, "HAS_GROUPS", region->axis_count > 2);
    nb_source_constant(source, "CHUNK", 16 / gemm->product.size);
    nb_text_append(nb_source_macro(source, "RESULT"), " %s\n",
                   value_of(region, region->store.value).text);
    nb_text_append(nb_source_macro(source, "OPERANDS"), "(WITH)");
    for (int i = 0; i < count; i++)
        if (region->instructions.items[i].kind == NB_LOAD)
            write_operand(source, gemm->producer, i);
    nb_text_append(&source->text, "\n");
    nb_source_macro(source, "INSTRUCTIONS");
    for (int i = 0; i < count; i++)
        write_instruction(&source->text, region, i);
    nb_text_append(&source->text, "\n%s", nb_source_fused_rows);
}
