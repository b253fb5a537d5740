/* A .npy file is refused with a reason, or survives being written and read again. */
#include "fuzz.h"

#include "npy.h"

#include <kiln/elements.h>

static void check_round_trip(const array *loaded) {
    const kiln_device cpu = {KILN_CPU, 0};
    const kiln_tensor first = kiln_view(&loaded->layout, cpu, loaded->data);
    text why = TEXT_OF(1024);
    array again;
    ENSURE(npy_write("again.npy", &first, &why) && npy_read("again.npy", &again, &why));
    const kiln_tensor second = kiln_view(&again.layout, cpu, again.data);
    ENSURE(first.ndim == second.ndim &&
           memcmp(first.shape, second.shape, (size_t)first.ndim * sizeof(int64_t)) == 0);
    for (int64_t i = 0; i < kiln_elements(&first); i++) {
        const double before = kiln_get(&first, kiln_offset(&first, i)), after = kiln_get(&second, i);
        ENSURE(before == after || (before != before && after != after));
    }
    os_remove("again.npy");
    free(again.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    text why = TEXT_OF(1024);
    const char *name;
    array loaded;
    if (!npy_read(save_input("input.npy", data, size).text, &loaded, &why)) {
        ENSURE(why.length);
        return 0;
    }
    check_round_trip(&loaded);
    ENSURE(array_convert(&loaded, kiln_dtype_at((int32_t)(size % 10), &name), &why) || why.length);
    free(loaded.data);
    return 0;
}
