/* The table that plugins receive. */
#ifndef KILN_CORE_PLUGIN_API_H
#define KILN_CORE_PLUGIN_API_H

#include <kiln/plugin.h>

extern const kiln_host host_table;

#endif
