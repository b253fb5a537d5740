/* Has the compiler describe a kernel's parameters, through kernels/source/signature.cuh, and reads the
 * description. */
#include "source.h"

#include <stdlib.h>

#define MAIN_FILE "kiln-files/launch.cu"
#define DEVICE_DEFAULT "--device-as-default-execution-space"
#define LAYOUT_MARK "kiln_layoutIJ"

/* ---- Writing. The text is written twice: once to learn its length. ---- */

typedef struct writer {
    const source_op *op;
    const launch *launch;
    char *start; /* NULL the first time */
    size_t length, capacity;
    int32_t place_count;
    const slice *sliced;
} writer;

PRINTF_FORMAT(2) static void put(writer *to, const char *format, ...) {
    va_list values;
    va_start(values, format);
    to->length += (size_t)vsnprintf(to->start ? to->start + to->length : NULL,
                                    to->start ? to->capacity - to->length : 0, format, values);
    va_end(values);
}

/* So that the compiler blames the manifest's line. Cache keys must not depend on its folder, nor on the name
 * that a host gives one in memory. */
static void put_origin(writer *to) {
    const char *origin = to->launch->origin, *colon = strrchr(origin, ':');
    text name = TEXT_OF(PATH_BYTES);
    path file = path_of(origin);
    file.text[colon - origin < PATH_BYTES ? colon - origin : 0] = '\0';
    text_add_literal(&name, to->op->files.in_memory ? "manifest" : path_name(file.text));
    put(to, "\n#line %s %s\n", colon + 1, name.start);
}

static void put_embedded(writer *to, const char *name) {
    const kiln_source *file = source_sources;
    while (strcmp(file->name, name) != 0)
        file++;
    put(to, "#line 1 \"%s\"\n%s", name, file->text);
}

/* Puts "BEFORE0AFTER, BEFORE1AFTER" and so on. */
static void put_each(writer *to, const char *before, int32_t count, const char *after) {
    for (int32_t i = 0; i < count; i++)
        put(to, "%s%s%d%s", i ? ", " : "", before, i, after);
}

static int32_t length_of(const argument *list) {
    return list ? 1 + length_of(list->next) : 0;
}

/* Members that are left out are zero, which would be wrong where the struct has values of its own for them.
 */
static void put_check_of_defaults(writer *to, const argument *given, int32_t place) {
    put(to,
        "template <typename kiln_T, typename = void> constexpr bool kiln_has_more%d = false; template "
        "<typename kiln_T> constexpr bool kiln_has_more%d<kiln_T, decltype(void(kiln_T{{}",
        place, place);
    for (const argument *each = given->members; each; each = each->next)
        put(to, ", {}");
    put(to, "}))> = true;");
    put_origin(to);
    put(to,
        "static_assert(__is_trivially_constructible(kiln_place%d::kiln_type) || "
        "!kiln_has_more%d<kiln_place%d::kiln_type>, \"%s has default values, so each of its members must be "
        "given\");",
        place, place, place, given->title);
}

static void put_list_of_members(writer *to, const argument *given, int32_t place) {
    const int32_t count = length_of(given->members);
    put(to, "template <typename kiln_T> __device__ auto kiln_unpack%d(kiln_T *kiln_all) { auto &[", place);
    put_each(to, "kiln_", count, "");
    put(to, "] = *kiln_all; /* a bit-field has no address, and cannot be given */ return kiln_list<");
    put_each(to, "kiln_pointee_t<decltype(&kiln_", count, ")>");
    put(to, ">(); } typedef decltype(kiln_unpack%d((kiln_place%d::kiln_type *)0)) kiln_members%d;", place,
        place, place);
    put_origin(to);
    put(to,
        "static_assert(kiln_members%d::kiln_fills<kiln_place%d::kiln_type, %d>, \"%s has an unusual layout. "
        "Name "
        "its members, as in {.x = 1}\");",
        place, place, to->sliced->has_aligned_member, given->title);
}

/* Each argument and member gets a type kiln_placeN, numbered in the order in which they are written. */
static void put_places(writer *to, const argument *list, int32_t outer) {
    for (int32_t i = 0; list; list = list->next, i++) {
        const int32_t place = to->place_count++;
        put_origin(to);
        if (outer < 0)
            put(to, "typedef kiln_parameters::kiln_parameter<%d> kiln_place%d; ", i, place);
        else if (list->member)
            put(to, "struct kiln_place%d { KILN_MEMBER(kiln_place%d, %s); }; ", place, outer, list->member);
        else
            put(to, "typedef kiln_members%d::kiln_member<kiln_place%d, %d> kiln_place%d; ", outer, outer, i,
                place);
        if (list->kind != STRUCT_ARGUMENT)
            continue;
        (list->members && !list->members->member ? put_list_of_members : put_check_of_defaults)(to, list,
                                                                                                place);
        put_places(to, list->members, place);
    }
}

static void put_descriptions(writer *to, const argument *list) {
    for (; list; list = list->next) {
        const int32_t place = to->place_count++;
        if (list->kind == STRUCT_ARGUMENT)
            put_descriptions(to, list->members);
        else
            put(to, ", KILN_DESCRIBE(kiln_place%d)", place);
    }
}

/* NVIDIA's header for a dtype is included only by the variants that have it, and the prelude has types of its
 * own. */
static void put_headers_of_elements(writer *to) {
    static const struct {
        kiln_dtype dtype;
        const char *header;
    } all[] = {{KILN_F16, "cuda_fp16.h"},
               {KILN_BF16, "cuda_bf16.h"},
               {KILN_F8E4M3, "cuda_fp8.h"},
               {KILN_F8E5M2, "cuda_fp8.h"}};
    for (int32_t i = 0; i < COUNT_OF(all); i++) {
        put(to, "#if %s(0", strstr(to->launch->name, "cuda_element") ? "" : "!defined(ROLLED) && ");
        for (int32_t slot = next_slot(to->op, -1); slot >= 0; slot = next_slot(to->op, slot))
            if (to->op->details[slot].constant)
                put(to, " || K_%s == %u", to->op->details[slot].constant, all[i].dtype);
        put(to, ")\n#include <%s>\n#endif\n", all[i].header);
    }
}

static void put_main_file(writer *to) {
    const launch *subject = to->launch;
    const int32_t count = subject->argument_count;
    const bool names_element = strstr(subject->name, "element") && strchr(subject->name, '<');
    put(to, "%s#include <%s>\n", to->sliced->needs_implicit_header ? "#include <cuda_runtime.h>\n" : "",
        subject->source->name);
    if (names_element)
        put_headers_of_elements(to);
    put_embedded(to, "source/signature.cuh");
    if (names_element)
        put_embedded(to, "source/element.cuh");
    /* Among overloads, the one with as many parameters as the line passes. */
    put(to, "template <%s", count ? "" : "int = 0");
    put_each(to, "typename kiln_T", count, "");
    put(to, "> __device__ constexpr auto kiln_choose(void (*kiln_kernel)(");
    put_each(to, "kiln_T", count, "");
    put(to, "), int) { return kiln_kernel; }\nnamespace kiln_launch {");
    put_origin(to);
    put(to,
        "constexpr auto kiln_kernel = ::kiln_choose(%s, 0); /* a template needs all of its arguments, and an "
        "overload may need a cast */\n}",
        subject->name);
    put_origin(to);
    put(to, "typedef decltype(kiln_parameters_of(kiln_launch::kiln_kernel)) kiln_parameters;");
    put_origin(to);
    put(to,
        "static_assert(kiln_parameters::kiln_count == %d, \"%s must have the %d parameters that this line "
        "passes\");",
        count, subject->kernel.entry, count);
    to->place_count = 0;
    put_places(to, subject->arguments, -1);
    put(to, "\nconstexpr char *kiln_description = &kiln_layout<%d", count);
    for (int32_t i = 0; i < count; i++)
        put(to, ", sizeof(kiln_parameters::kiln_at<%d>::kiln_type)", i);
    to->place_count = 0;
    put_descriptions(to, subject->arguments);
    put(to, ">;\n");
}

/* What the files get from the prelude, the constants and -D. */
static void put_definitions(writer *to) {
    put(to, "#define DEVICE __device__\n#define KERNEL(...) __global__\n#define C10_HOST __host__\n"
            "#define DYNAMIC_SHARED(type, name) __shared__ type name[]\n");
    for (int32_t i = 0; i < to->op->constant_count; i++)
        put(to, "#define K_%s 0\n", to->op->constants[i]);
    for (const char *const *option = to->op->options; *option; option++) {
        const char *name = starts_with(*option, "-D")               ? *option + 2
                           : starts_with(*option, "--define-macro") ? *option + 14
                                                                    : NULL;
        if (!name)
            continue;
        name += *name == '=';
        const int length = (int)strcspn(name, "=");
        put(to, "#define %.*s %s\n", length, name, name + length + (name[length] == '='));
    }
}

static void put_roots(writer *to) {
    put(to, "%s", to->launch->name);
    for (int32_t slot = next_slot(to->op, -1); slot >= 0; slot = next_slot(to->op, slot))
        if (to->op->details[slot].global)
            put(to, " %s", to->op->details[slot].global);
}

static const char *written_by(void (*write)(writer *), writer to) {
    writer trial = to;
    write(&trial);
    if ((to.start = arena_take(to.op->files.memory, to.capacity = trial.length + 1)) != NULL)
        write(&to);
    return to.start;
}

static bool has_device_default(const source_op *op) {
    for (int32_t i = 0; i < op->option_count; i++)
        if (strcmp(op->options[i], "-default-device") == 0 || strcmp(op->options[i], DEVICE_DEFAULT) == 0)
            return true;
    return false;
}

kiln_status write_sources(const reader *line, launch *into) {
    static const char *const names[] = {"kiln_launch::kiln_kernel", "kiln_description", NULL};
    source_op *op = line->op;
    writer blank = {.op = op, .launch = into};
    const slice_request request = {&op->files,
                                   into->source,
                                   written_by(put_definitions, blank),
                                   written_by(put_roots, blank),
                                   op->part_count > 0,
                                   op->has_unread_headers,
                                   has_device_default(op)};
    slice made;
    if (!request.definitions || !request.roots || !make_slice(&request, line->memory, &made))
        return OUT_OF_MEMORY(line);
    /* What is left unmarked is constexpr, which nvcc lets kernels call under PyTorch's options. */
    op->options[op->option_count] = request.has_device_default ? NULL : DEVICE_DEFAULT;
    into->variables = made.variables;
    into->kernel.sources = made.sources;
    if (!into->source)
        return KILN_OK;
    into->kernel.file = MAIN_FILE;
    into->kernel.names = names;
    blank.sliced = &made;
    made.sources[op->files.count] = (kiln_source){MAIN_FILE, written_by(put_main_file, blank)};
    return made.sources[op->files.count].text ? KILN_OK : OUT_OF_MEMORY(line);
}

/* ---- Reading ---- */

/* The next "Li12E" of a mangled name, or -1. */
static int32_t take_number(const char **cursor) {
    char *end = NULL;
    const long value = *cursor && starts_with(*cursor, "Li") ? strtol(*cursor + 2, &end, 10) : -1;
    *cursor = end && *end == 'E' && value >= 0 && value <= INT32_MAX ? end + 1 : NULL;
    return *cursor ? (int32_t)value : -1;
}

static int64_t end_of(const receiver *place) {
    return (int64_t)place->offset + (place->kind == NUMBER_TYPE    ? kiln_dtype_bytes(place->dtype)
                                     : place->kind == POINTER_TYPE ? 8
                                     : place->kind == ACCESSOR_TYPE
                                         ? 8 + 2 * (int64_t)place->detail * place->bytes
                                         : 0);
}

/* Each parameter starts on 16 bytes in the buffer. */
static bool parse_signature(const launch *subject, signature *into) {
    const char *mark = strstr(into->lowered, LAYOUT_MARK), *cursor = mark ? mark + strlen(LAYOUT_MARK) : NULL;
    int32_t total = 0;
    bool is_sound = take_number(&cursor) == subject->argument_count;
    for (int32_t i = 0; is_sound && i < subject->argument_count; i++) {
        const int32_t size = take_number(&cursor);
        is_sound = size >= 0 && size <= MAX_PARAMETER_BYTES && (total += size) <= MAX_PARAMETER_BYTES;
        into->starts[i + 1] = is_sound ? into->starts[i] + (size + 15) / 16 * 16 : 0;
    }
    for (int32_t i = 0; is_sound && i < subject->value_count; i++) {
        const int32_t position = subject->values[i]->position;
        receiver *place = &into->receivers[i];
        place->offset = take_number(&cursor);
        place->kind = take_number(&cursor) & 3;
        place->dtype = (kiln_dtype)take_number(&cursor);
        place->bytes = take_number(&cursor);
        place->detail = take_number(&cursor);
        is_sound = cursor && end_of(place) <= into->starts[position + 1] - into->starts[position];
    }
    return is_sound;
}

/* Nothing tells a prebuilt kernel's types, so the line's own are trusted. */
static void assume_signature(const source_op *op, const launch *subject, signature *into) {
    for (int32_t i = 0; i < subject->value_count; i++) {
        const argument *value = subject->values[i];
        const kiln_dtype dtype = value->cast                       ? value->cast
                                 : value->kind != INTEGER_ARGUMENT ? KILN_F32
                                 : is_lone_bool(op, &value->value) ? KILN_B8
                                                                   : KILN_I64;
        const bool is_pointer = value->kind == TENSOR_ARGUMENT || value->kind == NULL_POINTER;
        into->receivers[i] =
            is_pointer ? (receiver){0, POINTER_TYPE, 0, 1, 1} : (receiver){0, NUMBER_TYPE, dtype, 0, 0};
        into->starts[i + 1] = into->starts[i] + 16;
    }
}

static const signature *known_signature(launch *subject, const char *lowered) {
    const signature *each = os_load_acquire(&subject->signatures);
    while (each && each->lowered != lowered)
        each = each->next;
    return each;
}

static kiln_status add_signature(const scope *context, launch *subject, const char *lowered) {
    const kiln_call *call = context->call;
    const char *entry = subject->kernel.entry;
    signature *added = arena_take(context->op->files.memory,
                                  sizeof *added + (size_t)subject->value_count * sizeof(receiver));
    if (!added)
        return kiln_fail(call, KILN_FAILED, "out of memory");
    added->lowered = lowered;
    if (lowered)
        KILN_TRY(call->host->lowered_name(call, &subject->kernel, context->constants, 0, &entry));
    added->is_extern_c = strcmp(entry, subject->kernel.entry) == 0;
    if (!lowered)
        assume_signature(context->op, subject, added);
    else if (!parse_signature(subject, added))
        return kiln_fail(call, KILN_FAILED, "%s: the compiler did not describe the parameters of %s",
                         subject->origin, subject->kernel.entry);
    os_mutex *lock = (os_mutex *)&context->op->lock;
    os_lock(lock);
    added->next = os_load_acquire(&subject->signatures);
    os_store_release(&subject->signatures, added);
    os_unlock(lock);
    return KILN_OK;
}

kiln_status find_signature(const scope *context, launch *wanted, const signature **found) {
    const kiln_call *call = context->call;
    const char *lowered = NULL;
    const kiln_status status =
        wanted->source ? call->host->lowered_name(call, &wanted->kernel, context->constants, 1, &lowered)
                       : KILN_OK;
    if (status != KILN_OK)
        return blame(call, wanted->origin, status);
    if (!known_signature(wanted, lowered))
        KILN_TRY(add_signature(context, wanted, lowered));
    *found = known_signature(wanted, lowered);
    return KILN_OK;
}
