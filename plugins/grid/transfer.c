#include "transfer.h"

#include "patches.h"

/* ---- Buffers ---- */

/* They outlast the call, because an MPI registers the memory that it sends from, and remembers it by address.
 */
enum { PATCH_TABLE, DEVICE_MESSAGES, HOST_MESSAGES, MESSAGE_LIST, BUFFERS };
enum { MAX_KEPT_BYTES = 256 << 20 };

typedef struct buffer_set {
    const kiln_api *api;
    kiln_runtime *runtime;
    kiln_device devices[BUFFERS];
    void *memory[BUFFERS];
    uint64_t bytes[BUFFERS];
} buffer_set;

static void release_larger(buffer_set *set, int32_t which, uint64_t kept_bytes) {
    if (set->bytes[which] <= kept_bytes)
        return;
    set->api->release(set->runtime, set->devices[which], set->memory[which]);
    set->memory[which] = NULL;
    set->bytes[which] = 0;
}

static kiln_status create_buffers(const kiln_call *call, void **resource) {
    const kiln_device host = {KILN_CPU, 0}, device = call->frame->device;
    KILN_TRY(call->host->api->allocate(call->runtime, host, sizeof(buffer_set), resource));
    *(buffer_set *)*resource =
        (buffer_set){call->host->api, call->runtime, .devices = {device, device, host, host}};
    return KILN_OK;
}

static void destroy_buffers(void *resource) {
    buffer_set *set = resource;
    for (int32_t which = 0; which < BUFFERS; which++)
        release_larger(set, which, 0);
    set->api->release(set->runtime, (kiln_device){KILN_CPU, 0}, set);
}

static kiln_status find_buffers(const kiln_call *call, buffer_set **set) {
    static const kiln_resource type = KILN_RESOURCE(create_buffers, destroy_buffers);
    void *resource;
    KILN_TRY(call->host->resource(call, &type, &resource));
    *set = resource;
    return KILN_OK;
}

static kiln_status reserve(buffer_set *set, int32_t which, uint64_t bytes) {
    if (bytes <= set->bytes[which])
        return KILN_OK;
    release_larger(set, which, 0);
    KILN_TRY(set->api->allocate(set->runtime, set->devices[which], bytes, &set->memory[which]));
    set->bytes[which] = bytes;
    return KILN_OK;
}

/* ---- Patches ---- */

static void copy_on_cpu(const exchange_arguments *all, const patch *copy, int64_t component, int64_t bytes) {
    const int64_t cells = (int64_t)copy->size[0] * copy->size[1] * copy->size[2];
    const int64_t run = all->to.stride_i == 1 && all->from.stride_i == 1 ? copy->size[0] : 1;
    char *to =
        (char *)all->to.data + patch_start(&all->to, copy->to, cells, component, all->components) * bytes;
    const char *from = (char *)all->from.data +
                       patch_start(&all->from, copy->from, cells, component, all->components) * bytes;
    for (int64_t z = 0; z < copy->size[2]; z++)
        for (int64_t y = 0; y < copy->size[1]; y++)
            for (int64_t x = 0; x < copy->size[0]; x += run)
                memcpy(
                    to + (x * all->to.stride_i + y * copy->to_strides[0] + z * copy->to_strides[1]) * bytes,
                    from + (x * all->from.stride_i + y * copy->from_strides[0] + z * copy->from_strides[1]) *
                               bytes,
                    (size_t)(run * bytes));
}

typedef struct transfer {
    const kiln_call *call;
    const field *to, *from;
    patch_plan plan; /* whose patches are on the call's device */
    int64_t warps;   /* for each patch */
} transfer;

static patch_side side_of(const field *cells) {
    return (patch_side){cells->data, cells->component_stride, (int32_t)cells->stride_i, false};
}

static kiln_status run_patches(const transfer *job, int32_t kind, void *messages) {
    static const kiln_kernel kernel = KILN_KERNEL("grid_exchange", "grid/exchange.cu", grid_sources, "BYTES");
    const int32_t bytes = (int32_t)job->to->element_bytes;
    const patch_side packed = {messages, 0, 1, true};
    uintptr_t patches = (uintptr_t)job->plan.patches;
    for (int32_t earlier = 0; earlier < kind; earlier++)
        patches += (uintptr_t)job->plan.counts.patches[earlier] * sizeof(patch);
    const exchange_arguments all = {kind == SENT ? packed : side_of(job->to),
                                    kind == RECEIVED ? packed : side_of(job->from),
                                    (const patch *)patches,
                                    (uint32_t)job->plan.counts.patches[kind],
                                    (uint32_t)job->to->components,
                                    divisor_of(job->warps)};
    if (job->call->gpu) {
        const kiln_launch shape = KILN_LAUNCH(
            KILN_LAUNCH_EARLY, {divide_up(all.count * job->warps, EXCHANGE_THREADS / 32), all.components},
            {EXCHANGE_THREADS});
        return kiln_launch_with(job->call, &kernel, &bytes, &shape, &all);
    }
    for (uint32_t component = 0; component < all.components; component++)
        for (uint32_t n = 0; n < all.count; n++)
            copy_on_cpu(&all, &all.patches[n], component, bytes);
    return KILN_OK;
}

/* ---- Messages ---- */

/* Those that are sent lie end to end from `sent`, and the others from `received`. */
static kiln_status send_and_receive(const transfer *job, kiln_communicator *ranks, kiln_message *list,
                                    char *sent, char *received, uint64_t cell_bytes) {
    const int32_t count = (int32_t)job->plan.counts.neighbours;
    for (int32_t n = 0; n < count; n++) {
        const neighbour *other = &job->plan.neighbours[n];
        list[n] = (kiln_message){(int32_t)other->rank, sent, received, (uint64_t)other->sent * cell_bytes,
                                 (uint64_t)other->received * cell_bytes};
        sent += list[n].sent_bytes;
        received += list[n].received_bytes;
        ranks->messages_sent += other->sent > 0;
        ranks->bytes_sent += list[n].sent_bytes;
    }
    if (!ranks->transfer(ranks->user, list, count))
        return kiln_fail(job->call, KILN_FAILED, "the communicator could not pass messages to %d ranks",
                         count);
    return KILN_OK;
}

static kiln_status run_transfer(const transfer *job, kiln_communicator *ranks) {
    const kiln_call *call = job->call;
    const int64_t neighbours = ranks ? job->plan.counts.neighbours : 0;
    const uint64_t cell_bytes = (uint64_t)(job->to->components * job->to->element_bytes);
    if (!cell_bytes)
        return KILN_OK;
    if (!neighbours)
        return run_patches(job, LOCAL, NULL);

    const bool is_staged = call->gpu && !ranks->takes_device_memory;
    uint64_t sent = 0, received = 0;
    buffer_set *set;
    for (int64_t n = 0; n < neighbours; n++) {
        sent += (uint64_t)job->plan.neighbours[n].sent * cell_bytes;
        received += (uint64_t)job->plan.neighbours[n].received * cell_bytes;
    }
    KILN_TRY(find_buffers(call, &set));
    KILN_TRY(reserve(set, DEVICE_MESSAGES, sent + received));
    KILN_TRY(reserve(set, HOST_MESSAGES, is_staged ? sent + received : 0));
    KILN_TRY(reserve(set, MESSAGE_LIST, (uint64_t)neighbours * sizeof(kiln_message)));
    char *packed = set->memory[DEVICE_MESSAGES], *passed = is_staged ? set->memory[HOST_MESSAGES] : packed;

    KILN_TRY(run_patches(job, SENT, packed));
    KILN_TRY(copy_and_wait(call, passed, packed, is_staged ? sent : 0));
    KILN_TRY(run_patches(job, LOCAL, NULL)); /* a GPU does these while the messages travel */
    KILN_TRY(send_and_receive(job, ranks, set->memory[MESSAGE_LIST], passed, passed + sent, cell_bytes));
    if (is_staged)
        KILN_TRY(copy_and_wait(call, packed + sent, passed + sent, received));
    KILN_TRY(run_patches(job, RECEIVED, packed + sent));
    /* The next call to take these buffers may be on another stream. */
    return wait_for_device(call);
}

kiln_status exchange_ghosts(const kiln_call *call, kiln_communicator *ranks, const field *cells) {
    const field_layout *layout = &cells->layout;
    const transfer job = {call,
                          cells,
                          cells,
                          {layout->head->exchange, layout->device.patches, layout->host.neighbours},
                          .warps = 1};
    return run_transfer(&job, ranks);
}

/* Enough that each takes only a few turns in a patch of the mean size. */
static int64_t warps_for(const patch_plan *plan) {
    enum { TURNS = 4 };
    const int64_t count = patch_total(&plan->counts);
    int64_t cells = 0;
    for (const patch *each = plan->patches; each < plan->patches + count; each++)
        cells += (int64_t)each->size[0] * each->size[1] * each->size[2];
    return count ? divide_up(cells, count * TURNS * COPY_CELLS) : 1;
}

static kiln_status run_planned(transfer *job, kiln_communicator *ranks) {
    const kiln_call *call = job->call;
    const uint64_t bytes = (uint64_t)patch_total(&job->plan.counts) * sizeof(patch);
    buffer_set *set;
    KILN_TRY(find_buffers(call, &set));
    if (call->gpu && !is_preparing(call)) {
        KILN_TRY(reserve(set, PATCH_TABLE, bytes));
        KILN_TRY(copy_and_wait(call, set->memory[PATCH_TABLE], job->plan.patches, bytes));
        job->plan.patches = set->memory[PATCH_TABLE];
    }
    KILN_TRY(run_transfer(job, ranks));
    KILN_TRY(wait_for_device(call));
    for (int32_t which = 0; which < BUFFERS; which++)
        release_larger(set, which, MAX_KEPT_BYTES);
    return KILN_OK;
}

kiln_status copy_field(const kiln_call *call, kiln_communicator *ranks, const field *to, const field *from,
                       reach filled) {
    patch_plan plan;
    kiln_status status = plan_patches(call, to, from, filled, &plan);
    if (status == KILN_OK)
        status = run_planned(&(transfer){call, to, from, plan, warps_for(&plan)}, ranks);
    free_patches(&plan);
    return status;
}
