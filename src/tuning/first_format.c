/* Finding tactics that format version 1 saved. Its keys are "tactics <hash> <the step's label>". */
#include "tuning/first_format.h"
#include "ir/step/chain.h"
#include "ir/step/epilogue.h"
#include "tuning/tactics.h"
#include <inttypes.h>

/* ---- Hashes ---- */

static uint64_t mix_expr(uint64_t hash, const nb_expr_pool *pool, nb_expr e) {
    return nb_hash_mix(hash, nb_expr_at(pool, e)->hash);
}

static uint64_t region_hash(const nb_region *region) {
    const nb_expr_pool *pool = region->pool;
    const nb_store *store = region->stores;
    uint64_t head[] = {(uint64_t)region->outer_count, (uint64_t)store->value, (uint64_t)store->slot,
                       store->type, nb_expr_at(pool, store->index)->hash};
    uint64_t hash = nb_hash_bytes(head, sizeof head);
    for (int axis = 0; axis < region->axis_count; axis++)
        hash = mix_expr(hash, pool, region->extents[axis]);
    for (size_t i = 0; i < region->instructions.count; i++) {
        const nb_instruction *at = &region->instructions.items[i];
        int fields[] = {(int)at->kind,   (int)at->type,   (int)at->code, at->operands[0],
                        at->operands[1], at->operands[2], at->slot};
        hash = nb_hash_mix(hash, nb_hash_bytes(fields, sizeof fields));
        hash = mix_expr(mix_expr(hash, pool, at->index), pool, at->guard);
        hash = nb_hash_mix(hash, (uint64_t)at->literal.integer);
    }
    return hash;
}

static uint64_t attention_hash(const nb_first_step *step) {
    const nb_expr_pool *pool = step->today->pool;
    const nb_attributes *attributes = &step->today->attributes;
    double settings[] = {attributes->scale, attributes->fill.real, (double)attributes->causal,
                         (double)attributes->zeroed_rows};
    uint64_t hash = mix_expr(nb_hash_bytes(settings, sizeof settings), pool, attributes->value);
    const nb_view *views[] = {&step->x, &step->w, &step->v, &step->mask};
    for (size_t i = 0; i < NB_COUNT(views); i++) {
        hash = mix_expr(nb_hash_mix(hash, (uint64_t)views[i]->slot), pool, views[i]->offset);
        for (int axis = 0; axis < views[i]->shape.rank; axis++)
            hash = mix_expr(hash, pool, views[i]->strides[axis]);
    }
    return hash;
}

/* `parts` are those of a chain. */
static uint64_t problem_hash(const nb_first_step *step, const nb_first_step *parts, int count) {
    const nb_step *today = step->today;
    uint64_t hash = today->kind == NB_STEP_ATTENTION ? attention_hash(step)
                    : today->kind == NB_STEP_CHAIN   ? 0
                                                     : region_hash(&step->region);
    for (int i = 0; i < count; i++)
        hash = nb_hash_mix(hash, problem_hash(&parts[i], NULL, 0));
    hash = nb_hash_mix(hash, today->kind * 2U + today->allows_tf32);
    for (int i = 0; i < step->slots.count; i++)
        hash = nb_hash_mix(hash, step->slots.items[i].type * 2U + step->slots.items[i].constant);
    const nb_view *views[] = {&step->result, &step->x, &step->w};
    for (size_t i = 0; i < NB_COUNT(views); i++)
        for (int axis = 0; axis < views[i]->shape.rank; axis++)
            hash = mix_expr(hash, today->pool, views[i]->shape.d[axis]);
    return hash;
}

static uint64_t hash_at(const nb_first_step *step, const nb_first_step *parts, int count,
                        const nb_sizes *opt) {
    uint64_t hash = problem_hash(step, parts, count);
    for (int i = 0; i < count; i++)
        hash = nb_hash_mix(hash, hash_at(&parts[i], NULL, 0, opt));
    for (int axis = 0; axis < step->region.axis_count; axis++)
        hash = nb_hash_mix(hash, (uint64_t)nb_evaluate(opt, step->region.extents[axis]));
    for (int axis = 0; axis < step->result.shape.rank; axis++) {
        hash = nb_hash_mix(hash, (uint64_t)nb_evaluate(opt, step->result.shape.d[axis]));
        hash = nb_hash_mix(hash, (uint64_t)nb_evaluate(opt, step->x.shape.d[axis]));
    }
    for (int i = 0; i < step->slots.count; i++) {
        nb_expr elements = step->slots.items[i].elements;
        hash = nb_hash_mix(hash, (uint64_t)nb_evaluate(opt, elements));
        hash = nb_hash_mix(hash, (uint64_t)nb_expr_high(step->today->pool, elements));
    }
    return hash;
}

/* ---- Chains ---- */

/* Its parts shared its slots. A result that only they read had none, and was named by their count.
 */
static void join_parts(nb_first_step *chain, nb_first_step *parts) {
    int count = chain->today->part_count;
    nb_first_slots results = {0};
    nb_first_slot_add(&chain->slots, parts[count - 1].slots.items[0]);
    for (const nb_first_step *part = parts; part < parts + count; part++) {
        for (int i = 1; i < part->slots.count; i++)
            if (nb_first_slot_find(&results, part->slots.items[i].identity) == results.count)
                nb_first_slot_add(&chain->slots, part->slots.items[i]);
        nb_first_slot_add(&results, part->slots.items[0]);
        if (nb_part_is_kept(part->today))
            nb_first_slot_add(&chain->slots, part->slots.items[0]);
    }
    for (nb_first_step *part = parts; part < parts + count; part++) {
        int numbers[NB_MAX_SLOTS];
        for (int i = 0; i < part->slots.count; i++)
            numbers[i] = nb_first_slot_find(&chain->slots, part->slots.items[i].identity);
        nb_region_renumber(&part->region, numbers);
        part->slots = chain->slots;
    }
}

static nb_status first_hash(const nb_plan *plan, const nb_step *today, uint64_t *hash) {
    nb_first_step *step = NB_NEW(nb_first_step, 1 + (size_t)today->part_count);
    if (!step)
        return NB_ERROR_OUT_OF_MEMORY;
    nb_first_step *parts = step + 1;
    step->today = today;
    nb_status status = today->part_count ? NB_OK : nb_first_step_create(plan, today, step);
    for (int i = 0; status == NB_OK && i < today->part_count; i++)
        status = nb_first_step_create(plan, &today->parts[i], &parts[i]);
    if (status == NB_OK && today->part_count)
        join_parts(step, parts);
    if (status == NB_OK)
        *hash = nb_hash_mix(hash_at(step, parts, today->part_count, &plan->opt), plan->is_static);
    for (int i = 0; i <= today->part_count; i++)
        nb_region_release(&step[i].region);
    nb_free(step);
    return status;
}

/* ---- Finding ---- */

/* No key of a later version has a hash for its second word. */
static bool is_of_first_format(const char *key) {
    static const char word[] = "tactics ";
    return strncmp(key, word, strlen(word)) == 0 &&
           strspn(key + strlen(word), "0123456789abcdef") == 2 * sizeof(uint64_t);
}

static bool has_pitch(const nb_step *conv) {
    nb_view result;
    nb_links links = nb_epilogue_links(conv);
    bool has = !nb_view_is_whole(conv->pool, &conv->x, NB_LAYOUT_CHANNELS_LAST) ||
               (links.are_whole && nb_epilogue_store_view(conv, 0, &result) &&
                !nb_view_is_whole(conv->pool, &result, NB_LAYOUT_CHANNELS_LAST) &&
                !nb_view_is_whole(conv->pool, &result, NB_LAYOUT_LINEAR));
    for (const nb_link *link = links.items; link < links.items + links.count; link++)
        has |= nb_link_is_residual(conv, link) &&
               !nb_view_is_whole(conv->pool, &link->view, NB_LAYOUT_CHANNELS_LAST);
    return has;
}

/* The tuner checked cuDNN's engine on dense tensors only. With a pitch it is unchecked, and so
 * gives way, as in an untuned engine, to a kernel of netbuild's own that was saved behind it. */
static void pass_over_cudnn(const nb_step *step, nb_specs *specs) {
    if (step->kind != NB_STEP_CONV || specs->count == 0)
        return;
    const nb_label *last = &specs->items[specs->count - 1];
    if (nb_spec_is(last->text, NB_GENERATED) || nb_spec_calls_vendor(last->text) ||
        !has_pitch(step))
        return;
    size_t kept = 0;
    for (size_t i = 0; i < specs->count; i++)
        if (!nb_spec_is(specs->items[i].text, "cudnn"))
            specs->items[kept++] = specs->items[i];
    specs->count = kept;
}

nb_status nb_recall_first_format(const nb_cache *known, const nb_plan *plan, const nb_step *step,
                                 nb_specs *specs) {
    nb_label start = {""};
    if (!nb_chain_is_straight(step) || nb_step_reads_codes(step) || nb_chain_is_conditional(step))
        return NB_OK;
    for (size_t i = 0; i < known->entries.count; i++) {
        const char *key = known->entries.items[i]->key;
        if (!is_of_first_format(key))
            continue;
        if (!start.text[0]) {
            uint64_t hash = 0;
            NB_TRY(first_hash(plan, step, &hash));
            nb_label_append(&start, "tactics %016" PRIx64 " ", hash);
        }
        if (strncmp(key, start.text, strlen(start.text)) == 0) {
            NB_TRY(nb_read_specs(known->entries.items[i]->value, specs));
            pass_over_cudnn(step, specs);
            break;
        }
    }
    return NB_OK;
}
