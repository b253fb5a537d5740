/* Any text can be sliced for a kernel. The slice only blanks, so that errors keep their lines and columns. */
#include "fuzz.h"

#include "source/slice.h"

static void check_only_blanked(const char *whole_text, const char *sliced) {
    for (; *whole_text; whole_text++, sliced++)
        ENSURE(*sliced == *whole_text || (*sliced == ' ' && *whole_text != '\n'));
    ENSURE(!*sliced);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    text why = TEXT_OF(2 * PATH_BYTES);
    arena memory = {0};
    source_set *files = arena_take(&memory, sizeof *files);
    slice made;
    ENSURE(files);
    files->memory = &memory;
    files->folder = ".";
    save_input("input.cu", data, size);
    const slice_request request = {.files = files,
                                   .main = sources_add(files, "input.cu", &why),
                                   .definitions = "#define __CUDA_ARCH__ 800\n",
                                   .roots = "filters::blur structs negate",
                                   .is_linked = size % 4 == 1,
                                   .has_unread_headers = size % 4 == 2,
                                   .has_device_default = size % 4 == 3};
    ENSURE(request.main ? make_slice(&request, &memory, &made) : why.length > 0);
    if (request.main)
        check_only_blanked(request.main->text, made.sources[request.main - files->sources].text);
    arena_free(&memory);
    return 0;
}
