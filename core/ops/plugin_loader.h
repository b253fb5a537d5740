/* Loads plugins, and adds all that one brings to the registry, or nothing. */
#ifndef KILN_CORE_PLUGIN_LOADER_H
#define KILN_CORE_PLUGIN_LOADER_H

#include <kiln/plugin.h>

/* Loads every library in the plugin folders. One that does not load is a warning. */
kiln_status plugins_load(kiln_runtime *runtime);
kiln_status plugins_add(kiln_runtime *runtime, const kiln_plugin *about);
void plugins_add_loaded(kiln_runtime *runtime, const char *file, const kiln_plugin *about);
void plugins_unload(kiln_runtime *runtime);

#endif
