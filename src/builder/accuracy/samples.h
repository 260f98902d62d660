/* The samples of one build, and running graphs on them. */
#ifndef NB_BUILDER_ACCURACY_SAMPLES_H
#define NB_BUILDER_ACCURACY_SAMPLES_H

#include "builder/builder.h"

/* `rows` rows from one `row` of one `sample` on, among the samples from `first` to below `end`.
 * With 0 rows it is that sample as it is. */
typedef struct nb_batch {
    size_t first, end, sample;
    int64_t row, rows;
} nb_batch;

typedef struct nb_held_array {
    size_t sample;
    nb_array array;
} nb_held_array;

typedef struct nb_samples {
    nb_builder *builder;
    const nb_engine *engine; /* the one being built, for its profiles and its device */
    size_t count, input_count;
    const char **paths;          /* from a folder: for each sample, the file of each input */
    NB_VECTOR(nb_batch) batches; /* if there are any, they are the `count` samples that run */
    nb_held_array *held;         /* then, for each input */
    nb_bump bump;
    nb_cache code; /* the kernels of earlier runs */
} nb_samples;

/* Finds the builder's samples, if it has any, for the inputs of the engine's graph. The caller
 * releases them after a failure too. */
nb_status nb_samples_open(nb_samples *samples, nb_builder *builder, const nb_engine *engine);
void nb_samples_release(nb_samples *samples);

/* Sets `count` and `paths`. */
nb_status nb_samples_list_folder(nb_samples *samples);

/* Then sets `batches`, and `count` to their number. */
nb_status nb_samples_make_batches(nb_samples *samples);

/* One input of a sample, as the engine takes it: int64 values if it decides a shape. */
nb_status nb_samples_read(const nb_samples *samples, size_t sample, size_t input, nb_array *array);

/* Likewise, of a sample as the caller gave it, before any batches were made. */
nb_status nb_samples_read_whole(const nb_samples *samples, size_t sample, size_t input,
                                nb_array *array);

/* Puts the file of one input, or else the sample's number, in front of the message. */
void nb_samples_blame(const nb_samples *samples, size_t sample, size_t input);

/* ---- sample_runs.c ---- */

typedef struct nb_sample_run {
    const char *phase; /* for the progress callback */
    bool tunes;        /* choose the tactics that the engine itself will have */
    /* May take an output over, and leave it empty. */
    nb_status (*visit)(void *state, size_t sample, nb_array *outputs);
    void *state;
} nb_sample_run;

/* Where graphs run: on the engine's target, or on the CPU if that is offline. */
const nb_backend *nb_samples_backend(const nb_samples *samples);

/* Runs a graph with the engine's inputs on each sample, and destroys it. */
nb_status nb_samples_run(nb_samples *samples, nb_graph *graph, const nb_sample_run *run);

/* A copy of the engine's graph with no pins, in strict float32. */
nb_status nb_samples_exact_graph(const nb_samples *samples, nb_graph **graph);

#endif
