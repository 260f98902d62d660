/* The launches of the routines that put entries in order: sort.cu, scatter.cu and suppress.cu. */
#include "ir/graph/measures.h"
#include "targets/cuda/kernels/routines/launches.h"
#include <math.h>

extern const char nb_source_entries[], nb_source_ordering[], nb_source_sort[], nb_source_scatter[],
    nb_source_boxes[], nb_source_suppress[];

/* The shared memory of a block is its entries, and the rest of the kernel's struct. */
enum { THREADS = 512, ENTRIES_BYTES = 1 << 15, SELECTION_BYTES = 8192 + 256 };

/* ---- ordering.cuh ---- */

enum { RANKS, PARTS, SELECT, COUNT, MOVE };
enum { SHORT_ROW = 128, TILE = 2048, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, FEW_BLOCKS = 64 };

typedef struct {
    nb_expr rows, length, kept;
    int key_bits;
    int64_t read_size, emitted_size; /* the bytes that a key is made from, and those of a result */
    nb_expr further[2];              /* the sizes that follow those of ordering.cuh */
} ordering;

static int64_t entry_size(const ordering *o) {
    return o->key_bits > 32 ? 16 : 8;
}

static nb_routine_kernel ordering_kernel(const ordering *o, const char *name, const char *text) {
    return (nb_routine_kernel){
        name,
        {nb_source_entries, nb_source_ordering, text},
        .key = o->key_bits > 32 ? NB_UINT64 : NB_UINT32,
        .threads = THREADS,
        .shared = ENTRIES_BYTES + SELECTION_BYTES,
        .parameters = {{"CAPACITY", ENTRIES_BYTES / entry_size(o)}, {"TILE", TILE}}};
}

typedef struct {
    int phase;
    nb_expr blocks, read, written; /* the last two in bytes for each row */
    nb_expr parts, slots;
    int pass;
} stage;

static void add_stage(nb_routine_launches *l, const ordering *o, stage s) {
    nb_expr bytes = nb_expr_mul(l->pool, o->rows, nb_expr_add(l->pool, s.read, s.written));
    NB_ADD_LAUNCH(l, ((nb_routine_launch){s.blocks, bytes, false}), nb_size(l, s.phase), o->rows,
                  o->length, o->kept, nb_size(l, o->key_bits), s.parts, s.slots, nb_size(l, s.pass),
                  o->further[0], o->further[1]);
}

static nb_expr keys_of(const nb_routine_launches *l, const ordering *o) {
    return nb_expr_times(l->pool, o->length, o->read_size);
}

static nb_expr results_of(const nb_routine_launches *l, const ordering *o) {
    return nb_expr_times(l->pool, o->kept, o->emitted_size);
}

/* Both launches take about as long if the parts are the root of the length over the slots. These
 * two give the workspace that they need. */
static size_t add_selection(nb_routine_launches *l, const ordering *o, nb_expr applies) {
    enum { LEAST_SHRINKING = 4, LEAST_PARTS = 4, SPARE_SLOTS = 32, BLOCKS_EACH = 4 };
    nb_expr_pool *pool = l->pool;
    nb_expr slots = nb_expr_add(pool, o->kept, nb_expr_div(pool, o->kept, nb_size(l, 4)));
    slots = nb_expr_min(pool, nb_expr_plus(pool, slots, SPARE_SLOTS),
                        nb_size(l, ENTRIES_BYTES / entry_size(o)));
    double ratio =
        (double)nb_most_of(l, o->length) / (double)nb_larger(nb_expr_high(pool, slots), 1);
    nb_expr parts =
        nb_expr_max(pool, nb_size(l, (int64_t)sqrt(ratio)), nb_parts_for(l, o->rows, FEW_BLOCKS));
    parts =
        nb_expr_min(pool, parts, nb_parts_for(l, o->rows, (int64_t)l->processors * BLOCKS_EACH));
    nb_expr least_part =
        nb_expr_max(pool, nb_expr_times(pool, slots, LEAST_SHRINKING), nb_size(l, TILE));
    parts = nb_expr_min(pool, parts, nb_expr_div(pool, o->length, least_part));
    nb_expr has_parts = nb_expr_min(pool, applies, nb_exceeds(l, parts, LEAST_PARTS - 1));
    parts = nb_only_if(l, has_parts, parts);
    nb_expr partial = nb_expr_times(pool, nb_expr_mul(pool, parts, slots), entry_size(o));
    add_stage(
        l, o,
        (stage){PARTS, nb_expr_mul(pool, o->rows, parts), keys_of(l, o), partial, parts, slots, 0});
    add_stage(l, o,
              (stage){SELECT, nb_only_if(l, applies, o->rows),
                      nb_expr_select(pool, has_parts, partial, keys_of(l, o)), results_of(l, o),
                      parts, slots, 0});
    l->needed = nb_expr_add(pool, l->needed, nb_expr_mul(pool, o->rows, partial));
    size_t all = nb_most_of(l, nb_expr_mul(pool, o->rows, o->length)) * (size_t)entry_size(o);
    return (size_t)nb_smaller((int64_t)nb_most_of(l, nb_expr_mul(pool, o->rows, partial)),
                              (int64_t)(all / LEAST_SHRINKING));
}

/* Each block reads the counts of its whole row, so there is one for each processor and no more. */
static size_t add_digits(nb_routine_launches *l, const ordering *o, nb_expr applies) {
    nb_expr_pool *pool = l->pool;
    nb_expr parts = nb_expr_min(pool, nb_expr_div_up(pool, o->length, nb_size(l, TILE)),
                                nb_parts_for(l, o->rows, nb_larger(l->processors, FEW_BLOCKS)));
    nb_expr blocks = nb_only_if(l, applies, nb_expr_mul(pool, o->rows, parts));
    nb_expr entries = nb_expr_times(pool, o->length, entry_size(o));
    nb_expr counts = nb_expr_times(pool, parts, DIGITS * (int64_t)sizeof(int32_t));
    for (int pass = 0; pass * DIGIT_BITS < o->key_bits; pass++) {
        nb_expr read = pass ? entries : keys_of(l, o);
        nb_expr written = (pass + 1) * DIGIT_BITS < o->key_bits ? entries : results_of(l, o);
        add_stage(l, o, (stage){COUNT, blocks, read, counts, parts, NB_ZERO, pass});
        add_stage(
            l, o,
            (stage){MOVE, blocks, nb_expr_add(pool, read, counts), written, parts, NB_ZERO, pass});
    }
    nb_expr row = nb_expr_add(pool, nb_expr_times(pool, entries, 2), counts);
    nb_expr all = nb_only_if(l, applies, nb_expr_mul(pool, o->rows, row));
    l->needed = nb_expr_add(pool, l->needed, all);
    return nb_most_of(l, all);
}

static void add_ordering(nb_routine_launches *l, const ordering *o, bool of_short_rows) {
    nb_expr_pool *pool = l->pool;
    nb_expr is_long = nb_exceeds(l, o->length, SHORT_ROW);
    nb_expr keeps_many = nb_exceeds(l, o->kept, ENTRIES_BYTES / entry_size(o));
    nb_expr blocks = nb_blocks_for(l, nb_expr_mul(pool, o->rows, o->length));
    if (of_short_rows)
        add_stage(l, o,
                  (stage){RANKS, nb_only_if(l, nb_expr_not(pool, is_long), blocks), keys_of(l, o),
                          .written = results_of(l, o)});
    size_t selecting =
        add_selection(l, o, nb_expr_min(pool, is_long, nb_expr_not(pool, keeps_many)));
    size_t sorting = add_digits(l, o, nb_expr_min(pool, is_long, keeps_many));
    l->workspace += selecting > sorting ? selecting : sorting;
}

void nb_describe_sort(nb_routine_launches *l) {
    const nb_expr *d = l->node->inputs[0]->shape.d;
    int64_t size = nb_input_size(l, 0);
    ordering o = {d[0],
                  d[1],
                  l->node->shape.d[1],
                  8 * (int)size,
                  size,
                  sizeof(int64_t),
                  {nb_size(l, l->node->attributes.code == NB_MAX)}};
    l->kernel = ordering_kernel(&o, "sort", nb_source_sort);
    add_ordering(l, &o, true);
}

/* A key has only the bits that the number of rows needs. */
void nb_describe_scatter(nb_routine_launches *l) {
    nb_expr_pool *pool = l->pool;
    nb_expr count = l->node->inputs[1]->shape.d[0], rows = l->node->shape.d[0],
            width = l->node->shape.d[1];
    if (nb_expr_most(pool, count) > INT32_MAX) {
        l->status = NB_FAIL(NB_ERROR_UNSUPPORTED,
                            "a scatter can have more than %d elements to put in order; %s",
                            INT32_MAX, nb_advice_on_bound(pool, count));
        return;
    }
    ordering o = {NB_ONE,          count,
                  count,           64 - __builtin_clzll(nb_most_of(l, rows) | 1),
                  sizeof(int64_t), .further = {rows, width}};
    o.emitted_size = entry_size(&o);
    int64_t vector = nb_vector_width(l, width, (int64_t)nb_type_size(l->node->type));
    l->kernel = ordering_kernel(&o, "scatter", nb_source_scatter);
    l->kernel.type = l->node->type;
    l->kernel.input = 2;
    l->kernel.parameters[2].name = "WIDTH";
    l->kernel.parameters[2].value = vector;
    l->needed = results_of(l, &o);
    l->workspace = nb_most_of(l, l->needed);
    bool combines = l->node->attributes.code != NB_NO_OPCODE;
    add_ordering(l, &o, combines);
    /* It reads the sorted entries, if there are any, in place of the targets. */
    nb_expr is_sorted = combines ? NB_ONE : nb_exceeds(l, count, SHORT_ROW);
    nb_expr threads = nb_expr_mul(pool, count, nb_expr_div(pool, width, nb_size(l, vector)));
    nb_routine_launch launch = {
        nb_blocks_for(l, threads),
        nb_only_if(l, is_sorted, nb_expr_sub(pool, results_of(l, &o), keys_of(l, &o))), true};
    NB_ADD_LAUNCH(l, launch, nb_expr_plus(pool, is_sorted, -2), NB_ONE, count, count, NB_ZERO,
                  NB_ZERO, NB_ZERO, NB_ZERO, rows, width);
}

/* ---- suppress.cu ---- */

enum { THRESHOLD, SUPPRESS, PACK };
enum { ROUND = 1024, MOST_PARTS = 128, PART = 4096, ENTRY_SIZE = 8, BOX_SIZE = 16, INT_SIZE = 4 };

/* Bytes are counted as if every score passed, and each list kept all that it may. */
void nb_describe_suppression(nb_routine_launches *l) {
    nb_expr_pool *pool = l->pool;
    nb_value node = l->node;
    const nb_expr *d = node->inputs[1]->shape.d, *own = node->shape.d;
    l->kernel =
        (nb_routine_kernel){"suppress",
                            {nb_source_boxes, nb_source_entries, nb_source_suppress},
                            .key = NB_UINT32,
                            .input = 1,
                            .threads = THREADS,
                            .shared = THREADS * (BOX_SIZE + INT_SIZE) + ROUND * ENTRY_SIZE +
                                      SELECTION_BYTES + MOST_PARTS * INT_SIZE + 256,
                            .parameters = {{"CAPACITY", ROUND}, {"MOST_PARTS", MOST_PARTS}}};
    nb_expr lists = nb_expr_mul(pool, d[0], d[1]), length = nb_expr_mul(pool, d[2], d[3]);
    nb_expr row_lists = own[0] == NB_ONE ? lists : d[1], packs = nb_exceeds(l, row_lists, 1);
    nb_expr parts =
        nb_expr_min(pool, nb_expr_div_up(pool, length, nb_size(l, PART)), nb_size(l, MOST_PARTS));
    parts = nb_expr_max(pool, parts, NB_ONE);
    nb_expr scores = nb_expr_mul(pool, lists, length), all_parts = nb_expr_mul(pool, lists, parts);
    nb_expr room = nb_expr_sub(pool, nb_shape_volume(pool, &node->shape), own[0]);
    nb_expr candidates = nb_expr_add(pool, nb_expr_times(pool, scores, ENTRY_SIZE),
                                     nb_expr_times(pool, all_parts, INT_SIZE));
    nb_expr kept = nb_expr_times(pool, nb_expr_min(pool, room, scores), INT_SIZE);
    nb_expr handed_on = nb_expr_add(pool, kept, nb_expr_times(pool, lists, INT_SIZE));
    nb_expr results = nb_expr_times(pool, nb_shape_volume(pool, &node->shape), sizeof(int64_t));
    l->needed = nb_expr_add(pool, candidates, handed_on);
    l->workspace = nb_most_of(l, l->needed);

    nb_expr read = nb_expr_plus(pool, nb_expr_times(pool, scores, nb_input_size(l, 1)),
                                node->attributes.code ? INT_SIZE : 0);
    nb_expr boxes =
        nb_expr_plus(pool, nb_expr_times(pool, l->step->operands[1].elements, sizeof(float)),
                     sizeof(float) + sizeof(int64_t));
    nb_expr written = nb_expr_select(pool, packs, handed_on,
                                     nb_expr_add(pool, nb_expr_times(pool, kept, 2), results));
    nb_routine_launch launches[] = {
        [THRESHOLD] = {all_parts, nb_expr_add(pool, read, candidates), false},
        [SUPPRESS] = {lists, nb_expr_add(pool, nb_expr_add(pool, candidates, boxes), written),
                      false},
        [PACK] = {
            nb_expr_select(pool, nb_exceeds(l, row_lists, 0), nb_only_if(l, packs, lists), own[0]),
            nb_expr_add(pool, handed_on, results), false}};
    for (int phase = THRESHOLD; phase <= PACK; phase++)
        NB_ADD_LAUNCH(l, launches[phase], nb_size(l, phase), lists, d[1], row_lists, own[1], length,
                      d[3], node->inputs[0]->shape.d[2], nb_size(l, node->attributes.groups != 0),
                      node->attributes.value, parts);
}
