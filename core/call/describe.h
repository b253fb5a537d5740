/* The layouts of outputs. */
#ifndef KILN_CORE_DESCRIBE_H
#define KILN_CORE_DESCRIBE_H

#include "call/arguments.h"

kiln_status arguments_describe(const arguments *matched, const kiln_call *call, int32_t param, uint32_t item,
                               kiln_layout *layout);
/* Checks the outputs whose shapes only the schema's `describe` knows. */
kiln_status arguments_check_described(const arguments *matched, const kiln_call *call);

#endif
