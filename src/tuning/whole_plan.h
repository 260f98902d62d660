/* The last word on vendors' calls, once each step has been timed alone. */
#ifndef NB_TUNING_WHOLE_PLAN_H
#define NB_TUNING_WHOLE_PLAN_H

#include "tuning/tactics.h"

/* The fastest of netbuild's own tactics for a problem at which a vendor's was faster. */
typedef struct nb_rival {
    nb_label spec;
    double microseconds, lag;
} nb_rival;

/* Times the plan as it is and with its rivals, and leaves it with whichever is faster. `rivals` has
 * an nb_rival under the key of each problem that this build timed and gave to a vendor. */
nb_status nb_time_whole_plan(nb_plan *plan, nb_device *device, const nb_cache *rivals,
                             const nb_progress *progress);

#endif
