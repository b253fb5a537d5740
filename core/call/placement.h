/* Where a call's tensors lie: on which device, and whether they overlap. */
#ifndef KILN_CORE_PLACEMENT_H
#define KILN_CORE_PLACEMENT_H

#include "call/arguments.h"

/* The device of the first tensor; type 0 if there is none. */
kiln_device arguments_device(const arguments *matched);
/* Checks devices, addresses and overlaps, and reads numbers that came as tensors on the CPU. */
kiln_status arguments_place(arguments *matched, kiln_device device, bool has_data);

#endif
