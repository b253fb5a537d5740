/* What the libFuzzer targets share. They link the core, and run in a folder of their own. */
#ifndef KILN_TESTS_FUZZ_H
#define KILN_TESTS_FUZZ_H

#include "files.h"

#include <stdlib.h>

#define ENSURE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), abort()))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Writes a file in the working directory, and gives its absolute path. */
path save_input(const char *name, const void *data, size_t size);
/* A runtime with no plugins, no driver and no NVRTC. */
kiln_runtime *bare_runtime(const char *cache);

#endif
