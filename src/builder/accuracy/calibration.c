/* Calibration runs the float graph on the samples twice, with other outputs than its own. The first
 * pass gives each tensor's histogram, and so its scale. The second gives the error that each site
 * makes once it is quantized alone, and the mean of that goes into its bias. */
#include "builder/accuracy/histogram.h"
#include "compiler/passes.h"
#include <math.h>

/* The outputs of one run take about this many bytes at most; further ones get another run. */
#define MOST_PROBED_BYTES 0x1p30

/* Each site has two probes: its input or its error, and its residual. */
enum { PROBES_A_SITE = 2 };

/* The sums of a site's errors. */
typedef struct {
    double *sums; /* for each channel */
    double squares, rows;
} moments;

typedef struct {
    nb_samples *samples;
    nb_scales *scales;
    size_t first, end;        /* the sites of the run in hand */
    size_t *port_of_probe;    /* 1 + the output that shows it, or 0 */
    nb_histogram *histograms; /* in the first pass, for each output of the run */
    size_t port_count;
    moments *errors; /* in the second, for each site */
} calibrator;

nb_status nb_scales_init(nb_scales *scales, const nb_graph *graph, nb_type type,
                         const nb_calibration_options *options) {
    *scales = (nb_scales){.type = type, .options = *options, .graph = graph};
    if (options->method == NB_CALIBRATION_DEFAULT)
        scales->options.method = type == NB_INT8 ? NB_CALIBRATION_MSE : NB_CALIBRATION_MIN_MAX;
    if (options->percentile == 0)
        scales->options.percentile = 99.99;
    NB_TRY(nb_find_quantization_candidates(graph, &scales->candidates));
    scales->of_candidate = NB_NEW(nb_candidate_scales, scales->candidates.count);
    return scales->of_candidate ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

void nb_scales_release(nb_scales *scales) {
    nb_free(scales->candidates.items);
    nb_free(scales->of_candidate);
    nb_bump_release(&scales->bump);
}

/* ---- Probes ---- */

/* Channels are innermost in the output, as they are in a convolution's own memory. */
static void add_probe(calibrator *c, nb_graph *graph, size_t probe, nb_value value, bool is_image) {
    value = nb_cast(graph, value, NB_FLOAT32);
    size_t port = 0;
    while (port < graph->outputs.count && graph->outputs.items[port].value != value)
        port++;
    c->port_of_probe[probe] = port + 1;
    if (!value || port < graph->outputs.count)
        return;
    nb_label name = {""};
    nb_label_append(&name, "calibration probe %zu", probe);
    nb_port added = {.name = nb_graph_keep_string(graph, name.text),
                     .value = value,
                     .type = NB_FLOAT32,
                     .layout = is_image ? NB_LAYOUT_CHANNELS_LAST : NB_LAYOUT_LINEAR,
                     .shape = value->shape};
    nb_graph_allocated(graph, nb_graph_add_port(graph, added));
}

static nb_value error_of(nb_graph *graph, nb_value call, nb_scale scale, nb_type type) {
    nb_value inputs[] = {nb_rounded_tensor(graph, call->inputs[0], scale, type),
                         nb_rounded_weights(graph, call, type)};
    return nb_sub(graph, call, nb_with_inputs(graph, call, inputs));
}

static nb_status add_probes(calibrator *c, nb_graph *graph) {
    nb_quantization_candidates candidates = {0};
    nb_sticky_keep(&graph->error, nb_find_quantization_candidates(graph, &candidates));
    graph->outputs.count = 0;
    for (size_t i = c->first; i < c->end && i < candidates.count; i++) {
        const nb_quantization_candidate *candidate = &candidates.items[i];
        nb_scale scale = c->scales->of_candidate[i].input;
        bool is_image = candidate->call->primitive == NB_CONV;
        size_t probe = PROBES_A_SITE * i;
        c->port_of_probe[probe] = c->port_of_probe[probe + 1] = 0;
        if (!c->errors)
            add_probe(c, graph, probe, candidate->call->inputs[0], is_image);
        if (!c->errors && candidate->residual)
            add_probe(c, graph, probe + 1, candidate->residual, is_image);
        if (c->errors && scale.scale > 0)
            add_probe(c, graph, probe, error_of(graph, candidate->call, scale, c->scales->type),
                      is_image);
    }
    nb_free(candidates.items);
    c->port_count = graph->outputs.count;
    NB_TRY(nb_graph_sweep(graph));
    return nb_fold_constants(graph);
}

static nb_status run_probes(calibrator *c, const nb_sample_run *run) {
    nb_graph *graph;
    NB_TRY(nb_samples_exact_graph(c->samples, &graph));
    nb_status status = add_probes(c, graph);
    if (status == NB_OK && c->port_count > 0)
        return nb_samples_run(c->samples, graph, run);
    nb_graph_destroy(graph);
    return status;
}

/* ---- Ranges ---- */

static nb_status count_values(void *state, size_t sample, nb_array *outputs) {
    const calibrator *c = state;
    (void)sample;
    for (size_t i = 0; i < c->port_count; i++)
        nb_histogram_add(&c->histograms[i], outputs[i].data,
                         (size_t)nb_dims_volume(outputs[i].shape));
    return NB_OK;
}

static nb_scale scale_of_probe(const calibrator *c, size_t probe) {
    size_t port = c->port_of_probe[probe];
    return port ? nb_histogram_scale(&c->histograms[port - 1], c->scales->type, &c->scales->options)
                : (nb_scale){0};
}

static nb_status find_ranges(calibrator *c) {
    c->histograms = NB_NEW(nb_histogram, PROBES_A_SITE * (c->end - c->first));
    nb_status status = c->histograms
                           ? run_probes(c, &(nb_sample_run){"calibrating", false, count_values, c})
                           : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = c->first; status == NB_OK && i < c->end; i++) {
        nb_candidate_scales *own = &c->scales->of_candidate[i];
        own->input = scale_of_probe(c, PROBES_A_SITE * i);
        own->residual = scale_of_probe(c, PROBES_A_SITE * i + 1);
        if (own->input.scale <= 0)
            nb_log(NB_LOG_WARNING,
                   "layer \"%s\" is not quantized: on the samples, its input is all zeros or is "
                   "not finite",
                   nb_first_layer_name(c->scales->graph, c->scales->candidates.items[i].call));
    }
    nb_free(c->histograms);
    return status;
}

/* ---- Biases ---- */

static size_t channels_at(const calibrator *c, size_t candidate) {
    return nb_channel_count(c->scales->graph, c->scales->candidates.items[candidate].call);
}

static double sum_of_squares(const float *row, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)row[i] * row[i];
    return sum;
}

/* A transformer has a few tokens with huge values, whose errors would become every token's bias. So
 * a row counts only if its error is at most four times the geometric mean. */
static void add_rows(moments *m, const nb_array *errors, size_t channels) {
    const float *first = errors->data, *end = first + nb_dims_volume(errors->shape);
    double logarithms = 0, count = 0;
    for (const float *row = first; row < end; row += channels) {
        double squares = sum_of_squares(row, channels);
        logarithms += squares > 0 ? log(squares) : 0;
        count += squares > 0;
    }
    double most = count > 0 ? 4 * 4 * exp(logarithms / count) : 0;
    for (const float *row = first; row < end; row += channels) {
        double squares = sum_of_squares(row, channels);
        if (!(squares <= most))
            continue;
        for (size_t k = 0; k < channels; k++)
            m->sums[k] += row[k];
        m->squares += squares;
        m->rows++;
    }
}

static nb_status add_errors(void *state, size_t sample, nb_array *outputs) {
    const calibrator *c = state;
    (void)sample;
    for (size_t i = c->first; i < c->end; i++)
        if (c->port_of_probe[PROBES_A_SITE * i])
            add_rows(&c->errors[i], &outputs[c->port_of_probe[PROBES_A_SITE * i] - 1],
                     channels_at(c, i));
    return NB_OK;
}

/* The means of few rows are mostly chance. This is the share of them that chance does not explain.
 */
static double trust_in(const moments *m, size_t channels) {
    double of_means = 0;
    for (size_t k = 0; m->rows > 1 && k < channels; k++)
        of_means += (m->sums[k] / m->rows) * (m->sums[k] / m->rows);
    return of_means > 0 ? 1 - (m->squares / m->rows - of_means) / (m->rows - 1) / of_means : 0;
}

static nb_status correct_biases(calibrator *c) {
    nb_bump *bump = &c->scales->bump;
    for (size_t i = c->first; i < c->end; i++)
        if (!(c->errors[i].sums = nb_bump_allocate(bump, channels_at(c, i) * sizeof(double))))
            return NB_ERROR_OUT_OF_MEMORY;
    NB_TRY(run_probes(c, &(nb_sample_run){"correcting biases", false, add_errors, c}));
    for (size_t i = c->first; i < c->end; i++) {
        const moments *m = &c->errors[i];
        double trust = trust_in(m, channels_at(c, i));
        if (!(trust > 0))
            continue;
        float *correction = nb_bump_allocate(bump, channels_at(c, i) * sizeof *correction);
        if (!correction)
            return NB_ERROR_OUT_OF_MEMORY;
        for (size_t k = 0; k < channels_at(c, i); k++)
            correction[k] = (float)(trust * m->sums[k] / m->rows);
        c->scales->of_candidate[i].correction = correction;
    }
    return NB_OK;
}

/* ---- The passes ---- */

static double bytes_at(const nb_sizes *sizes, nb_value value) {
    return sizeof(float) * (double)nb_dims_volume(nb_shape_evaluate(sizes, &value->shape));
}

static nb_status in_parts(calibrator *c, nb_status (*work)(calibrator *)) {
    const nb_quantization_candidates *candidates = &c->scales->candidates;
    nb_sizes opt;
    NB_TRY(nb_sizes_init(&opt, &c->scales->graph->pool, c->samples->engine->profiles.items[0].opt));
    nb_status status = NB_OK;
    for (c->first = c->end = 0; status == NB_OK && c->first < candidates->count;
         c->first = c->end) {
        for (double bytes = 0; c->end < candidates->count && bytes < MOST_PROBED_BYTES; c->end++) {
            nb_value call = candidates->items[c->end].call;
            bytes += bytes_at(&opt, c->errors ? call : call->inputs[0]);
        }
        status = work(c);
    }
    nb_sizes_release(&opt);
    return status;
}

nb_status nb_calibrate(nb_samples *samples, nb_scales *scales) {
    size_t count = scales->candidates.count;
    scales->sample_count = samples->count;
    calibrator c = {samples, scales, .port_of_probe = NB_NEW(size_t, PROBES_A_SITE * count)};
    nb_status status = c.port_of_probe ? in_parts(&c, find_ranges) : NB_ERROR_OUT_OF_MEMORY;
    if (status == NB_OK && !scales->options.no_bias_correction) {
        c.errors = NB_NEW(moments, count);
        status = c.errors ? in_parts(&c, correct_biases) : NB_ERROR_OUT_OF_MEMORY;
    }
    nb_free(c.errors);
    nb_free(c.port_of_probe);
    return status;
}
