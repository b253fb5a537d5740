#include "ranks.h"

#include <stdlib.h>

kiln_status read_communicator(const kiln_call *call, const kiln_callback *given, kiln_communicator **ranks) {
    const kiln_communicator *found = *ranks =
        given ? ((kiln_communicator * (*)(void *)) given->function)(given->user) : NULL;
    if (found && (found->size < sizeof *found || found->rank < 0 || found->rank >= found->ranks ||
                  !found->transfer || !found->allgather))
        return kiln_fail(call, KILN_INVALID,
                         "the communicator needs its size, a rank among its ranks, transfer and allgather");
    return KILN_OK;
}

kiln_status find_ranks(const kiln_call *call, const kiln_callback *given, const field_mesh *mesh,
                       kiln_communicator **ranks) {
    *ranks = NULL;
    if (!mesh->ranks || is_preparing(call))
        return KILN_OK;
    KILN_TRY(read_communicator(call, given, ranks));
    if (!*ranks || (*ranks)->ranks != mesh->ranks || (*ranks)->rank != mesh->rank)
        return kiln_fail(call, KILN_INVALID,
                         "the field was made on rank %" PRId64 " of %" PRId64
                         ", so the call needs that communicator",
                         mesh->rank, mesh->ranks);
    return KILN_OK;
}

/* Of this rank's block, only the first `filled` bytes matter. */
static kiln_status gather_blocks(const kiln_call *call, kiln_communicator *ranks, const void *mine,
                                 size_t filled, size_t bytes, void **all) {
    char *blocks = *all = calloc(ranks ? (size_t)ranks->ranks : 1, bytes);
    if (!blocks)
        return out_of_memory(call);
    if (filled)
        memcpy(blocks + (ranks ? (size_t)ranks->rank * bytes : 0), mine, filled);
    if (!ranks || ranks->ranks == 1 || ranks->allgather(ranks->user, blocks, bytes))
        return KILN_OK;
    free(blocks);
    *all = NULL;
    kiln_fail(call, KILN_FAILED, "the communicator could not gather from all ranks");
    return KILN_FAILED;
}

kiln_status allgather(const kiln_call *call, kiln_communicator *ranks, const void *mine, size_t bytes,
                      void **all) {
    return gather_blocks(call, ranks, mine, bytes, bytes, all);
}

kiln_status gather_by_box(const kiln_call *call, kiln_communicator *ranks, const layout_head *head,
                          const void *mine, size_t bytes, void **all) {
    const mesh_box *boxes = tables_at(head, head).boxes;
    const size_t count = (size_t)head->mesh.count;
    int64_t max_parts = 1;
    void *blocks;
    *all = NULL;
    for (size_t n = 0; n < count; n++)
        max_parts = max64(max_parts, boxes[n].part + 1);
    KILN_TRY(gather_blocks(call, ranks, mine, (size_t)head->box_count * bytes, (size_t)max_parts * bytes,
                           &blocks));
    char *ordered = *all = malloc((count + 1) * bytes);
    for (size_t n = 0; ordered && n < count; n++)
        memcpy(ordered + n * bytes,
               (char *)blocks + (size_t)(boxes[n].owner * max_parts + boxes[n].part) * bytes, bytes);
    free(blocks);
    return ordered ? KILN_OK : out_of_memory(call);
}

kiln_status failed_together(kiln_communicator *ranks, kiln_status status) {
    if (ranks)
        ranks->failed_together = true;
    return status;
}

kiln_status agree(const kiln_call *call, kiln_communicator *ranks, kiln_status status) {
    struct outcome {
        kiln_status status;
        char message[1020];
    } mine = {status, ""};
    void *gathered;
    if (!ranks)
        return status;
    snprintf(mine.message, sizeof mine.message, "%s", status == KILN_OK ? "" : call->host->api->error());
    KILN_TRY(allgather(call, ranks, &mine, sizeof mine, &gathered));
    const struct outcome *first = gathered, *last = first + ranks->ranks - 1;
    while (first < last && first->status == KILN_OK)
        first++;
    status = first->status;
    if (status != KILN_OK)
        call->host->fail(NULL, failed_together(ranks, status), first->message);
    free(gathered);
    return status;
}

kiln_status check_alike(const kiln_call *call, kiln_communicator *ranks, const void *mine, size_t bytes,
                        const char *what) {
    void *all;
    int32_t other = 1;
    if (!ranks)
        return KILN_OK;
    KILN_TRY(allgather(call, ranks, mine, bytes, &all));
    while (other < ranks->ranks && memcmp(all, (char *)all + (size_t)other * bytes, bytes) == 0)
        other++;
    free(all);
    if (other == ranks->ranks)
        return KILN_OK;
    return failed_together(ranks,
                           kiln_fail(call, KILN_INVALID, "rank %d gave another %s than rank 0", other, what));
}
