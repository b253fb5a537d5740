/* What the shim uses of DLPack 1.x. kiln_tensor has the layout of DLTensor. */
#ifndef KILN_SHIM_DLPACK_H
#define KILN_SHIM_DLPACK_H

#include <kiln/kiln.h>

enum { DLPACK_PINNED = 3, DLPACK_MANAGED = 13 }; /* device types */
enum { DLPACK_READ_ONLY = 1, DLPACK_COPIED = 2 };

/* DLManagedTensorVersioned */
typedef struct dlpack_managed {
    uint32_t major_version, minor_version;
    void *manager;
    void (*deleter)(struct dlpack_managed *self);
    uint64_t flags;
    kiln_tensor tensor;
} dlpack_managed;

/* DLPackExchangeAPI. Only `allocate` may be called without the GIL. */
typedef struct dlpack_exchange {
    uint32_t major_version, minor_version;
    const struct dlpack_exchange *older;
    int (*allocate)(kiln_tensor *prototype, dlpack_managed **result, void *user,
                    void (*complain)(void *user, const char *kind, const char *message));
    void (*from_object)(void);
    void (*to_object)(void);
    int (*view)(void *array, kiln_tensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} dlpack_exchange;

#endif
