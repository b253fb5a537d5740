/* Environment variables, as os_environment reads them. An empty value removes one. */
#ifndef KILN_TESTS_VARIABLES_H
#define KILN_TESTS_VARIABLES_H

#include "harness.h"

/* Sets a variable until the test ends. `name` must last as long. */
void borrow_variable(const char *name, const char *value);

#endif
