#include "targets/cuda/kernels/fused/shortlist.h"
#include <stdarg.h>
#include <stdio.h>

void nb_shortlist_add(nb_shortlist *list, double cycles, const char *format, ...) {
    int place = list->count;
    while (place > 0 && cycles < list->items[place - 1].cycles)
        place--;
    if (place == NB_SHORTLIST_LENGTH || !isfinite(cycles))
        return;
    list->count += list->count < NB_SHORTLIST_LENGTH;
    for (int i = list->count - 1; i > place; i--)
        list->items[i] = list->items[i - 1];
    list->items[place].cycles = cycles;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(list->items[place].spec.text, sizeof(nb_label), format, arguments);
    va_end(arguments);
}

nb_status nb_shortlist_propose(const nb_shortlist *list, int level, nb_specs *specs) {
    static const int counts[] = {0, 1, 2, 4, 8, NB_SHORTLIST_LENGTH};
    for (int i = 0; i < nb_smaller(counts[level], list->count); i++)
        NB_TRY(nb_specs_add(specs, "%s", list->items[i].spec.text));
    return NB_OK;
}
