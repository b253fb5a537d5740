#include "plotfile.h"

#include <stdlib.h>

path level_file(const char *folder, const char *format, ...) {
    text name = TEXT_OF(PATH_BYTES);
    va_list values;
    text_add(&name, LEVEL_FOLDER OS_SEPARATOR);
    va_start(values, format);
    text_add_list(&name, format, values);
    va_end(values);
    return path_join(folder, name.start);
}

kiln_status fail_on_file(const kiln_call *call, kiln_status status, const char *file, const char *format,
                         ...) {
    text message = TEXT_OF(3 * PATH_BYTES);
    va_list values;
    text_add(&message, "%s ", file);
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    return call->host->fail(call, status, message.start);
}

void text_add_box(text *to, const field_mesh *mesh, kiln_box cells) {
    const kiln_box points = points_of(mesh, cells);
    for (int32_t part = 0; part < 3; part++) {
        for (int32_t axis = 0; axis < mesh->dimensions; axis++)
            text_add(to, "%s%" PRId64,
                     axis   ? ","
                     : part ? ") ("
                            : "((",
                     part == 0   ? points.lo[axis]
                     : part == 1 ? points.hi[axis]
                                 : has_axis(mesh->nodal, axis));
    }
    text_add(to, "))");
}

void text_add_fab_line(text *to, const field_mesh *mesh, kiln_box cells, int64_t components) {
    /* IEEE's fields, and little-endian bytes. */
    text_add(to, "FAB ((8, %s)",
             mesh->element_bytes == 8 ? "(64 11 52 0 1 12 0 1023)),(8, (8 7 6 5 4 3 2 1))"
                                      : "(32 8 23 0 1 9 0 127)),(4, (4 3 2 1))");
    text_add_box(to, mesh, cells);
    text_add(to, " %" PRId64 "\n", components);
}

uint64_t checksum_with(uint64_t checksum, const void *data, size_t size) {
    int64_t number, rest = 0;
    size_t at = 0;
    for (; at + sizeof number <= size; at += sizeof number) {
        memcpy(&number, (const char *)data + at, sizeof number);
        checksum = hash_with(checksum, number);
    }
    memcpy(&rest, (const char *)data + at, size - at);
    return hash_with(checksum, rest ^ (int64_t)(size - at) << 56);
}

kiln_status check_same_plotfile(const kiln_call *call, kiln_communicator *ranks, const char *folder,
                                const char *names) {
    const uint64_t checksums[] = {checksum_with(0, folder, strlen(folder)),
                                  names ? checksum_with(0, names, strlen(names)) : 0};
    return check_alike(call, ranks, checksums, sizeof checksums, "folder or list of names");
}

kiln_status read_plotted_field(const kiln_call *call, const kiln_tensor *data, const kiln_tensor *layout,
                               field *found) {
    KILN_TRY(read_field(call, "the array", data, layout, found));
    if (found->element_bytes != found->layout.head->mesh.element_bytes)
        return kiln_fail(call, KILN_INVALID, "the array is %s, but its layout is for another dtype",
                         kiln_dtype_name(data->dtype));
    return KILN_OK;
}

kiln_status fetch_field(const kiln_call *call, const field *cells, field *copy) {
    const layout_head *head = cells->layout.head;
    const int64_t size = head->elements * head->mesh.element_bytes;
    *copy = *cells;
    copy->component_stride = head->elements;
    if ((copy->data = malloc((size_t)(cells->components * size) + 1)) == NULL)
        return out_of_memory(call);
    for (int64_t n = 0; size && n < cells->components; n++)
        KILN_TRY(copy_and_wait(call, (char *)copy->data + n * size,
                               (char *)cells->data + n * cells->component_stride * head->mesh.element_bytes,
                               (uint64_t)size));
    return KILN_OK;
}

char *point_in(const field *copy, int64_t part, int64_t component, const int64_t *point) {
    return (char *)copy->data +
           (component * copy->component_stride + element_at(&copy->layout.host.parts[part], point)) *
               copy->layout.head->mesh.element_bytes;
}
