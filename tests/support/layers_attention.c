#include "support/layers.h"
#include <math.h>

/* Row `index` of the past and the new ones together. */
static const double *row_of(const tensor *past, const tensor *fresh, int64_t group, int64_t index) {
    int64_t old = past ? past->dims.d[2] : 0;
    const tensor *from = past && index < old ? past : fresh;
    int64_t row = group * from->dims.d[2] + (index < old ? index : index - old);
    return from->values + row * from->dims.d[3];
}

/* `at` is [batch, head, query, key]. -inf if that key is masked out. */
static double bias_of(const tensor *query, const attention_form *form, nb_dims at) {
    int64_t key = at.d[3], own = at.d[2] + (form->past_key ? form->past_key->dims.d[2] : 0);
    if (form->query_starts)
        own = (int64_t)form->query_starts->values[at.d[0]] + at.d[2];
    if (form->key_lengths) {
        int64_t length = (int64_t)form->key_lengths->values[at.d[0]];
        own = !form->query_starts ? length - query->dims.d[2] + at.d[2]
              : own < length      ? own
                                  : length - 1;
        if (key >= length)
            return -INFINITY;
    }
    if ((form->causal && key > own) || (form->left_window && own - key >= form->left_window) ||
        (form->right_window && key - own >= form->right_window))
        return -INFINITY;
    if (form->mask && form->mask->type == NB_BOOL)
        return element(form->mask, at) != 0 ? 0 : -INFINITY;
    return form->mask ? element(form->mask, at) : 0;
}

static double score_of(const tensor *query, const double *key, const attention_form *form,
                       nb_dims at) {
    int64_t depth = query->dims.d[3];
    double score = 0;
    for (int64_t k = 0; k < depth; k++)
        score += element(query, NB_DIMS(at.d[0], at.d[1], at.d[2], k)) * key[k];
    score *= form->scale != 0 ? form->scale : 1 / sqrt((double)depth);
    return form->cap != 0 ? form->cap * tanh(score / form->cap) : score;
}

static tensor *join_keys(nb_tensor *handle, const tensor *past, const tensor *key, int64_t total) {
    int64_t depth = key->dims.d[3];
    tensor *y = result_of(handle, key->type, NB_DIMS(key->dims.d[0], key->dims.d[1], total, depth));
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = row_of(past, key, i / depth / total, i / depth % total)[i % depth];
    return y;
}

tensor *attention(tensor *query, tensor *key, tensor *value, attention_form form) {
    nb_tensor *present = NULL;
    nb_attention_options options = {.mask = handle_of(form.mask),
                                    .causal = form.causal,
                                    .scale = form.scale,
                                    .cap = form.cap,
                                    .left_window = form.left_window,
                                    .right_window = form.right_window,
                                    .key_lengths = handle_of(form.key_lengths),
                                    .query_starts = handle_of(form.query_starts),
                                    .sinks = handle_of(form.sinks),
                                    .past_key = handle_of(form.past_key),
                                    .past_value = handle_of(form.past_value),
                                    .present_key = form.present_key ? &present : NULL};
    nb_dims dims = query->dims;
    int64_t width = dims.d[3] = value->dims.d[3];
    int64_t total = key->dims.d[2] + (form.past_key ? form.past_key->dims.d[2] : 0);
    tensor *y = result_of(
        nb_network_add_attention(network(), query->handle, key->handle, value->handle, &options),
        query->type, dims);
    if (form.present_key)
        *form.present_key = join_keys(present, form.past_key, key, total);
    double *scores = test_memory((size_t)total * sizeof *scores);
    for (int64_t first = 0; first < y->count; first += width) {
        nb_dims at = position_of(dims, first);
        int64_t group = at.d[0] * key->dims.d[1] + at.d[1] / (dims.d[1] / key->dims.d[1]);
        double most = -INFINITY, sum = 0;
        int64_t real = form.key_lengths ? (int64_t)form.key_lengths->values[at.d[0]] : total;
        bool has_key = false;
        for (int64_t k = 0; k < real; k++) {
            at.d[3] = k;
            double bias = bias_of(query, &form, at);
            has_key |= bias != -INFINITY;
            scores[k] = score_of(query, row_of(form.past_key, key, group, k), &form, at) + bias;
            most = fmax(most, scores[k]);
        }
        for (int64_t k = 0; k < real; k++)
            sum += exp(scores[k] - most);
        if (form.sinks)
            sum += exp(form.sinks->values[at.d[1]] - most);
        for (int64_t k = 0; has_key && k < real; k++)
            for (int64_t i = 0; i < width; i++)
                y->values[first + i] +=
                    exp(scores[k] - most) / sum * row_of(form.past_value, value, group, k)[i];
    }
    return y;
}

tensor *rotary_embedding(tensor *x, tensor *cosines, tensor *sines, tensor *positions,
                         bool interleaved) {
    nb_rotary_options options = {.positions = handle_of(positions), .interleaved = interleaved};
    tensor *y = result_of(nb_network_add_rotary_embedding(network(), x->handle, cosines->handle,
                                                          sines->handle, &options),
                          x->type, x->dims);
    memcpy(y->values, x->values, (size_t)x->count * sizeof *x->values);
    int64_t pairs = cosines->dims.d[cosines->dims.rank - 1];
    for (int64_t first = 0; first < x->count; first += x->dims.d[3]) {
        nb_dims at = position_of(x->dims, first);
        int64_t row = positions ? (int64_t)element(positions, NB_DIMS(at.d[0], at.d[2])) : at.d[2];
        for (int64_t pair = 0; pair < pairs; pair++) {
            int64_t a = first + (interleaved ? 2 * pair : pair), b = a + (interleaved ? 1 : pairs);
            double cosine = element(cosines, NB_DIMS(at.d[0], row, pair));
            double sine = element(sines, NB_DIMS(at.d[0], row, pair));
            y->values[a] = x->values[a] * cosine - x->values[b] * sine;
            y->values[b] = x->values[a] * sine + x->values[b] * cosine;
        }
    }
    return y;
}
