/* Counting b's coordinates backwards, the two meet if some sum of coordinates times strides is the
 * distance from a's first element to b's last. The search takes the largest stride first. In a
 * nested layout, that leaves one or two values for each coordinate. */
#include "compiler/plan/overlap.h"
#include "base/memory.h"

enum { MOST_TRIES = 4096 };

typedef struct {
    int64_t stride, most;
} term;

typedef struct {
    term terms[2 * NB_MAX_RANK]; /* by falling stride, and one for each */
    int count, tries;
} search;

int64_t nb_strided_last(const nb_strided *set) {
    int64_t last = set->first;
    for (int axis = 0; axis < set->extents.rank; axis++)
        last += set->strides.d[axis] * (set->extents.d[axis] - 1);
    return last;
}

static void add_terms(search *s, const nb_strided *set) {
    for (int axis = 0; axis < set->extents.rank; axis++) {
        term own = {set->strides.d[axis], set->extents.d[axis] - 1};
        int place = 0;
        if (own.stride <= 0 || own.most == 0)
            continue;
        while (place < s->count && s->terms[place].stride > own.stride)
            place++;
        if (place < s->count && s->terms[place].stride == own.stride) {
            s->terms[place].most += own.most;
            continue;
        }
        for (int k = s->count++; k > place; k--)
            s->terms[k] = s->terms[k - 1];
        s->terms[place] = own;
    }
}

/* Whether the terms from `index` on, which come to at most `reach`, can come to `wanted`. */
static bool can_reach(search *s, int index, int64_t wanted, int64_t reach) {
    if (wanted < 0 || wanted > reach || index == s->count)
        return wanted == 0;
    term own = s->terms[index];
    int64_t rest = reach - own.stride * own.most;
    for (int64_t k = nb_smaller(wanted / own.stride, own.most);
         k >= 0 && wanted - k * own.stride <= rest && s->tries++ < MOST_TRIES; k--)
        if (can_reach(s, index + 1, wanted - k * own.stride, rest))
            return true;
    return false;
}

nb_overlap nb_find_overlap(const nb_strided *a, const nb_strided *b) {
    if (nb_dims_volume(a->extents) <= 0 || nb_dims_volume(b->extents) <= 0)
        return NB_DISJOINT;
    search s = {0};
    add_terms(&s, a);
    add_terms(&s, b);
    int64_t last = nb_strided_last(b), reach = nb_strided_last(a) - a->first + last - b->first;
    if (can_reach(&s, 0, last - a->first, reach))
        return NB_OVERLAPPING;
    return s.tries > MOST_TRIES ? NB_UNDECIDED : NB_DISJOINT;
}
