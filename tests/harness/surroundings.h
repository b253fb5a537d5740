/* What main.c needs of surroundings.c. */
#ifndef KILN_TESTS_SURROUNDINGS_H
#define KILN_TESTS_SURROUNDINGS_H

#include "harness.h"

/* Loads the core and opens the shared runtime. Either argument may be NULL. */
bool surroundings_open(const char *config, const char *cache);
void surroundings_close(void);
/* Releases what the last test was given. */
void surroundings_reset(void);

#endif
