/* [kiln] dump: writes a variant's code and source to a folder, for profilers and disassemblers. */
#ifndef KILN_CORE_DUMP_H
#define KILN_CORE_DUMP_H

#include "files.h"
#include "jit/cache_key.h"

/* `code` is a cubin or PTX. `ptx` is what a cubin was made from, and may be empty. */
kiln_status dump_variant(const char *folder, const cache_key *key, const kiln_part *code, bytes ptx);

#endif
