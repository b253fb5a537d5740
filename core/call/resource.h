/* What plugins keep between calls, such as library handles. One call at a time holds each instance. */
#ifndef KILN_CORE_RESOURCE_H
#define KILN_CORE_RESOURCE_H

#include "call/call.h"

kiln_status resource_acquire(const kiln_call *call, const kiln_resource *type, void **instance);
void resource_release_all(active_call *finished);

#endif
