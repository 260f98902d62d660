/* Samples whose number of rows no profile takes are joined and cut into batches of the first
 * profile's `opt`. Single images then serve an engine of batch 32, and one file of 500 images an
 * engine of batch 1. Axis 0 is outermost in either layout, so a row is one stretch of bytes. */
#include "builder/accuracy/samples.h"

static bool has_rows(const nb_port *port) {
    return port->shape.rank > 0 && (!port->decides_shape || port->chooses_branch);
}

/* The latest file of each input is kept, since the next batch is likely to need it. */
static nb_status hold(const nb_samples *samples, size_t sample, size_t input,
                      const nb_array **array) {
    nb_held_array *held = &samples->held[input];
    *array = &held->array;
    if (held->array.type && held->sample == sample)
        return NB_OK;
    nb_array_release(&held->array);
    held->sample = sample;
    return nb_samples_read_whole(samples, sample, input, &held->array);
}

static bool a_profile_takes(const nb_engine *engine, const nb_port *port, int64_t rows) {
    bool takes = false;
    for (size_t i = 0; i < engine->profiles.count; i++)
        takes |= nb_input_dims(engine->graph, port, engine->profiles.items[i].min).d[0] <= rows &&
                 rows <= nb_input_dims(engine->graph, port, engine->profiles.items[i].max).d[0];
    return takes;
}

/* What decides whether a sample's rows can join another's. */
typedef struct {
    int64_t rows;       /* 0 if it stays whole, to be taken or refused as it is */
    int64_t batch_rows; /* that the first profile is tuned for */
    uint64_t rest;      /* a hash of the other extents, and of the inputs that have no rows */
} outline;

static nb_status outline_of(const nb_samples *samples, size_t sample, outline *found) {
    const nb_engine *engine = samples->engine;
    bool fits = true, is_regular = true;
    *found = (outline){.rows = -1};
    for (size_t i = 0; i < engine->graph->inputs.count; i++) {
        const nb_port *port = &engine->graph->inputs.items[i];
        const nb_array *array;
        NB_TRY(hold(samples, sample, i, &array));
        nb_dims shape = array->shape;
        if (!has_rows(port)) {
            found->rest =
                nb_hash_mix(found->rest, nb_hash_bytes(array->data, nb_array_size(array)));
            continue;
        }
        int64_t opt = nb_input_dims(engine->graph, port, engine->profiles.items[0].opt).d[0];
        is_regular &= shape.rank == port->shape.rank && !nb_type_is_packed(port->type) && opt > 0 &&
                      (found->rows < 0 || (found->rows == shape.d[0] && found->batch_rows == opt));
        fits &= a_profile_takes(engine, port, shape.d[0]);
        found->rows = shape.d[0];
        found->batch_rows = opt;
        for (int axis = 1; axis < shape.rank; axis++)
            found->rest = nb_hash_mix(found->rest, (uint64_t)shape.d[axis]);
    }
    found->rows = fits || !is_regular ? 0 : found->rows;
    return NB_OK;
}

/* Adds the batches of the samples from `first` on that can join it, and moves `first` past them. */
static bool add_batches(nb_samples *samples, const outline *outlines, size_t *first) {
    const outline *own = &outlines[*first];
    nb_batch batch = {*first, *first + 1, *first, 0, own->rows ? own->batch_rows : 0};
    while (own->rows && batch.end < samples->count && outlines[batch.end].rows &&
           outlines[batch.end].rest == own->rest)
        batch.end++;
    *first = batch.end;
    do {
        if (!NB_APPEND(&samples->batches, batch))
            return false;
        batch.row += batch.rows;
        while (batch.sample < batch.end && batch.row >= outlines[batch.sample].rows)
            batch.row -= outlines[batch.sample++].rows;
    } while (batch.sample < batch.end);
    return true;
}

nb_status nb_samples_make_batches(nb_samples *samples) {
    samples->held = NB_NEW(nb_held_array, samples->input_count);
    outline *outlines = NB_NEW(outline, samples->count);
    nb_status status = samples->held && outlines ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; status == NB_OK && i < samples->count; i++)
        status = outline_of(samples, i, &outlines[i]);
    for (size_t first = 0; status == NB_OK && first < samples->count;)
        status = add_batches(samples, outlines, &first) ? NB_OK : NB_ERROR_OUT_OF_MEMORY;
    nb_free(outlines);
    if (status == NB_OK)
        samples->count = samples->batches.count;
    return status;
}

/* The last batch is filled up from the first of the samples that it may join. */
static nb_status copy_rows(const nb_samples *samples, nb_batch at, size_t input, nb_array *batch) {
    size_t row_size = nb_array_size(batch) / (size_t)at.rows;
    for (int64_t done = 0, count; done < at.rows; done += count) {
        const nb_array *part;
        NB_TRY(hold(samples, at.sample, input, &part));
        count = nb_smaller(part->shape.d[0] - at.row, at.rows - done);
        if (count <= 0 || nb_array_size(part) != row_size * (size_t)part->shape.d[0])
            return NB_FAIL(NB_ERROR_IO, "%s has changed during the build",
                           samples->paths[at.sample * samples->input_count + input]);
        memcpy((char *)batch->data + (size_t)done * row_size,
               (const char *)part->data + (size_t)at.row * row_size, (size_t)count * row_size);
        at.sample = at.sample + 1 < at.end ? at.sample + 1 : at.first;
        at.row = 0;
    }
    return NB_OK;
}

nb_status nb_samples_read(const nb_samples *samples, size_t sample, size_t input, nb_array *array) {
    nb_batch batch =
        samples->batches.count ? samples->batches.items[sample] : (nb_batch){.sample = sample};
    if (batch.rows == 0 || !has_rows(&samples->engine->graph->inputs.items[input]))
        return nb_samples_read_whole(samples, batch.sample, input, array);
    const nb_array *first;
    NB_TRY(hold(samples, batch.sample, input, &first));
    nb_dims shape = first->shape;
    shape.d[0] = batch.rows;
    NB_TRY(nb_array_create(first->type, shape, first->layout, array));
    nb_status status = copy_rows(samples, batch, input, array);
    if (status != NB_OK)
        nb_array_release(array);
    return status;
}
