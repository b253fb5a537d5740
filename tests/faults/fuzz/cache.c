/* A cache entry is a miss, or exactly what was stored. No fuzzer can guess a checksum, so the input serves
 * three ways: as a whole file, as an entry that the cache seals, and as damage to that entry. */
#include "fuzz.h"

#include "jit/cache.h"

static const kiln_source sources[] = {{"empty.cu", ""}, {0}};
static const kiln_kernel kernel = KILN_KERNEL("empty", "empty.cu", sources);
static const cache_key variant = {&kernel, NULL, 80, false};

static void note_entry(void *file, const char *name) {
    *(path *)file = path_join("cache", name);
}

static void expect(kiln_runtime *runtime, const char *file, const void *content, size_t size,
                   const image *stored) {
    const size_t stored_size = sizeof *stored + stored->code_bytes;
    save_input(file, content, size);
    image *found = cache_load(runtime, &variant, NULL, 0, &TEXT_OF(256), &(path){{0}});
    ENSURE((found != NULL) == (size == stored_size && memcmp(content, stored, size) == 0));
    ENSURE(!found || memcmp(found, stored, size) == 0);
    free(found);
    free(cache_load(runtime, &variant, NULL, 12080, &TEXT_OF(256), &(path){{0}}));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static kiln_runtime *runtime;
    static const compiler with = {.version = 13000};
    const size_t whole_size = size > sizeof(image) ? size : sizeof(image) + 1;
    image *stored = calloc(1, whole_size);
    uint8_t *damaged = malloc(whole_size);
    path file = {{0}};
    ENSURE(stored && damaged);
    runtime = runtime ? runtime : bare_runtime("cache");
    memcpy(stored, data, size);
    stored->code_bytes = whole_size - sizeof *stored;
    stored->name_bytes %= stored->code_bytes + 1;
    cache_store(runtime, &variant, &with, stored);
    os_list("cache", note_entry, &file);
    expect(runtime, file.text, stored, whole_size, stored);
    if (size >= 4) {
        memcpy(damaged, stored, whole_size);
        damaged[(data[0] | (size_t)data[1] << 8) % whole_size] ^= data[2];
        expect(runtime, file.text, damaged, whole_size - data[3] % (data[3] < 128 ? 1 : sizeof(image)),
               stored);
    }
    expect(runtime, file.text, data, size, stored);
    os_remove(file.text);
    free(damaged);
    free(stored);
    return 0;
}
