/* Changes and reports the settings of an open runtime. Which line wins can depend on the providers. */
#ifndef KILN_CORE_CONFIGURE_H
#define KILN_CORE_CONFIGURE_H

#include <kiln/kiln.h>

kiln_status settings_configure(kiln_runtime *runtime, const char *section, const char *key,
                               const char *value);
/* Needs the runtime's lock. */
kiln_status settings_report(kiln_runtime *runtime, kiln_row_fn row, void *user);

#endif
