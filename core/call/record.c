#include "call/record.h"

#include "base/error.h"
#include "base/log.h"
#include "base/runtime.h"
#include "base/settings.h"
#include "files.h"
#include "views.h"

#include <inttypes.h>
#include <kiln/elements.h>
#include <stdlib.h>

enum { FILE_BYTES = 16 << 20, LINE_BYTES = 1 << 20, BUCKETS = 4096 };

typedef struct known_line {
    struct known_line *next;
    uint64_t hash;
} known_line;

struct recorder {
    const char *file;
    os_mutex lock; /* guards the rest */
    bool has_read_file, has_stopped;
    known_line *known[BUCKETS];
    char line[LINE_BYTES];
};

kiln_status record_start(kiln_runtime *runtime) {
    const setting *wanted = settings_find(runtime, "kiln", "record");
    if (!wanted || strcmp(wanted->value, "none") == 0)
        return KILN_OK;
    if ((runtime->recorder = arena_take(&runtime->memory, sizeof(recorder))) == NULL)
        return OUT_OF_MEMORY();
    runtime->recorder->file = wanted->value;
    return KILN_OK;
}

/* ---- A call as text ---- */

static void add_integers(text *to, const char *open, const int64_t *integers, int64_t count,
                         const char *close) {
    text_add(to, "%s", open);
    for (int64_t i = 0; i < count && !to->cut; i++)
        text_add(to, "%s%" PRId64, i ? "," : "", integers[i]);
    text_add(to, "%s", close);
}

/* Stricter than is_row_major: a provider may choose its kernel by the stride of an axis of one element. */
static bool has_default_strides(const kiln_tensor *tensor) {
    uint64_t stride = 1;
    for (int32_t axis = tensor->ndim - 1; axis >= 0 && tensor->strides; axis--) {
        if ((uint64_t)tensor->strides[axis] != stride)
            return false;
        stride *= tensor->shape[axis] > 1 ? (uint64_t)tensor->shape[axis] : 1;
    }
    return true;
}

/* Alignment decides how wide a kernel's loads are. Beyond 16 bytes, the host's own is chance. */
static uint64_t elements_past_alignment(const kiln_tensor *tensor) {
    const uint64_t size = (uint64_t)kiln_dtype_bytes(tensor->dtype);
    uint64_t lowest = (uintptr_t)tensor->data + tensor->byte_offset;
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        if (kiln_stride(tensor, axis) < 0)
            lowest += (uint64_t)kiln_stride(tensor, axis) * (uint64_t)(tensor->shape[axis] - 1) * size;
    return lowest % (tensor->device.type == KILN_CPU ? 16 : 256) / size;
}

/* A provider can read a tensor that is on the host while it chooses its kernels, so those keep their values.
 */
static void add_tensor(text *to, const kiln_tensor *tensor, uint32_t flags) {
    const int64_t count = kiln_elements(tensor);
    text_add(to, "%s", kiln_dtype_name(tensor->dtype));
    add_integers(to, "[", tensor->shape, tensor->ndim, "]");
    if (!has_default_strides(tensor))
        add_integers(to, ":strides(", tensor->strides, tensor->ndim, ")");
    if (count && elements_past_alignment(tensor))
        text_add(to, ":offset(%" PRIu64 ")", elements_past_alignment(tensor));
    if (!count || (flags & (KILN_ON_HOST | KILN_OUT)) != KILN_ON_HOST)
        return;
    for (int64_t i = 0; i < count && !to->cut; i++) {
        text_add(to, "%s", i ? "," : ":values(");
        if (tensor->dtype == KILN_I64)
            text_add(to, "%" PRId64, ((const int64_t *)kiln_data(tensor))[kiln_offset(tensor, i)]);
        else
            text_add_real(to, kiln_get(tensor, kiln_offset(tensor, i)));
    }
    text_add(to, ")");
}

static bool is_same_tensors(const kiln_value *a, const kiln_value *b) {
    const uint32_t count = kiln_tensor_count(a);
    bool is_same = count && a->kind == b->kind && count == kiln_tensor_count(b);
    for (uint32_t item = 0; item < count && is_same; item++) {
        const kiln_tensor *one = &a->as.tensor[item], *other = &b->as.tensor[item];
        is_same = one->data && other->data && one->dtype == other->dtype && is_same_view(one, other);
    }
    return is_same;
}

static void add_tensors(text *to, const kiln_op *op, const kiln_value *args, int32_t param) {
    const bool is_list = args[param].kind == KILN_TENSORS;
    for (int32_t earlier = 0; earlier < param; earlier++) {
        if (is_same_tensors(&args[earlier], &args[param])) {
            text_add(to, "@%s", op->rules[earlier].param.name);
            return;
        }
    }
    text_add(to, "%s", is_list ? "{" : "");
    for (uint32_t item = 0; item < kiln_tensor_count(&args[param]); item++) {
        text_add(to, "%s", item ? "," : "");
        add_tensor(to, &args[param].as.tensor[item], op->rules[param].param.flags);
    }
    text_add(to, "%s", is_list ? "}" : "");
}

/* A case has no escapes. */
static bool add_quoted(text *to, const char *string, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (!string[i] || strchr("\"\r\n", string[i]))
            return false;
    text_add(to, "\"%.*s\"", (int)(length < LINE_BYTES ? length : LINE_BYTES), length ? string : "");
    return true;
}

static bool add_argument(text *to, const kiln_op *op, const kiln_value *args, int32_t param) {
    const kiln_value *value = &args[param];
    text_add(to, " %s=", op->rules[param].param.name);
    switch (value->kind) {
    case KILN_STRING:
        return add_quoted(to, value->as.string, strlen(value->as.string));
    case KILN_BYTES:
        return add_quoted(to, value->as.bytes, value->count);
    case KILN_BOOL:
        text_add(to, "%s", value->as.integer ? "true" : "false");
        break;
    case KILN_INT:
        text_add(to, "%" PRId64, value->as.integer);
        break;
    case KILN_FLOAT:
        text_add_real(to, value->as.real);
        break;
    case KILN_INTS:
        add_integers(to, "(", value->as.ints, value->count, ")");
        break;
    default:
        add_tensors(to, op, args, param);
    }
    return !to->cut;
}

/* A call that no case can express becomes a comment. Callbacks are for the CPU, and are left out. */
static text line_for(recorder *into, const kiln_op *op, const kiln_value *args) {
    const text empty = {into->line, LINE_BYTES - 1, 0, false}; /* with room for the line's end */
    text line = empty;
    text_add(&line, "%s", op->schema.name);
    for (int32_t param = 0; param < op->param_count; param++) {
        if (args[param].kind == KILN_NONE || args[param].kind == KILN_CALLBACK ||
            (add_argument(&line, op, args, param) && !line.cut))
            continue;
        line = empty;
        text_add(&line, "# a call of %s is not recorded, since a case cannot hold its argument %s",
                 op->schema.name, op->rules[param].param.name);
        break;
    }
    return line;
}

/* ---- The file ---- */

/* Whether the line is new. For want of memory it may be new twice, which does no harm. */
static bool learn(kiln_runtime *runtime, const char *line, size_t length) {
    uint64_t hash = 0xcbf29ce484222325u;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)line[i]) * 0x100000001b3u;
    known_line **bucket = &runtime->recorder->known[(hash >> 32) % BUCKETS];
    for (const known_line *each = *bucket; each; each = each->next)
        if (each->hash == hash)
            return false;
    known_line *added = arena_take(&runtime->memory, sizeof *added);
    if (added) {
        *added = (known_line){*bucket, hash};
        *bucket = added;
    }
    return true;
}

/* In one write, so that the lines of several processes do not mix. */
static bool append(const char *file, const char *line, size_t length, text *why) {
    os_file_info info;
    if (os_file_info_of(file, &info) && info.bytes + (int64_t)length > FILE_BYTES) {
        text_add(why, "it would pass the limit of %d bytes", FILE_BYTES);
        return false;
    }
    FILE *stream = os_open(file, "ab");
    const bool is_written =
        stream && setvbuf(stream, NULL, _IONBF, 0) == 0 && fwrite(line, length, 1, stream);
    if (!is_written)
        text_add(why, "%s", os_error().text);
    if (stream)
        fclose(stream);
    return is_written;
}

static bool learn_file(kiln_runtime *runtime, const char *file, text *why) {
    os_file_info info;
    bytes content;
    if (!os_file_info_of(file, &info) || !info.bytes)
        return true;
    if (!read_file(file, FILE_BYTES, &content, why))
        return false;
    for (const char *line = content.start; *line; line += strspn(line, "\r\n")) {
        const size_t length = strcspn(line, "\r\n");
        learn(runtime, line, length);
        line += length;
    }
    const bool is_ended = !content.size || content.start[content.size - 1] == '\n';
    free(content.start);
    return is_ended || append(file, "\n", 1, why);
}

static bool write_call(recorder *into, const kiln_op *op, const kiln_value *args, text *why) {
    if (!into->has_read_file && !learn_file(op->runtime, into->file, why))
        return false;
    into->has_read_file = true;
    const text line = line_for(into, op, args);
    if (!learn(op->runtime, line.start, line.length))
        return true;
    if (line.start[0] == '#')
        log_message(op->runtime, KILN_WARNING, "%s", line.start + 2);
    line.start[line.length] = '\n';
    return append(into->file, line.start, line.length + 1, why);
}

void record_call(const kiln_op *op, const kiln_value *args) {
    recorder *into = op->runtime->recorder;
    text why = TEXT_OF(256);
    lock_and_defer_log(&into->lock);
    if (!into->has_stopped && !write_call(into, op, args, &why)) {
        into->has_stopped = true;
        log_message(op->runtime, KILN_WARNING, "no more calls are recorded in %s: %s", into->file, why.start);
    }
    unlock_and_flush_log(&into->lock);
}
