/* Finding a step's tactics in an engine's cache or a timing cache. */
#include "tuning/tactics.h"
#include <inttypes.h>

nb_label nb_plan_key(const nb_plan *plan, const nb_step *step) {
    static const char *const kinds[] = {[NB_STEP_MATMUL] = "matmul",
                                        [NB_STEP_CONV] = "conv",
                                        [NB_STEP_ATTENTION] = "attention",
                                        [NB_STEP_CHAIN] = "fused"};
    nb_label key = {""};
    nb_label_append(&key, "tactics %s %016" PRIx64, kinds[step->kind],
                    nb_hash_mix(nb_step_key(step, &plan->opt), plan->is_static));
    return key;
}

nb_status nb_read_specs(const nb_blob *lines, nb_specs *specs) {
    for (size_t at = 0; at < lines->size;) {
        const char *line = (const char *)lines->data + at,
                   *end = memchr(line, '\n', lines->size - at);
        size_t length = end ? (size_t)(end - line) : lines->size - at;
        NB_TRY(
            nb_specs_add(specs, "%.*s", (int)nb_smaller((int64_t)length, sizeof(nb_label)), line));
        at += length + 1;
    }
    return NB_OK;
}

nb_status nb_recall_specs(const nb_cache *known, const nb_plan *plan, const nb_step *step,
                          nb_specs *specs) {
    const nb_blob *lines = nb_cache_find(known, nb_plan_key(plan, step).text);
    if (lines)
        return nb_read_specs(lines, specs);
    return known ? nb_recall_first_format(known, plan, step, specs) : NB_OK;
}

nb_status nb_save_spec(nb_cache *cache, const char *key, const char *spec) {
    nb_label line = {""};
    nb_label_append(&line, "%s\n", spec);
    return nb_cache_put_copy(cache, key, line.text, strlen(line.text));
}

static nb_status save_choice(const nb_plan *plan, const nb_choice *choice, nb_cache *cache) {
    const nb_step *step = &plan->steps.items[choice->step];
    nb_text lines = {0};
    nb_status status = NB_OK;
    for (int k = 0; status == NB_OK && k < choice->count; k++) {
        const nb_tactic *tactic = choice->tactics[k];
        nb_text_append(&lines, "%s\n", tactic->spec.text);
        status = tactic->methods->save ? tactic->methods->save(tactic, cache) : NB_OK;
    }
    if (status == NB_OK && nb_step_has_choices(step))
        status = lines.failed ? NB_ERROR_OUT_OF_MEMORY
                              : nb_cache_put_copy(cache, nb_plan_key(plan, step).text, lines.chars,
                                                  lines.length);
    nb_text_release(&lines);
    return status;
}

nb_status nb_plan_save_tactics(const nb_plan *plan, nb_cache *cache) {
    for (size_t i = 0; i < plan->separate.count; i++)
        NB_TRY(nb_save_spec(cache, plan->separate.items[i].text, NB_SEPARATE));
    for (size_t i = 0; i < plan->choices.count; i++)
        NB_TRY(save_choice(plan, &plan->choices.items[i], cache));
    return NB_OK;
}
