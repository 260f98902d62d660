#include "cli/commands/differences.h"
#include "cli/job/job.h"
#include <math.h>
#include <search.h>
#include <string.h>

/* The size of a mask's values would excuse any error beside them. */
static const double mask_size = 1e30;

typedef struct cli_kept {
    nb_array values;
    struct cli_kept *next;
} cli_kept;

void cli_add_difference(const nb_array *tested, const nb_array *reference, cli_difference *sums) {
    if (tested->shape.rank != reference->shape.rank ||
        memcmp(tested->shape.d, reference->shape.d, (size_t)tested->shape.rank * sizeof(int64_t)) !=
            0) {
        sums->shapes_differ = true;
        return;
    }
    for (int64_t i = 0, count = nb_dims_volume(tested->shape); i < count; i++) {
        double got = nb_array_get(tested, i), wanted = nb_array_get(reference, i);
        if ((got < -mask_size && wanted < -mask_size) || (isnan(got) && isnan(wanted)))
            continue;
        if (!isfinite(got) || !isfinite(wanted)) {
            sums->not_finite += got != wanted;
            continue;
        }
        sums->squared_error += (got - wanted) * (got - wanted);
        sums->squared_reference += wanted * wanted;
        sums->largest_error = fmax(sums->largest_error, fabs(got - wanted));
    }
}

double cli_relative_error(const cli_difference *sums) {
    if (sums->shapes_differ || sums->not_finite)
        return INFINITY;
    return sums->squared_error > 0 ? sqrt(sums->squared_error / sums->squared_reference) : 0;
}

/* ---- Pairing ---- */

/* A tensor with no name is known by how it was made. NULL if nothing tells it from others. Integers
 * are kept apart from floats, since a quantized tensor holds codes. */
static const char *key_of(const nb_observation *tensor) {
    const char *kind = cli_is_float(tensor->values.type) ? "float" : "integer";
    if (tensor->name)
        return cli_format("%s named %s", kind, tensor->name);
    if (!tensor->layer_count)
        return NULL;
    /* The rest of a library call's label gives its operands' types and shapes. */
    size_t length = strchr(tensor->operation, '[') ? strcspn(tensor->operation, " ")
                                                   : strlen(tensor->operation);
    return cli_format("%s %.*s %d %s from %s", kind, (int)length, tensor->operation, tensor->result,
                      cli_dims_text(tensor->values.shape, NULL),
                      tensor->layers[tensor->layer_count - 1]);
}

static int by_key(const void *a, const void *b) {
    return strcmp(((const cli_pair *)a)->key, ((const cli_pair *)b)->key);
}

static cli_pair *find_pair(const cli_pairing *pairing, const char *key) {
    cli_pair *const *found = key ? tfind(&(cli_pair){.key = key}, &pairing->tree, by_key) : NULL;
    return found ? *found : NULL;
}

bool cli_keep_reference(void *pairing, const nb_observation *tensor) {
    cli_pairing *all = pairing;
    const char *key = key_of(tensor);
    cli_pair *pair = find_pair(all, key);
    if (!key || (pair && pair->reference_step != tensor->step)) /* a copy of it, as a rule */
        return true;
    cli_kept *kept = CLI_NEW(cli_kept, 1);
    if (pair) {
        pair->last = pair->last->next = kept;
    } else {
        pair = CLI_NEW(cli_pair, 1);
        *pair = (cli_pair){key, tensor->step, kept, kept, kept, .step = -1};
    }
    if (!tsearch(pair, &all->tree, by_key) ||
        nb_array_convert(&tensor->values, tensor->values.type, NB_LAYOUT_LINEAR, &kept->values) !=
            NB_OK)
        all->failure = "there is no memory to keep the reference's tensors; give smaller inputs";
    return !all->failure;
}

static void begin_pair(cli_pairing *all, cli_pair *pair, const nb_observation *tensor) {
    pair->step = tensor->step;
    pair->name = tensor->name ? cli_format("%s", tensor->name) : NULL;
    pair->operation = cli_format("%s", tensor->operation);
    pair->layer_count = tensor->layer_count;
    pair->layers = CLI_NEW(const char *, (size_t)tensor->layer_count);
    for (int32_t i = 0; i < tensor->layer_count; i++)
        pair->layers[i] = cli_format("%s", tensor->layers[i]);
    pair->type = tensor->values.type;
    pair->shape = tensor->values.shape;
    all->last = *(all->last ? &all->last->next : &all->first) = pair;
}

bool cli_meet_reference(void *pairing, const nb_observation *tensor) {
    cli_pairing *all = pairing;
    all->has_float16 |= tensor->values.type == NB_FLOAT16;
    all->has_bfloat16 |= tensor->values.type == NB_BFLOAT16;
    cli_pair *pair = find_pair(all, key_of(tensor));
    if (pair && pair->step < 0)
        begin_pair(all, pair, tensor);
    if (!pair || pair->step != tensor->step || !pair->unmet)
        return true;
    cli_add_difference(&tensor->values, &pair->unmet->values, &pair->difference);
    pair->unmet = pair->unmet->next;
    pair->runs++;
    return true;
}

static void release_pair(void *pair) {
    for (cli_kept *kept = ((cli_pair *)pair)->first; kept; kept = kept->next)
        nb_array_release(&kept->values);
}

void cli_release_pairing(cli_pairing *pairing) {
    tdestroy(pairing->tree, release_pair);
    *pairing = (cli_pairing){0};
}
