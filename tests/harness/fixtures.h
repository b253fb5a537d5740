/* What main.c needs of fixtures.c. */
#ifndef KILN_TESTS_FIXTURES_H
#define KILN_TESTS_FIXTURES_H

#include "harness.h"

/* Loads the core and opens the shared runtime. Either argument may be NULL. */
bool fixtures_open(const char *config, const char *cache);
void fixtures_close(void);
/* Releases what the last test was given. */
void fixtures_reset(void);

#endif
