/* grid.layout. The plan is made twice: to count the rows of its tables, and to fill them. */
#include "layout.h"

#include "boxes.h"

#include <stdlib.h>

enum { MAX_BOXES = 1 << 20, MAX_GHOSTS = 32, MAX_COMPONENTS = 65535, MAX_ROWS = 1 << 24 };

/* A row's first cell after the ghosts starts a sector of the GPU's memory. A loop then writes whole sectors,
 * which need not be read first. */
enum { SECTOR_BYTES = 32 };

typedef struct plan {
    const kiln_call *call;
    kiln_box domain;
    bool periodic[3];
    tree_node *tree;
    kiln_box *boxes;
    array_part *parts;
    layout_head head;
    layout_tables tables; /* NULL while counting */
    int32_t receiver;     /* the box whose neighbours are sought, and how far its image is from it */
    int64_t shift[3];
} plan;

static kiln_status check_range(const kiln_call *call, int64_t given, const char *name, int32_t low,
                               int32_t high) {
    if (given < low || given > high)
        return kiln_fail(call, KILN_INVALID, "%s must be from %d to %d, but is %" PRId64, name, low, high,
                         given);
    return KILN_OK;
}

static kiln_status read_mesh(const kiln_call *call, plan *made) {
    const layout_args args = layout_args_of(call);
    const kiln_value *periodic = &args.periodic;
    const char *name = args.dtype;
    const kiln_dtype dtype = kiln_dtype_named(name, strlen(name));
    const int64_t count = args.boxes.count / 6;
    KILN_TRY(read_box(call, args.lo, args.hi, &made->domain));
    KILN_TRY(check_range(call, args.dimensions, "dimensions", 1, 3));
    KILN_TRY(check_range(call, args.ghosts, "ghosts", 0, MAX_GHOSTS));
    KILN_TRY(check_range(call, args.components, "components", 1, MAX_COMPONENTS));
    if (kiln_dtype_bytes(dtype) < 4)
        return kiln_fail(call, KILN_INVALID, "dtype must be f32, f64, i32 or i64, but is %s", name);
    if (periodic->count > 3)
        return kiln_fail(call, KILN_INVALID, "periodic has %u axes, but may have 3", periodic->count);
    if (args.boxes.count % 6)
        return kiln_fail(call, KILN_INVALID, "boxes needs six numbers for each box");
    if (count < 1 || count > MAX_BOXES)
        return kiln_fail(call, count ? KILN_UNSUPPORTED : KILN_INVALID,
                         "a mesh needs from 1 to %d boxes, but has %" PRId64, MAX_BOXES, count);
    for (uint32_t axis = 0; axis < periodic->count; axis++)
        made->periodic[axis] = periodic->as.ints[axis] != 0;
    made->head = (layout_head){.signature = LAYOUT_SIGNATURE,
                               .element_bytes = kiln_dtype_bytes(dtype),
                               .ghosts = args.ghosts,
                               .dimensions = args.dimensions,
                               .box_count = count};
    return KILN_OK;
}

static uint64_t hash_with(uint64_t hash, const kiln_box *box) {
    for (int32_t at = 0; at < 6; at++) {
        hash = (hash + (uint64_t)(at < 3 ? box->lo : box->hi)[at % 3] + 1) * 0x9e3779b97f4a7c15u;
        hash ^= hash >> 29;
    }
    return hash;
}

static kiln_status read_boxes(plan *made) {
    const int64_t *given = layout_args_of(made->call).boxes.as.ints;
    for (int32_t n = 0; n < made->head.box_count; n++) {
        const kiln_box *box = memcpy(&made->boxes[n], given + 6 * n, sizeof *box);
        const kiln_box inside = kiln_box_intersect(*box, made->domain);
        if (is_empty(*box) || memcmp(&inside, box, sizeof inside) != 0)
            return kiln_fail(made->call, KILN_INVALID, "box %d %s", n,
                             is_empty(*box) ? "has no cells" : "reaches outside the domain");
        made->tree[n] = (tree_node){.box = *box, .number = n};
        made->head.hull = n ? hull_of(made->head.hull, *box) : *box;
        made->head.boxes_hash = hash_with(made->head.boxes_hash, box);
    }
    made->head.domain_hash = hash_with(0, &made->domain);
    return KILN_OK;
}

static kiln_status place_parts(plan *made) {
    layout_head *head = &made->head;
    const int64_t sector = SECTOR_BYTES / head->element_bytes, line = 128 / head->element_bytes;
    for (int32_t n = 0; n < head->box_count; n++) {
        const kiln_box grown = kiln_box_grow(made->boxes[n], (int32_t)head->dimensions, head->ghosts);
        const int64_t row = round_up(kiln_box_length(grown, 0), sector),
                      plane = row * kiln_box_length(grown, 1);
        const int64_t planes = kiln_box_length(grown, 2),
                      start = round_up(head->elements + head->ghosts, line);
        array_part *part = &made->parts[n];
        if (planes > 1 && plane > INT32_MAX)
            return kiln_fail(made->call, KILN_UNSUPPORTED, "box %d has over 2^31 - 1 cells in a plane", n);
        *part = (array_part){.stride_j = (int32_t)row, .stride_k = planes > 1 ? (int32_t)plane : 0};
        for (int32_t axis = 0; axis < 3; axis++) {
            part->lo[axis] = (int32_t)grown.lo[axis];
            part->hi[axis] = (int32_t)grown.hi[axis];
        }
        part->origin = start - head->ghosts - element_at(part, grown.lo);
        head->elements = start - head->ghosts + plane * planes;
        if (head->elements > (int64_t)1 << 40)
            return kiln_fail(made->call, KILN_UNSUPPORTED, "a field may have at most 2^40 cells");
    }
    head->elements = round_up(head->elements, line);
    return KILN_OK;
}

/* ---- Pieces ---- */

static kiln_status reserve_rows(const plan *made, int64_t *count, int64_t rows) {
    *count += rows;
    return *count <= MAX_ROWS
               ? KILN_OK
               : kiln_fail(made->call, KILN_UNSUPPORTED,
                           "the mesh needs tables of over 2^24 rows. Use larger boxes, or fewer ghost cells");
}

static kiln_status add_pieces(plan *made, int32_t number) {
    const kiln_box box = made->boxes[number];
    const int64_t first = made->head.piece_count, count = count_pieces(box, made->head.piece_size);
    KILN_TRY(reserve_rows(made, &made->head.piece_count, count));
    for (int64_t n = 0; made->tables.pieces && n < count; n++) {
        const kiln_box cells = piece_of(box, made->head.piece_size, n);
        box_piece piece = {.box = number};
        for (int32_t axis = 0; axis < 3; axis++) {
            piece.lo[axis] = (int32_t)cells.lo[axis];
            piece.hi[axis] = (int32_t)cells.hi[axis];
            piece.faces |= ((cells.lo[axis] == box.lo[axis]) | (cells.hi[axis] == box.hi[axis]) << 3) << axis;
        }
        made->tables.pieces[first + n] = piece;
    }
    return KILN_OK;
}

/* ---- Ghost cells ---- */

static kiln_status refuse_overlap(void *user, int32_t number, kiln_box shared) {
    const plan *made = user;
    if (number == made->receiver)
        return KILN_OK;
    return kiln_fail(made->call, KILN_INVALID,
                     "boxes %d and %d share the cell (%" PRId64 ", %" PRId64 ", %" PRId64 ")", made->receiver,
                     number, shared.lo[0], shared.lo[1], shared.lo[2]);
}

static kiln_status add_copies(void *user, int32_t sender, kiln_box shared) {
    plan *made = user;
    const array_part *to = &made->parts[made->receiver], *from = &made->parts[sender];
    if (to == from && !made->shift[0] && !made->shift[1] && !made->shift[2])
        return KILN_OK;
    int64_t size[3], room = COPY_CELLS;
    for (int32_t axis = 0; axis < 3; room /= size[axis++])
        size[axis] = clamped(kiln_box_length(shared, axis), 1, room);
    const int64_t first = made->head.copy_count, count = count_pieces(shared, size);
    KILN_TRY(reserve_rows(made, &made->head.copy_count, count));
    for (int64_t n = 0; made->tables.copies && n < count; n++) {
        kiln_box cells = piece_of(shared, size, n);
        ghost_copy copy = {.from = element_at(from, cells.lo),
                           .to_strides = {to->stride_j, to->stride_k},
                           .from_strides = {from->stride_j, from->stride_k}};
        for (int32_t axis = 0; axis < 3; axis++) {
            copy.size[axis] = (int32_t)kiln_box_length(cells, axis);
            cells.lo[axis] -= made->shift[axis];
        }
        copy.to = element_at(to, cells.lo);
        made->tables.copies[first + n] = copy;
    }
    return KILN_OK;
}

/* Moves the grown box by whole periods, along `axis` and those after it, to wherever it meets the domain. */
static kiln_status search_images(plan *made, kiln_box grown, int32_t axis) {
    if (axis == 3)
        return tree_search(made->tree, (int32_t)made->head.box_count, grown, add_copies, made);
    const int64_t period = made->domain.hi[axis] - made->domain.lo[axis] + 1;
    const int64_t below = made->periodic[axis] ? max64(made->domain.lo[axis] - grown.lo[axis], 0) : 0;
    const int64_t above = made->periodic[axis] ? max64(grown.hi[axis] - made->domain.hi[axis], 0) : 0;
    for (int64_t n = -divide_up(above, period); n <= divide_up(below, period); n++) {
        kiln_box image = grown;
        made->shift[axis] = n * period;
        image.lo[axis] += n * period;
        image.hi[axis] += n * period;
        KILN_TRY(search_images(made, image, axis + 1));
    }
    return KILN_OK;
}

/* ---- The op ---- */

static kiln_status plan_boxes(const kiln_call *call, plan *made) {
    *made = (plan){.call = call};
    KILN_TRY(read_mesh(call, made));
    const int32_t count = (int32_t)made->head.box_count;
    made->tree = malloc((size_t)count * sizeof *made->tree);
    made->boxes = malloc((size_t)count * sizeof *made->boxes);
    made->parts = malloc((size_t)count * sizeof *made->parts);
    if (!made->tree || !made->boxes || !made->parts)
        return kiln_fail(call, KILN_FAILED, "out of memory for %d boxes", count);
    KILN_TRY(read_boxes(made));
    KILN_TRY(place_parts(made));
    tree_build(made->tree, count);
    for (made->receiver = 0; made->receiver < count; made->receiver++)
        KILN_TRY(tree_search(made->tree, count, made->boxes[made->receiver], refuse_overlap, made));
    int64_t size[3];
    choose_piece_size(made->boxes, count, size);
    memcpy(made->head.piece_size, size, sizeof size);
    return KILN_OK;
}

static kiln_status list_pieces(plan *made) {
    made->head.piece_count = 0;
    for (int32_t n = 0; n < made->head.box_count; n++)
        KILN_TRY(add_pieces(made, n));
    return KILN_OK;
}

static kiln_status list_copies(plan *made) {
    for (made->receiver = 0; made->head.ghosts && made->receiver < made->head.box_count; made->receiver++)
        KILN_TRY(search_images(made, box_of(&made->parts[made->receiver]), 0));
    return KILN_OK;
}

static void discard(const plan *made) {
    free(made->tree);
    free(made->boxes);
    free(made->parts);
}

static kiln_status count_rows(const kiln_call *call, plan *made) {
    KILN_TRY(plan_boxes(call, made));
    KILN_TRY(list_pieces(made));
    return list_copies(made);
}

kiln_status describe_layout(const kiln_call *call, int32_t param, uint32_t item, kiln_layout *described) {
    plan made;
    (void)item;
    if (param == POSITION_OF(layout_args, parts)) {
        described->ndim = 2;
        described->shape[0] = layout_args_of(call).boxes.count / 6;
        described->shape[1] = 9;
    }
    if (param != POSITION_OF(layout_args, layout))
        return KILN_OK;
    const kiln_status status = count_rows(call, &made);
    discard(&made);
    described->ndim = 1;
    described->shape[0] = layout_length(&made.head);
    return status;
}

static kiln_status fill_tables(const kiln_call *call, plan *made) {
    const layout_args args = layout_args_of(call);
    const kiln_tensor *layout = args.layout, *parts = args.parts;
    if (kiln_stride(layout, 0) != 1)
        return kiln_fail(call, KILN_INVALID, "layout must have no gaps");
    KILN_TRY(plan_boxes(call, made));
    KILN_TRY(list_pieces(made));
    made->tables = tables_at(&made->head, kiln_data(layout));
    KILN_TRY(list_pieces(made));
    KILN_TRY(list_copies(made));
    memcpy(kiln_data(layout), &made->head, sizeof made->head);
    for (int32_t n = 0; n < made->head.box_count; n++) {
        const array_part *part = memcpy(&made->tables.parts[n], &made->parts[n], sizeof *part);
        const kiln_box box = box_of(part);
        const int64_t row[] = {box.lo[0],
                               box.lo[1],
                               box.lo[2],
                               box.hi[0],
                               box.hi[1],
                               box.hi[2],
                               element_at(part, box.lo),
                               part->stride_j,
                               part->stride_k};
        for (int32_t at = 0; at < 9; at++)
            ((int64_t *)kiln_data(parts))[kiln_offset(parts, 9 * n + at)] = row[at];
    }
    *(int64_t *)kiln_data(args.elements) = made->head.elements;
    return KILN_OK;
}

kiln_status make_layout(const kiln_call *call) {
    plan made = {0};
    const kiln_status status = fill_tables(call, &made);
    discard(&made);
    return status;
}

kiln_status read_layout(const kiln_call *call, const char *what, const kiln_tensor *layout,
                        const kiln_tensor *table, const kiln_tensor *data, field_layout *found) {
    const layout_head *head = found->head = kiln_data(layout);
    if (!layout->data || layout->ndim != 1 || layout->shape[0] < (int64_t)sizeof *head / 8 ||
        kiln_stride(layout, 0) != 1 || head->signature != LAYOUT_SIGNATURE ||
        layout->shape[0] != layout_length(head))
        return kiln_fail(call, KILN_INVALID, "%s is not a field: it has no layout from grid.layout", what);
    if (call->gpu && (!table || table->shape[0] != layout->shape[0] || kiln_stride(table, 0) != 1 ||
                      (uintptr_t)kiln_data(table) % 16))
        return kiln_fail(call, KILN_INVALID, "%s needs a copy of its layout on the GPU, aligned to 16 bytes",
                         what);
    if (data && (data->ndim != 2 || data->shape[0] > MAX_COMPONENTS || data->shape[1] != head->elements ||
                 kiln_stride(data, 1) != 1))
        return kiln_fail(call, KILN_INVALID,
                         "%s must have the shape (components, %" PRId64
                         ") that its layout needs, without gaps",
                         what, head->elements);
    found->host = tables_at(head, head);
    found->device = tables_at(head, data_or_null(table));
    return KILN_OK;
}
