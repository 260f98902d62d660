/* A point P is the trial in which the candidates before P are narrow and the rest are wide. Squared
 * errors from different layers roughly add up, so the rise between two points is the share of the
 * candidates between them, and bisection leads to a large share. An overflow is an infinite rise:
 * bisection finds the first one, whatever comes after it. Points are kept from one choice to the
 * next, so error that is spread over all candidates takes about one trial for each. */
#include "builder/accuracy/search.h"
#include <math.h>
#include <string.h>

typedef struct {
    nb_search *search;
    double **points; /* count + 1 lists of errors; NULL where not known */
    bool *wide, *trial;
    double *shares; /* of the wide candidates, when they were chosen */
} searcher;

typedef struct {
    size_t from, to; /* points */
    double rise;
} span;

double nb_worst_error(const double *errors, size_t count) {
    double worst = 0;
    for (size_t i = 0; i < count; i++)
        worst = fmax(worst, errors[i]);
    return worst;
}

static double worst_at(const searcher *s, size_t point) {
    return nb_worst_error(s->points[point], s->search->error_count);
}

static void keep_result(const searcher *s, const bool *wide, const double *errors) {
    memcpy(s->search->wide, wide, s->search->count * sizeof *wide);
    memcpy(s->search->errors, errors, s->search->error_count * sizeof *errors);
}

static nb_status measure(searcher *s, size_t point) {
    nb_search *search = s->search;
    if (!s->points[point] && !(s->points[point] = NB_NEW(double, search->error_count)))
        return NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < search->count; i++)
        s->trial[i] = s->wide[i] || i >= point;
    return search->run_trial(search->state, s->trial, s->points[point]);
}

/* Only the errors that are still over the budget count. */
static double height(const searcher *s, size_t point) {
    const double *now = s->points[s->search->count], *errors = s->points[point];
    double sum = 0;
    for (size_t i = 0; i < s->search->error_count; i++)
        sum += now[i] > s->search->budget ? errors[i] * errors[i] : 0;
    return sum;
}

static span span_of(const searcher *s, size_t from, size_t to) {
    double low = height(s, from);
    return (span){from, to, isinf(low) ? -INFINITY : height(s, to) - low};
}

static size_t narrow_count(const searcher *s, span within) {
    size_t count = 0;
    for (size_t i = within.from; i < within.to; i++)
        count += !s->wide[i];
    return count;
}

/* The point just after the `count`th narrow candidate from `from` on. */
static size_t point_after(const searcher *s, size_t from, size_t count) {
    for (; count > 0; from++)
        count -= !s->wide[from];
    return from;
}

/* The steepest between neighbouring known points that has from 1 to `most` narrow candidates. */
static span steepest(const searcher *s, size_t most) {
    span best = {0};
    for (size_t from = 0, to = 1; to <= s->search->count; to++) {
        if (!s->points[to])
            continue;
        span next = span_of(s, from, to);
        size_t count = narrow_count(s, next);
        if (count > 0 && count <= most && (best.to == 0 || next.rise > best.rise))
            best = next;
        from = to;
    }
    return best;
}

static nb_status descend(searcher *s, span within) {
    for (size_t count; (count = narrow_count(s, within)) > 1;) {
        size_t middle = point_after(s, within.from, count / 2);
        NB_TRY(measure(s, middle));
        span left = span_of(s, within.from, middle), right = span_of(s, middle, within.to);
        within = left.rise >= right.rise ? left : right;
    }
    return NB_OK;
}

/* Later points lose the candidate's share, or are forgotten if it hid the rest of theirs. */
static void widen(searcher *s, span chosen) {
    size_t candidate = point_after(s, chosen.from, 1) - 1;
    const double *before = s->points[chosen.from], *after = s->points[chosen.to];
    s->wide[candidate] = true;
    s->shares[candidate] = chosen.rise;
    for (size_t point = s->search->count - 1; point >= chosen.to; point--) {
        double *errors = s->points[point];
        if (errors && point > chosen.to && !(fabs(chosen.rise) < height(s, point) / 2)) {
            nb_free(errors);
            errors = s->points[point] = NULL;
        }
        for (size_t i = 0; errors && i < s->search->error_count; i++) {
            double square = errors[i] * errors[i] - after[i] * after[i] + before[i] * before[i];
            errors[i] = point == chosen.to ? before[i]
                        : isfinite(square) ? sqrt(fmax(square, 0))
                                           : errors[i];
        }
    }
}

/* Narrows again what later choices have made needless, the least shares first. */
static nb_status prune(searcher *s) {
    nb_search *search = s->search;
    for (;;) {
        size_t least = search->count;
        for (size_t i = 0; i < search->count; i++)
            if (s->wide[i] && search->errors_if_narrow[i] < 0 &&
                (least == search->count || s->shares[i] < s->shares[least]))
                least = i;
        if (least == search->count)
            return NB_OK;
        s->wide[least] = false;
        NB_TRY(measure(s, search->count));
        double error = worst_at(s, search->count);
        s->wide[least] = error > search->budget;
        if (s->wide[least])
            search->errors_if_narrow[least] = error;
        else
            keep_result(s, s->wide, s->points[search->count]);
    }
}

static nb_status search_all(searcher *s) {
    nb_search *search = s->search;
    size_t last = search->count;
    NB_TRY(measure(s, last));
    keep_result(s, s->trial, s->points[last]);
    search->first_error = worst_at(s, last);
    if (search->first_error <= search->budget || last == 0)
        return NB_OK;
    NB_TRY(measure(s, 0));
    if (worst_at(s, 0) <= search->first_error)
        keep_result(s, s->trial, s->points[0]);
    if (worst_at(s, 0) > search->budget)
        return NB_OK;
    while (worst_at(s, last) > search->budget && steepest(s, SIZE_MAX).to > 0) {
        /* The steeper half need not hold the largest share, so the best of the rest gets a try. */
        NB_TRY(descend(s, steepest(s, SIZE_MAX)));
        NB_TRY(descend(s, steepest(s, SIZE_MAX)));
        widen(s, steepest(s, 1));
        NB_TRY(measure(s, last));
    }
    keep_result(s, s->wide, s->points[last]);
    return prune(s);
}

nb_status nb_search_run(nb_search *search) {
    size_t count = search->count;
    for (size_t i = 0; i < count; i++)
        search->errors_if_narrow[i] = -1;
    searcher s = {search, NB_NEW(double *, count + 1), NB_NEW(bool, count), NB_NEW(bool, count),
                  NB_NEW(double, count)};
    nb_status status =
        s.points && s.wide && s.trial && s.shares ? search_all(&s) : NB_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; s.points && i <= count; i++)
        nb_free(s.points[i]);
    nb_free((void *)s.points);
    nb_free(s.wide);
    nb_free(s.trial);
    nb_free(s.shares);
    return status;
}
