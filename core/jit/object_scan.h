/* Scans ELF files, PTX and archives for the faults that nvJitLink passes over in silence or crashes on. */
#ifndef KILN_CORE_OBJECT_SCAN_H
#define KILN_CORE_OBJECT_SCAN_H

#include "text.h"

/* Refuses a part that is cut short, or whose code the linker would drop. A fatbin's code may be compressed,
 * so only its length is checked. For a library of which only some members would be dropped, it adds to
 * `warning`. */
kiln_status part_check(const kiln_part *part, text *warning);
kiln_status part_refuse_unrelocatable(const kiln_part *part);

/* Visits the functions and variables that a cubin or PTX defines for others, until `visit` fails. Weak
 * ones, such as templates, are left out. A part of any other format shows none. */
kiln_status part_definitions(const kiln_part *part, kiln_status (*visit)(void *user, word name), void *user);

#endif
