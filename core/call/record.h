/* [kiln] record: writes a host's distinct calls as cases (docs/cases.md), for `kiln compile --cases`. */
#ifndef KILN_CORE_RECORD_H
#define KILN_CORE_RECORD_H

#include "ops/schema.h"

typedef struct recorder recorder;

/* Gives the runtime a recorder, if the settings ask for one. */
kiln_status record_start(kiln_runtime *runtime);
/* `args` have been checked. Trouble is a warning, and never fails the call. */
void record_call(const kiln_op *op, const kiln_value *args);

#endif
