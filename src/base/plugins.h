/* The process's registered plugins. They are never removed, so pointers to them stay valid. */
#ifndef NB_BASE_PLUGINS_H
#define NB_BASE_PLUGINS_H

#include "base/status.h"
#include "netbuild/plugin.h"

/* The latest version that is no later than `version`, or NULL. */
const nb_plugin *nb_find_plugin(const char *name, int32_t version);

/* NB_OK if a callback gave no reason for a failure; else `status`, with that reason. */
nb_status nb_plugin_outcome(const nb_plugin *plugin, const char *reason, nb_status status);

#endif
