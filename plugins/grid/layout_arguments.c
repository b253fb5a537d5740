/* Reads the layouts that callers pass. */
#include "layout.h"

/* The head of the first format, which files of recorded calls hold. Its three tables are as they are now. */
typedef struct first_head {
    int64_t signature, elements, element_bytes, ghosts, dimensions;
    int64_t box_count, piece_count, patch_count, piece_size[3], unused;
    uint64_t domain_hash, boxes_hash;
    kiln_box hull;
} first_head;

#define FIRST_SIGNATURE 0x316469726720216b

static layout_head converted(const first_head *old) {
    return (layout_head){
        .elements = old->elements,
        .box_count = old->box_count,
        .piece_count = old->piece_count,
        .mesh = {.dimensions = old->dimensions, .ghosts = old->ghosts, .count = old->box_count},
        .exchange.patches[LOCAL] = old->patch_count,
        .piece_size = {old->piece_size[0], old->piece_size[1], old->piece_size[2]},
        .domain_hash = old->domain_hash,
        .boxes_hash = old->boxes_hash,
        .hull = old->hull};
}

static layout_tables tables_in(const field_layout *layout, const kiln_tensor *words) {
    if (layout->head != &layout->converted)
        return tables_at(layout->head, kiln_data(words));
    layout_tables tables = tables_at(
        layout->head, (void *)((uintptr_t)kiln_data(words) + sizeof(first_head) - sizeof(layout_head)));
    tables.boxes = NULL;
    return tables;
}

/* False unless the tensor holds a whole layout. */
static bool find_head(const kiln_tensor *layout, field_layout *found) {
    const int64_t *words = kiln_data(layout);
    if (!layout->data || layout->ndim != 1 || kiln_stride(layout, 0) != 1)
        return false;
    const uint64_t size = (uint64_t)layout->shape[0] * sizeof *words;
    found->head = kiln_data(layout);
    if (size >= sizeof(layout_head) && *words == LAYOUT_SIGNATURE)
        return size == layout_bytes(found->head);
    if (size < sizeof(first_head) || *words != FIRST_SIGNATURE)
        return false;
    found->converted = converted(kiln_data(layout));
    found->head = &found->converted;
    return (uintptr_t)tables_in(found, layout).neighbours == (uintptr_t)words + size;
}

static kiln_status read_host_layout(const kiln_call *call, const char *what, const kiln_tensor *layout,
                                    const kiln_tensor *data, field_layout *found) {
    if (!find_head(layout, found)) {
        kiln_fail(call, KILN_INVALID, "%s is not a field: it has no layout from grid.layout", what);
        return KILN_INVALID;
    }
    const int64_t elements = found->head->elements;
    found->host = found->device = tables_in(found, layout);
    if (data && (data->ndim != 2 || data->shape[0] > MAX_COMPONENTS || data->shape[1] != elements ||
                 (elements && kiln_stride(data, 1) != 1)))
        return kiln_fail(call, KILN_INVALID,
                         "%s must have the shape (components, %" PRId64
                         ") that its layout needs, without gaps",
                         what, elements);
    return KILN_OK;
}

kiln_status read_layout(const kiln_call *call, const char *what, const kiln_tensor *layout,
                        const kiln_tensor *table, const kiln_tensor *data, field_layout *found) {
    KILN_TRY(read_host_layout(call, what, layout, data, found));
    if (!call->gpu)
        return KILN_OK;
    if (!table || table->shape[0] != layout->shape[0] || kiln_stride(table, 0) != 1 ||
        (uintptr_t)kiln_data(table) % 16)
        return kiln_fail(call, KILN_INVALID, "%s needs a copy of its layout on the GPU, aligned to 16 bytes",
                         what);
    found->device = tables_in(found, table);
    return KILN_OK;
}

void attach_data(field *to, const kiln_tensor *data) {
    to->data = kiln_data(data);
    to->components = data->shape[0];
    to->component_stride = kiln_stride(data, 0);
    to->stride_i = 1;
    to->element_bytes = kiln_dtype_bytes(data->dtype);
}

kiln_status read_field(const kiln_call *call, const char *what, const kiln_tensor *data,
                       const kiln_tensor *layout, field *found) {
    KILN_TRY(read_host_layout(call, what, layout, data, &found->layout));
    attach_data(found, data);
    if (!found->layout.host.boxes)
        return kiln_fail(call, KILN_INVALID, "%s has a layout from an earlier release. Make the field again",
                         what);
    return KILN_OK;
}
