#include "layout.h"

#include "patches.h"

#include <stdlib.h>

/* A row's first cell after the ghosts starts a sector of the GPU's memory. A loop then writes whole sectors,
 * which need not be read first. */
enum { SECTOR_BYTES = 32 };

typedef struct draft {
    const kiln_call *call;
    layout_head head;
    mesh_box *boxes;
    kiln_box *points; /* of each box */
    array_part *parts;
    patch_plan exchange;
} draft;

static uint64_t hash_with_box(uint64_t hash, const kiln_box *box) {
    for (int32_t axis = 0; axis < 3; axis++)
        hash = hash_with(hash_with(hash, box->lo[axis]), box->hi[axis]);
    return hash;
}

static kiln_status place_part(draft *made, int32_t number) {
    layout_head *head = &made->head;
    const int64_t ghosts = head->mesh.ghosts, bytes = head->mesh.element_bytes;
    const kiln_box grown = kiln_box_grow(made->points[number], (int32_t)head->mesh.dimensions, ghosts);
    const int64_t row = round_up(kiln_box_length(grown, 0), SECTOR_BYTES / bytes);
    const int64_t plane = row * kiln_box_length(grown, 1), planes = kiln_box_length(grown, 2);
    const int64_t start = round_up(head->elements + ghosts, 128 / bytes) - ghosts;
    array_part *part = &made->parts[head->box_count++];
    if (planes > 1 && plane > INT32_MAX)
        return kiln_fail(made->call, KILN_UNSUPPORTED, "box %d has over 2^31 - 1 cells in a plane", number);
    *part = (array_part){.stride_j = (int32_t)row, .stride_k = planes > 1 ? (int32_t)plane : 0};
    for (int32_t axis = 0; axis < 3; axis++) {
        part->lo[axis] = (int32_t)grown.lo[axis];
        part->hi[axis] = (int32_t)grown.hi[axis];
    }
    part->origin = start - element_at(part, grown.lo);
    head->elements = start + plane * planes;
    if (head->elements > (int64_t)1 << 40)
        return kiln_fail(made->call, KILN_UNSUPPORTED, "a field may have at most 2^40 cells");
    return KILN_OK;
}

static kiln_status place_boxes(draft *made) {
    layout_head *head = &made->head;
    int32_t *dealt = calloc((size_t)head->mesh.ranks + 1, sizeof *dealt);
    kiln_status status = dealt ? KILN_OK : out_of_memory(made->call);
    for (int32_t n = 0; n < head->mesh.count && status == KILN_OK; n++) {
        mesh_box *box = &made->boxes[n];
        box->part = dealt[box->owner]++;
        made->points[n] = points_of(&head->mesh, box->cells);
        head->hull = n ? hull_of(head->hull, made->points[n]) : made->points[n];
        head->boxes_hash = hash_with_box(head->boxes_hash, &box->cells);
        head->owners_hash = hash_with(head->owners_hash, box->owner);
        if (box->owner == head->mesh.rank)
            status = place_part(made, n);
    }
    head->domain_hash = hash_with_box(0, &head->mesh.domain);
    head->elements = round_up(head->elements, 128 / head->mesh.element_bytes);
    free(dealt);
    return status;
}

/* The size suits the boxes of all ranks, so that a loop's tiles do not depend on how those are dealt. */
static kiln_status count_all_pieces(draft *made) {
    layout_head *head = &made->head;
    int64_t size[3];
    choose_piece_size(made->points, (int32_t)head->mesh.count, size);
    memcpy(head->piece_size, size, sizeof size);
    for (int32_t n = 0; n < head->mesh.count; n++)
        head->piece_count +=
            made->boxes[n].owner == head->mesh.rank ? count_pieces(made->points[n], size) : 0;
    return check_rows(made->call, head->piece_count);
}

static void list_pieces(const field_layout *layout) {
    box_piece *piece = layout->host.pieces;
    for (int32_t number = 0; number < layout->head->box_count; number++) {
        const kiln_box box = valid_box(layout, number);
        const int64_t count = count_pieces(box, layout->head->piece_size);
        for (int64_t n = 0; n < count; n++, piece++) {
            const kiln_box cells = piece_of(box, layout->head->piece_size, n);
            *piece = (box_piece){.box = number};
            for (int32_t axis = 0; axis < 3; axis++) {
                piece->lo[axis] = (int32_t)cells.lo[axis];
                piece->hi[axis] = (int32_t)cells.hi[axis];
                piece->faces |= ((cells.lo[axis] == box.lo[axis]) | (cells.hi[axis] == box.hi[axis]) << 3)
                                << axis;
            }
        }
    }
}

static kiln_status assemble(draft *made, reach ghosts, layout_head **built) {
    layout_head *head = &made->head;
    const field bare = {{.head = head, .host = {.parts = made->parts, .boxes = made->boxes}}, .stride_i = 1};
    if (!made->points || !made->parts)
        return out_of_memory(made->call);
    KILN_TRY(place_boxes(made));
    KILN_TRY(count_all_pieces(made));
    KILN_TRY(plan_patches(made->call, &bare, &bare, ghosts, &made->exchange));
    head->exchange = made->exchange.counts;
    if ((*built = malloc(layout_bytes(head))) == NULL)
        return out_of_memory(made->call);
    **built = *head;
    const layout_tables tables = tables_at(head, *built);
    memcpy(tables.parts, made->parts, (size_t)head->box_count * sizeof(array_part));
    memcpy(tables.patches, made->exchange.patches, (size_t)patch_total(&head->exchange) * sizeof(patch));
    memcpy(tables.neighbours, made->exchange.neighbours,
           (size_t)head->exchange.neighbours * sizeof(neighbour));
    memcpy(tables.boxes, made->boxes, (size_t)head->mesh.count * sizeof(mesh_box));
    list_pieces(&(field_layout){.head = head, .host = tables});
    return KILN_OK;
}

kiln_status build_layout(const kiln_call *call, const field_mesh *mesh, mesh_box *boxes, reach ghosts,
                         layout_head **built) {
    draft made = {call,
                  {.signature = LAYOUT_SIGNATURE, .mesh = *mesh},
                  boxes,
                  .points = malloc((size_t)mesh->count * sizeof *made.points),
                  .parts = malloc((size_t)mesh->count * sizeof *made.parts)};
    *built = NULL;
    const kiln_status status = assemble(&made, ghosts, built);
    free(made.points);
    free(made.parts);
    free_patches(&made.exchange);
    return status;
}
