/* Memory and streams for hosts; kiln.h says what each does. */
#ifndef KILN_CORE_DEVICE_H
#define KILN_CORE_DEVICE_H

#include <kiln/kiln.h>

kiln_status device_allocate(kiln_runtime *runtime, kiln_device device, uint64_t size, void **memory);
kiln_status device_release(kiln_runtime *runtime, kiln_device device, void *memory);
kiln_status device_copy(kiln_runtime *runtime, kiln_device device, void *stream, void *to, const void *from,
                        uint64_t size);
kiln_status device_create_stream(kiln_runtime *runtime, kiln_device device, void **stream);
kiln_status device_destroy_stream(kiln_runtime *runtime, kiln_device device, void *stream);
kiln_status device_synchronize(kiln_runtime *runtime, kiln_device device, void *stream);
/* The "memory" report. It starts a context, so it covers one GPU. */
kiln_status device_report_memory(kiln_runtime *runtime, kiln_device device, kiln_row_fn row, void *user);

#endif
