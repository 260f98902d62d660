#include "tuning/tactics.h"

const nb_blob *nb_find_in_first_format(const nb_cache *known, const nb_plan *plan,
                                       const nb_step *step) {
    (void)known, (void)plan, (void)step; /* PORT ME */
    return NULL;
}
