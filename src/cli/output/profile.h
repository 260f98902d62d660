/* Showing the JSON of nb_context_time_steps. */
#ifndef CLI_PROFILE_H
#define CLI_PROFILE_H

#include "cli/output/description.h"

void cli_print_profile(const cJSON *profile);

/* Writes the steps end to end, in the trace format that Chrome and Perfetto read. */
cli_status cli_write_trace(const cJSON *profile, const char *path);

#endif
