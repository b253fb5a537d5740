#include "npy.h"

#include <inttypes.h>
#include <kiln/elements.h>
#include <stdlib.h>

#define MAGIC "\x93NUMPY"
#define MAX_DATA_BYTES ((int64_t)64 << 30)
enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 65535, HEADER_ALIGNMENT = 64 };

/* "V2", two opaque bytes, is how NumPy saves the bfloat16 of the ml_dtypes package. */
static const struct {
    const char *code;
    kiln_dtype dtype;
} codes[] = {{"f4", KILN_F32}, {"f2", KILN_F16}, {"f8", KILN_F64},  {"V2", KILN_BF16}, {"i4", KILN_I32},
             {"i8", KILN_I64}, {"i2", KILN_I16}, {"i1", KILN_I8},   {"u1", KILN_U8},   {"b1", KILN_B8},
             {"u4", KILN_U32}, {"c8", KILN_C64}, {"c16", KILN_C128}};

#define REFUSE(why, ...) (text_add(why, __VA_ARGS__), false)

/* ---- The header, a Python dictionary ---- */

typedef struct header {
    kiln_layout layout;
    bool is_big_endian, is_fortran;
} header;

static bool take_token(const char **cursor, const char *token) {
    *cursor += strspn(*cursor, " \t\r\n");
    return take(cursor, token);
}

static bool take_quoted(const char **cursor, word *found) {
    if (!take_token(cursor, "'") && !take_token(cursor, "\""))
        return false;
    const char *end = strchr(*cursor, (*cursor)[-1]);
    if (!end)
        return false;
    *found = (word){*cursor, (int)(end - *cursor)};
    *cursor = end + 1;
    return true;
}

static bool take_dtype(const char **cursor, header *found, text *why) {
    word code;
    if (take_token(cursor, "["))
        return REFUSE(why, "it holds records, not numbers");
    if (!take_quoted(cursor, &code) || !code.length)
        return false;
    const int skipped = strchr("<>|=", code.start[0]) != NULL;
    found->is_big_endian = code.start[0] == '>';
    for (int32_t i = 0; i < COUNT_OF(codes); i++) {
        if (word_is((word){code.start + skipped, code.length - skipped}, codes[i].code)) {
            found->layout.dtype = codes[i].dtype;
            return true;
        }
    }
    return REFUSE(why,
                  "its dtype is '%.*s', but Kiln takes float16 to float64, int8 to int64, uint8, uint32, "
                  "complex64, complex128 and bool",
                  code.length < 32 ? code.length : 32, code.start);
}

static bool take_shape(const char **cursor, kiln_layout *layout, text *why) {
    if (!take_token(cursor, "("))
        return false;
    for (layout->ndim = 0; !take_token(cursor, ")"); layout->ndim++) {
        if (layout->ndim == KILN_MAX_DIMS)
            return REFUSE(why, "it has more than %d axes", KILN_MAX_DIMS);
        if (!take_integer(cursor, &layout->shape[layout->ndim]))
            return false;
        take(cursor, "L"); /* from Python 2 */
        if (!take_token(cursor, ",") && **cursor != ')')
            return false;
    }
    return true;
}

static bool take_entries(const char *cursor, header *found, text *why) {
    int seen = 0;
    if (!take_token(&cursor, "{"))
        return false;
    for (word key; !take_token(&cursor, "}"); take_token(&cursor, ",")) {
        if (!take_quoted(&cursor, &key) || !take_token(&cursor, ":"))
            return false;
        if (word_is(key, "descr")) {
            if (!take_dtype(&cursor, found, why))
                return false;
            seen |= 1;
        } else if (word_is(key, "shape")) {
            if (!take_shape(&cursor, &found->layout, why))
                return false;
            seen |= 2;
        } else {
            found->is_fortran = take_token(&cursor, "True");
            if (!word_is(key, "fortran_order") || (!found->is_fortran && !take_token(&cursor, "False")))
                return false;
            seen |= 4;
        }
    }
    return seen == 7;
}

/* `consumed` receives the bytes before the data. */
static bool read_header(FILE *stream, header *found, int64_t *consumed, text *why) {
    unsigned char start[MAGIC_BYTES + 2] = {0}, digits[4] = {0};
    if (fread(start, sizeof start, 1, stream) != 1 || memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return REFUSE(why, "%s",
                      memcmp(start, "PK", 2) == 0 ? "it is an archive; save each array with numpy.save"
                                                  : "it is not a .npy file");
    const int major = start[MAGIC_BYTES], minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return REFUSE(why, "its format version is %d.%d, but Kiln reads 1.0, 2.0 and 3.0", major, minor);
    const size_t digit_count = major == 1 ? 2 : 4;
    if (fread(digits, digit_count, 1, stream) != 1)
        return REFUSE(why, "it ends inside its header");
    if (digits[2] || digits[3])
        return REFUSE(why, "its header is larger than the limit of %d bytes", MAX_HEADER_BYTES);
    const size_t length = digits[0] | (size_t)digits[1] << 8;
    char dictionary[MAX_HEADER_BYTES + 1];
    if (fread(dictionary, 1, length, stream) != length)
        return REFUSE(why, "it ends inside its header");
    dictionary[length] = '\0';
    *consumed = (int64_t)(sizeof start + digit_count + length);

    const size_t said = why->length;
    if (!take_entries(dictionary, found, why))
        return REFUSE(why, "%s", why->length == said ? "its header is damaged" : "");
    int64_t order[KILN_MAX_DIMS];
    for (int32_t i = 0; i < found->layout.ndim; i++)
        order[i] = found->is_fortran ? found->layout.ndim - 1 - i : i;
    lay_out(&found->layout, order);
    return true;
}

/* ---- The data ---- */

static void swap_bytes(char *data, int64_t total, int64_t size) {
    for (char *element = data; element < data + total; element += size) {
        for (char *low = element, *high = element + size - 1; low < high; low++, high--) {
            const char held = *low;
            *low = *high;
            *high = held;
        }
    }
}

/* `file_bytes` is 0 for a pipe. */
static bool read_stream(FILE *stream, int64_t file_bytes, array *loaded, text *why) {
    header found = {0};
    int64_t consumed;
    extent span;
    if (!read_header(stream, &found, &consumed, why) ||
        extent_of(&(tensor_spec){.layout = found.layout}, &span, why))
        return false;
    if (span.bytes > MAX_DATA_BYTES)
        return REFUSE(why, "its array is larger than the limit of 64 GiB");
    if (file_bytes && file_bytes - consumed != span.bytes)
        return REFUSE(why, "its header promises %" PRId64 " bytes of data, but it has %" PRId64, span.bytes,
                      file_bytes - consumed);
    loaded->layout = found.layout;
    if (!span.bytes)
        return true;
    loaded->data = malloc((size_t)span.bytes);
    if (!loaded->data)
        return REFUSE(why, "out of memory");
    if (fread(loaded->data, (size_t)span.bytes, 1, stream) != 1)
        return REFUSE(why, "%s", ferror(stream) ? os_error().text : "it ends inside its data");
    if (found.is_big_endian)
        swap_bytes(loaded->data, span.bytes,
                   kiln_dtype_bytes(found.layout.dtype) >> is_complex(found.layout.dtype));
    return true;
}

bool npy_read(const char *file, array *loaded, text *why) {
    os_file_info info;
    *loaded = (array){0};
    if (!os_file_info_of(file, &info))
        return REFUSE(why, "%s", os_error().text);
    if (info.is_folder)
        return REFUSE(why, "it is a folder");
    FILE *stream = os_open(file, "rb");
    if (!stream)
        return REFUSE(why, "%s", os_error().text);
    const bool is_read = read_stream(stream, info.bytes, loaded, why);
    fclose(stream);
    if (!is_read) {
        free(loaded->data);
        loaded->data = NULL;
    }
    return is_read;
}

bool array_convert(array *values, kiln_dtype dtype, text *why) {
    const kiln_tensor from = kiln_view(&values->layout, (kiln_device){KILN_CPU, 0}, values->data);
    const int64_t count = kiln_elements(&from);
    if (dtype == from.dtype)
        return true;
    kiln_tensor to = from;
    to.dtype = dtype;
    to.data = count ? malloc((size_t)(count * kiln_dtype_bytes(dtype))) : NULL;
    if (count && !to.data)
        return REFUSE(why, "out of memory");
    for (int64_t i = 0; i < count; i++) {
        const double value = kiln_get(&from, i);
        if (!set_element(&to, i, value, imaginary_part(&from, i))) {
            free(to.data);
            return REFUSE(why, "%s cannot hold %.17g", kiln_dtype_name(dtype), value);
        }
    }
    free(values->data);
    values->data = to.data;
    values->layout.dtype = dtype;
    return true;
}

/* ---- Writing ---- */

static void add_header(text *to, const kiln_layout *layout, kiln_dtype saved) {
    text dictionary = TEXT_OF(512);
    for (int32_t i = 0; i < COUNT_OF(codes); i++)
        if (codes[i].dtype == saved)
            text_add(&dictionary, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                     kiln_dtype_bytes(saved) == 1 ? '|' : '<', codes[i].code);
    for (int32_t axis = 0; axis < layout->ndim; axis++)
        text_add(&dictionary, "%s%" PRId64, axis ? ", " : "", layout->shape[axis]);
    text_add(&dictionary, "%s)}", layout->ndim == 1 ? "," : "");
    const int before = MAGIC_BYTES + 4;
    const int length = ((before + (int)dictionary.length) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - before;
    text_add(to, MAGIC "%c%c%c%c%-*s\n", 1, 0, length & 0xff, length >> 8, length - 1, dictionary.start);
}

bool npy_write(const char *file, const kiln_tensor *tensor, text *why) {
    const bool is_f8 = tensor->dtype == KILN_F8E4M3 || tensor->dtype == KILN_F8E5M2;
    const kiln_dtype saved = tensor->dtype == KILN_BF16 || is_f8 ? KILN_F32 : tensor->dtype;
    const int64_t size = kiln_dtype_bytes(tensor->dtype), saved_size = kiln_dtype_bytes(saved);
    kiln_layout layout = {.dtype = tensor->dtype, .ndim = tensor->ndim};
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        layout.shape[axis] = tensor->shape[axis];
        layout.strides[axis] = kiln_stride(tensor, axis);
    }
    const size_t total = (size_t)(kiln_elements(tensor) * saved_size);
    char *data = calloc(total + 1, 1);
    if (!data)
        return REFUSE(why, "out of memory");
    /* A bf16 is the upper half of its float32. */
    for (walk w = walk_over(&layout); w.left; walk_on(&w))
        if (is_f8)
            kiln_set(&(kiln_tensor){.data = data, .dtype = saved}, w.index, kiln_get(tensor, w.offset));
        else
            memcpy(data + (w.index + 1) * saved_size - size, (char *)kiln_data(tensor) + w.offset * size,
                   (size_t)size);

    text head = TEXT_OF(1024);
    add_header(&head, &layout, saved);
    const bool is_written = write_file(file, (bytes[]){{head.start, head.length}, {data, total}}, 2, why);
    free(data);
    return is_written;
}
