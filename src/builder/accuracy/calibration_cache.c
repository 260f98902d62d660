/* The calibration cache: a build's scales as JSON, which people may read and edit. */
#include "base/file.h"
#include "base/file_kind.h"
#include "base/streaming.h"
#include "builder/accuracy/calibration.h"
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { FORMAT = 1 };

/* Smaller constants may come from the input shapes, as the scales of a resize do. */
enum { LEAST_WEIGHTS = 9 };

static const char format_key[] = "netbuild_calibration_cache";

#define DAMAGED(...) NB_FAIL(NB_ERROR_INVALID_FILE, __VA_ARGS__)

const char *nb_quantized_type_name(nb_type type) {
    return type == NB_INT8 ? "int8" : "fp8";
}

const char *nb_calibration_name(nb_calibration method) {
    static const char *const names[] = {"default", "minmax", "percentile", "entropy", "mse"};
    return (size_t)method < NB_COUNT(names) ? names[method] : NULL;
}

static bool is_same_blob(const void *item, const void *key) {
    return nb_stream_equal(item, key);
}

/* Files hold the result, so it must never change: the sum of the hashes of the distinct weights. */
nb_status nb_weights_fingerprint(const nb_graph *graph, uint64_t *sum) {
    nb_table seen = {0};
    bool ok = true;
    *sum = 0;
    for (size_t i = 0; ok && i < graph->nodes.count; i++) {
        nb_value node = graph->nodes.items[i];
        if (!node->weights || !nb_type_is_float(node->type) ||
            nb_node_size(node) < LEAST_WEIGHTS * nb_type_size(node->type) ||
            nb_table_find(&seen, nb_stream_hash(nb_node_carry(node)), is_same_blob,
                          nb_node_carry(node)))
            continue;
        *sum += nb_stream_hash(nb_node_carry(node));
        ok = nb_table_insert(&seen, nb_stream_hash(nb_node_carry(node)), nb_node_carry(node));
    }
    nb_table_release(&seen);
    return ok ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

static nb_label model_label(const nb_scales *scales) {
    nb_label label = {""};
    nb_label_append(&label, "%016" PRIx64, scales->model);
    return label;
}

/* ---- Writing ---- */

/* With the nine digits that give the same float back, rather than a double's seventeen. */
static void write_float(nb_json *json, cJSON *parent, const char *key, float value) {
    nb_label digits = {""};
    nb_label_append(&digits, "%.9g", value);
    nb_json_number(json, parent, key, strtod(digits.text, NULL));
}

static void write_scale(nb_json *json, cJSON *layer, const char *key, nb_scale scale) {
    if (scale.scale <= 0)
        return;
    cJSON *item = nb_json_object(json, layer, key);
    write_float(json, item, "scale", scale.scale);
    nb_json_number(json, item, "zero_point", scale.zero_point);
}

void nb_scales_describe(const nb_scales *scales, nb_json *json, cJSON *object) {
    nb_json_string(json, object, "type", nb_quantized_type_name(scales->type));
    nb_json_string(json, object, "method", nb_calibration_name(scales->options.method));
    if (scales->options.method == NB_CALIBRATION_PERCENTILE)
        nb_json_number(json, object, "percentile", scales->options.percentile);
    nb_json_number(json, object, "samples", (double)scales->sample_count);
}

nb_status nb_scales_write(const nb_scales *scales, char **text) {
    nb_json json = nb_json_begin();
    nb_json_number(&json, json.root, format_key, FORMAT);
    nb_json_string(&json, json.root, "model", model_label(scales).text);
    nb_scales_describe(scales, &json, json.root);
    cJSON *layers = nb_json_array(&json, json.root, "layers");
    for (size_t i = 0; i < scales->candidates.count; i++) {
        const nb_candidate_scales *own = &scales->of_candidate[i];
        nb_value call = scales->candidates.items[i].call;
        size_t channels = nb_channel_count(scales->graph, call);
        cJSON *layer = nb_json_object(&json, layers, NULL);
        nb_json_string(&json, layer, "name", nb_first_layer_name(scales->graph, call));
        nb_json_number(&json, layer, "channels", (double)channels);
        write_scale(&json, layer, "input", own->input);
        write_scale(&json, layer, "residual", own->residual);
        cJSON *list = own->correction ? nb_json_array(&json, layer, "bias_correction") : NULL;
        for (size_t k = 0; list && k < channels; k++)
            write_float(&json, list, NULL, own->correction[k]);
    }
    return nb_json_end(&json, text);
}

nb_status nb_builder_serialize_calibration_cache(const nb_builder *builder, char **text) {
    NB_REQUIRE(builder);
    NB_REQUIRE(text);
    if (!builder->accuracy.latest_cache)
        return NB_INVALID("there are no scales to save: no build has calibrated a float model");
    *text = nb_copy_string(builder->accuracy.latest_cache);
    return *text ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
}

nb_status nb_builder_save_calibration_cache(const nb_builder *builder, const char *path) {
    NB_REQUIRE(path);
    char *text;
    NB_TRY(nb_builder_serialize_calibration_cache(builder, &text));
    nb_status status = nb_file_write(path, (nb_bytes[]){{text, strlen(text)}, {"\n", 1}}, 2);
    nb_free(text);
    return status;
}

/* ---- Checking a file by itself ---- */

static const cJSON *member(const cJSON *object, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

static const char *text_in(const cJSON *object, const char *key) {
    const char *text = cJSON_GetStringValue(member(object, key));
    return text ? text : "";
}

static double number_in(const cJSON *object, const char *key) {
    return cJSON_GetNumberValue(member(object, key)); /* NaN if there is none */
}

static bool is_whole(double value, double low, double high) {
    return value >= low && value <= high && value == floor(value);
}

static bool is_scale(const cJSON *item, bool is_int8) {
    double scale = number_in(item, "scale"), zero_point = number_in(item, "zero_point");
    return !item || (scale >= FLT_MIN && scale <= FLT_MAX &&
                     (is_int8 ? is_whole(zero_point, -128, 127) : zero_point == 0));
}

static bool is_layer(const cJSON *layer, bool is_int8) {
    const cJSON *correction = member(layer, "bias_correction");
    double channels = number_in(layer, "channels");
    bool ok = cJSON_IsString(member(layer, "name")) && is_whole(channels, 1, INT32_MAX) &&
              is_scale(member(layer, "input"), is_int8) &&
              is_scale(member(layer, "residual"), is_int8) &&
              (!correction || cJSON_GetArraySize(correction) == channels);
    for (const cJSON *item = correction ? correction->child : NULL; item; item = item->next)
        ok = ok && fabs(cJSON_GetNumberValue(item)) <= FLT_MAX;
    return ok;
}

/* NB_CALIBRATION_DEFAULT if it names none. */
static nb_calibration method_in(const cJSON *root) {
    nb_calibration method = NB_CALIBRATION_MSE;
    while (method && strcmp(nb_calibration_name(method), text_in(root, "method")) != 0)
        method--;
    return method;
}

static nb_status check_file(const cJSON *root) {
    if (!cJSON_IsNumber(member(root, format_key)))
        return DAMAGED("it is damaged, or not a netbuild calibration cache");
    if (number_in(root, format_key) != FORMAT)
        return NB_FAIL(NB_ERROR_UNSUPPORTED,
                       "the calibration cache has format %g, and netbuild %s reads format %d",
                       number_in(root, format_key), nb_version(), FORMAT);
    bool is_int8 = strcmp(text_in(root, "type"), nb_quantized_type_name(NB_INT8)) == 0;
    if ((!is_int8 &&
         strcmp(text_in(root, "type"), nb_quantized_type_name(NB_FLOAT8_E4M3FN)) != 0) ||
        !method_in(root) || !is_whole(number_in(root, "samples"), 0, INT32_MAX) ||
        (method_in(root) == NB_CALIBRATION_PERCENTILE && !(number_in(root, "percentile") > 0)) ||
        !cJSON_IsArray(member(root, "layers")))
        return DAMAGED("the calibration cache is damaged: its type, method, samples or layers");
    for (const cJSON *layer = member(root, "layers")->child; layer; layer = layer->next)
        if (!is_layer(layer, is_int8))
            return DAMAGED("the calibration cache is damaged: layer \"%s\" lacks a field, or has a "
                           "scale, zero point or bias correction that is not valid",
                           text_in(layer, "name"));
    return NB_OK;
}

static nb_status set_cache(nb_accuracy *accuracy, const char *text, size_t size, const char *path) {
    const nb_signature *other = text ? nb_recognise_file(text, size) : NULL;
    if (other)
        return NB_FAIL(NB_ERROR_INVALID_FILE, "it is %s, not a netbuild calibration cache; %s",
                       other->what, other->as_model);
    const char *end = text;
    cJSON *root = NULL;
    NB_TRY(text ? nb_json_parse(text, size, &root, &end) : NB_OK);
    nb_status status = text ? check_file(root) : NB_OK;
    if (status != NB_OK && !root && size > 0) { /* people edit scales, so say where */
        size_t line = 1;
        for (const char *c = text; c < end; c++)
            line += *c == '\n';
        nb_prefix_error("line %zu is not JSON", line);
    }
    cJSON_Delete(root);
    NB_TRY(status);
    char *copy = text ? NB_NEW(char, size + 1) : NULL, *name = path ? nb_copy_string(path) : NULL;
    if ((text && !copy) || (path && !name)) {
        nb_free(copy);
        nb_free(name);
        return NB_ERROR_OUT_OF_MEMORY;
    }
    nb_free(accuracy->given_cache);
    nb_free(accuracy->given_cache_path);
    accuracy->given_cache = text ? memcpy(copy, text, size) : NULL;
    accuracy->given_cache_path = name;
    return NB_OK;
}

nb_status nb_builder_set_calibration_cache(nb_builder *builder, const char *text, size_t size) {
    NB_REQUIRE(builder);
    return set_cache(&builder->accuracy, text, size, NULL);
}

nb_status nb_builder_load_calibration_cache(nb_builder *builder, const char *path) {
    NB_REQUIRE(builder);
    NB_REQUIRE(path);
    nb_blob *file;
    NB_TRY(nb_file_read(path, NB_KEEP_IN_MEMORY, &file));
    nb_status status =
        set_cache(&builder->accuracy, file->size ? file->data : "", file->size, path);
    nb_blob_release(file);
    if (status != NB_OK)
        nb_prefix_error("%s", path);
    return status;
}

/* ---- Reading it for a model ---- */

static nb_scale scale_in(const cJSON *layer, const char *key) {
    const cJSON *item = member(layer, key);
    return item ? (nb_scale){(float)number_in(item, "scale"), (float)number_in(item, "zero_point")}
                : (nb_scale){0};
}

/* Each entry serves once, since names need not be unique. */
static nb_status read_candidate(nb_scales *scales, size_t candidate, cJSON *layers) {
    nb_value call = scales->candidates.items[candidate].call;
    const char *name = nb_first_layer_name(scales->graph, call);
    size_t channels = nb_channel_count(scales->graph, call);
    cJSON *layer = layers->child;
    while (layer && (!nb_json_spells(text_in(layer, "name"), name) ||
                     number_in(layer, "channels") != (double)channels))
        layer = layer->next;
    if (!layer)
        return NB_INVALID("the calibration cache has no layer \"%s\" of %zu channels: it is for "
                          "another model, or pins have changed which layers merge",
                          name, channels);
    nb_candidate_scales *own = &scales->of_candidate[candidate];
    *own = (nb_candidate_scales){scale_in(layer, "input"), scale_in(layer, "residual"), NULL};
    const cJSON *item = cJSON_GetArrayItem(member(layer, "bias_correction"), 0);
    if (item && !scales->options.no_bias_correction &&
        !(own->correction = nb_bump_allocate(&scales->bump, channels * sizeof(float))))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t k = 0; own->correction && item; k++, item = item->next)
        own->correction[k] = (float)item->valuedouble;
    cJSON_Delete(cJSON_DetachItemViaPointer(layers, layer));
    return NB_OK;
}

static nb_status read_file(nb_scales *scales, const nb_calibration_options *asked, cJSON *root) {
    if (strcmp(text_in(root, "model"), model_label(scales).text) != 0)
        return NB_INVALID("the calibration cache is for another model, whose weights differ");
    if (strcmp(text_in(root, "type"), nb_quantized_type_name(scales->type)) != 0)
        return NB_INVALID("the calibration cache has scales for %s, not for %s",
                          text_in(root, "type"), nb_quantized_type_name(scales->type));
    scales->options.method = method_in(root);
    scales->options.percentile = number_in(root, "percentile");
    scales->sample_count = (size_t)number_in(root, "samples");
    if ((asked->method && asked->method != scales->options.method) ||
        (asked->method == NB_CALIBRATION_PERCENTILE && asked->percentile > 0 &&
         asked->percentile != scales->options.percentile))
        return NB_INVALID(
            "the calibration cache was made by the %s method, and not as is asked now",
            text_in(root, "method"));
    for (size_t i = 0; i < scales->candidates.count; i++)
        NB_TRY(read_candidate(scales, i, cJSON_GetObjectItemCaseSensitive(root, "layers")));
    return NB_OK;
}

nb_status nb_scales_read(nb_scales *scales, const nb_accuracy *accuracy) {
    cJSON *root = cJSON_Parse(accuracy->given_cache);
    nb_status status = root ? read_file(scales, &accuracy->calibration, root) : NB_NO_MEMORY;
    cJSON_Delete(root);
    if (status != NB_ERROR_INVALID_ARGUMENT)
        return status;
    if (accuracy->given_cache_path)
        nb_prefix_error("%s", accuracy->given_cache_path);
    return NB_INVALID("%s; remove it to calibrate anew", nb_last_error());
}
