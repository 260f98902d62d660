/* NB_SORT. A row's contenders gather in a buffer of a few times the result's length. Whenever that
 * is full it is sorted and cut, and only what beats its last entry contends from then on. */
#include "targets/cpu/routines/job.h"

enum { ROOM_FACTOR = 4, FEW = 48, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

/* The least key comes first. */
typedef struct {
    uint64_t key;
    int64_t position;
} entry;

typedef struct {
    const void *values;
    nb_type type;
    bool descends;
    int64_t length;
} row;

static uint64_t key_at(const row *r, int64_t i) {
    uint64_t bits, sign = (uint64_t)1 << 63;
    if (r->type == NB_FLOAT32) {
        bits = nb_key_of_float(((const float *)r->values)[i]);
    } else {
        memcpy(&bits, (const uint64_t *)r->values + i, sizeof bits);
        bits = r->type == NB_INT64                     ? bits ^ sign
               : isnan(((const double *)r->values)[i]) ? UINT64_MAX
               : bits > sign                           ? ~bits
                                                       : bits | sign;
    }
    return r->descends ? ~bits : bits;
}

/* The first position from `i` on that does not plainly lose to an earlier one, `last`. */
#define NEXT_CONTENDER(name, Type)                                                                 \
    static int64_t name(const row *r, int64_t i, int64_t last) {                                   \
        const Type *values = r->values, bound = values[last];                                      \
        while (r->descends && i < r->length && values[i] <= bound)                                 \
            i++;                                                                                   \
        while (!r->descends && i < r->length && values[i] >= bound)                                \
            i++;                                                                                   \
        return i;                                                                                  \
    }
NEXT_CONTENDER(next_float, float)
NEXT_CONTENDER(next_double, double)
NEXT_CONTENDER(next_integer, int64_t)

static void sort_few(entry *entries, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        entry own = entries[i];
        int64_t place = i;
        for (; place > 0 && own.key < entries[place - 1].key; place--)
            entries[place] = entries[place - 1];
        entries[place] = own;
    }
}

/* A stable radix sort, which skips the digits that all keys share. It may exchange the buffers. */
static void sort_entries(entry **entries, entry **spare, int64_t count) {
    uint64_t differing = 0;
    if (count <= FEW)
        sort_few(*entries, count);
    for (int64_t i = 1; count > FEW && i < count; i++)
        differing |= (*entries)[i].key ^ (*entries)[0].key;
    while (differing) {
        int shift = __builtin_ctzll(differing);
        entry *from = *entries, *to = *spare;
        int64_t places[DIGITS + 1] = {0};
        for (int64_t i = 0; i < count; i++)
            places[(from[i].key >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++)
            places[digit] += places[digit - 1];
        for (int64_t i = 0; i < count; i++)
            to[places[(from[i].key >> shift) % DIGITS]++] = from[i];
        *entries = to;
        *spare = from;
        differing &= ~((uint64_t)(DIGITS - 1) << shift);
    }
}

static int64_t room_for(int64_t length, int64_t kept) {
    return kept > length / ROOM_FACTOR ? length : ROOM_FACTOR * kept;
}

static void sort_row(const nb_cpu_job *j, int64_t index, void *scratch) {
    nb_type type = j->node->inputs[0]->type;
    int64_t length = j->first.d[1], kept = nb_smaller(j->shape.d[1], length);
    int64_t room = room_for(length, kept), i = 0;
    row r = {(const char *)j->inputs[0] + (size_t)(index * length) * nb_type_size(type), type,
             j->node->attributes.code == NB_MAX, length};
    int64_t (*next)(const row *, int64_t, int64_t) = type == NB_FLOAT32   ? next_float
                                                     : type == NB_FLOAT64 ? next_double
                                                                          : next_integer;
    entry *entries = scratch, *spare = entries + room;
    for (; i < room; i++)
        entries[i] = (entry){key_at(&r, i), i};
    sort_entries(&entries, &spare, room);
    while (i < length) {
        entry last = entries[kept - 1];
        int64_t count = kept;
        for (; count < room && (i = next(&r, i, last.position)) < length; i++) {
            entries[count] = (entry){key_at(&r, i), i};
            count += entries[count].key < last.key;
        }
        sort_entries(&entries, &spare, count);
    }
    for (i = 0; i < kept; i++)
        ((int64_t *)j->result)[index * j->shape.d[1] + i] = entries[i].position;
}

double nb_cpu_sort_scratch(const nb_expr_pool *pool, const nb_sizes *sizes, nb_value node) {
    int64_t length = nb_cpu_extent(pool, sizes, node->inputs[0]->shape.d[1]);
    return 2 * (double)room_for(length, nb_cpu_extent(pool, sizes, node->shape.d[1])) *
           sizeof(entry);
}

void nb_cpu_sort(const nb_cpu_job *j) {
    nb_cpu_for_each(j, j->first.d[1] > 0 ? j->shape.d[0] : 0, sort_row);
}
