/* Times work on a device; kiln.h says how. */
#ifndef KILN_CORE_MEASURE_H
#define KILN_CORE_MEASURE_H

#include <kiln/kiln.h>

typedef kiln_status (*timed_work)(void *user, void *stream);
kiln_status device_measure(kiln_runtime *runtime, kiln_device device, timed_work work, void *user,
                           double *microseconds);

#endif
