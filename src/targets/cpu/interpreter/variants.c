/* Which way tiles should lie depends on which axes are long, and a profile's bounds say little of
 * that: a decoder that may take thousands of tokens mostly gets one. So a region has a variant for
 * each combination of short and long extents, and a run takes its own. */
#include "targets/cpu/interpreter/program.h"

/* An extent is its least, below LONG times that, or more. */
enum { CLASSES = 3, LONG = 16, MOST_AXES = 3, MOST_COMBINATIONS = CLASSES * CLASSES * CLASSES };

struct nb_variants {
    int axis_count, count;
    nb_expr extents[MOST_AXES];
    int64_t least[MOST_AXES];
    nb_interpreter *distinct[MOST_COMBINATIONS];
    const nb_interpreter *by_classes[MOST_COMBINATIONS]; /* NULL where no run has them */
};

static int class_of(int64_t extent, int64_t least) {
    return (extent > least) + (extent / LONG >= least);
}

static bool runs_alike(const nb_interpreter *a, const nb_interpreter *b) {
    size_t axes = (size_t)a->region->axis_count;
    return a->region->axis_count == b->region->axis_count &&
           !memcmp(a->region->extents, b->region->extents, axes * sizeof(nb_expr)) &&
           !memcmp(a->order, b->order, axes * sizeof(int)) &&
           a->indices.tile_axis == b->indices.tile_axis && a->indices.width == b->indices.width &&
           a->channel_axis == b->channel_axis && a->channel_width == b->channel_width;
}

/* The extents that vary, from the last axis on. Any further ones count as their least. */
static void choose_axes(nb_variants *v, const nb_region *region) {
    for (int axis = region->axis_count - 1; axis >= 0 && v->axis_count < MOST_AXES; axis--) {
        nb_expr extent = region->extents[axis];
        int64_t least = nb_larger(nb_expr_low(region->pool, extent), 1);
        bool is_new = nb_expr_high(region->pool, extent) > least;
        for (int i = 0; i < v->axis_count; i++)
            is_new &= v->extents[i] != extent;
        if (is_new) {
            v->extents[v->axis_count] = extent;
            v->least[v->axis_count++] = least;
        }
    }
}

/* Sets a typical extent for each axis. False if no run has this combination. */
static bool find_extents(const nb_variants *v, const nb_region *region, int combination,
                         double *extents) {
    static const double factors[CLASSES] = {1, 4, 128};
    for (int axis = 0; axis < region->axis_count; axis++)
        extents[axis] = (double)nb_larger(nb_expr_low(region->pool, region->extents[axis]), 1);
    for (int i = 0; i < v->axis_count; i++, combination /= CLASSES) {
        int64_t most = nb_expr_high(region->pool, v->extents[i]);
        if (class_of(most, v->least[i]) < combination % CLASSES)
            return false;
        double typical = (double)v->least[i] * factors[combination % CLASSES];
        for (int axis = 0; axis < region->axis_count; axis++)
            if (region->extents[axis] == v->extents[i])
                extents[axis] = typical < (double)most ? typical : (double)most;
    }
    return combination == 0;
}

/* Takes over `made`, and gives the one that runs as it does. */
static const nb_interpreter *keep(nb_interpreter *self, nb_interpreter *made) {
    nb_variants *v = self->variants;
    for (int i = -1; i < v->count; i++) {
        const nb_interpreter *known = i < 0 ? self : v->distinct[i];
        if (runs_alike(known, made)) {
            nb_interpreter_destroy(made);
            return known;
        }
    }
    return v->distinct[v->count++] = made;
}

nb_status nb_interpreter_add_variants(nb_interpreter *self, const nb_region *region) {
    nb_variants found = {0};
    choose_axes(&found, region);
    if (!found.axis_count || region->axis_count < 2)
        return NB_OK;
    if (!(self->variants = NB_NEW(nb_variants, 1)))
        return NB_ERROR_OUT_OF_MEMORY;
    *self->variants = found;
    for (int combination = 0; combination < MOST_COMBINATIONS; combination++) {
        double extents[NB_MAX_AXES] = {0};
        if (!find_extents(&found, region, combination, extents))
            continue;
        nb_interpreter *made;
        NB_TRY(nb_interpreter_create_for(region, self->threads, extents, &made));
        nb_status status = nb_interpreter_split_axes(&made);
        self->variants->by_classes[combination] = keep(self, made);
        NB_TRY(status);
    }
    return NB_OK;
}

const nb_interpreter *nb_interpreter_for(const nb_interpreter *self, const nb_sizes *sizes) {
    const nb_variants *v = self->variants;
    if (!v)
        return self;
    int combination = 0;
    for (int i = v->axis_count - 1; i >= 0; i--)
        combination =
            combination * CLASSES + class_of(nb_evaluate(sizes, v->extents[i]), v->least[i]);
    return v->by_classes[combination] ? v->by_classes[combination] : self;
}

size_t nb_variants_workspace(const nb_variants *variants) {
    size_t most = 0;
    for (int i = 0; variants && i < variants->count; i++) {
        size_t own = nb_interpreter_workspace(variants->distinct[i]);
        most = own > most ? own : most;
    }
    return most;
}

void nb_variants_destroy(nb_variants *variants) {
    for (int i = 0; variants && i < variants->count; i++)
        nb_interpreter_destroy(variants->distinct[i]);
    nb_free(variants);
}
