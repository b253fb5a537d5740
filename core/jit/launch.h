/* Launches variants, and asks the driver about them; plugin.h says what each function does. */
#ifndef KILN_CORE_LAUNCH_H
#define KILN_CORE_LAUNCH_H

#include <kiln/plugin.h>

kiln_status launch_kernel(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                          const kiln_launch *shape, void **parameters, int32_t count);
kiln_status launch_resident_clusters(const kiln_call *call, const kiln_kernel *kernel,
                                     const int32_t *constants, const kiln_launch *shape, int32_t *clusters);
kiln_status launch_resident_blocks(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                                   const kiln_launch *shape, int32_t *blocks);
kiln_status launch_global(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                          const char *name, void **address, uint64_t *size);
kiln_status launch_lowered_name(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                                int32_t index, const char **name);
kiln_status launch_function(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                            void **function);
int32_t launch_parameter_limit(const kiln_call *call);

#endif
