/* What a provider can ask of the core, apart from kernels. */
#include "probe.h"

#include <stdlib.h>

static kiln_status fail_with(const kiln_call *call, void *message) {
    return message ? kiln_fail(call, KILN_UNSUPPORTED, "%s", (const char *)message) : KILN_FAILED;
}

static void a_failure_never_shows_a_stale_message(void) {
    const engine kiln = probe_engine(NULL);
    CHECK_FAILS(run_script(kiln, FRAME(.device = CPU_DEVICE), fail_with, "100%s"), KILN_UNSUPPORTED,
                "probe.run: 100%s");
    CHECK(occurrences(api->error(), "probe.run") == 1);
    CHECK_FAILS(run_script(kiln, FRAME(.device = CPU_DEVICE), fail_with, NULL), KILN_FAILED,
                "probe.run: the plugin gave no reason");
}

/* ---- Scratch ---- */

static kiln_status take_scratch(const kiln_call *call, void *pieces) {
    void *memory, *previous = NULL;
    char copy[100] = {1};
    KILN_TRY(call->host->scratch(call, 0, &memory));
    CHECK(!memory);
    for (int32_t i = 0; i < *(int32_t *)pieces; i++, previous = memory) {
        KILN_TRY(call->host->scratch(call, sizeof copy, &memory));
        KILN_TRY(call->host->zero(call, memory, sizeof copy));
        if (call->frame->flags & KILN_PREPARE) {
            CHECK(!memory);
            continue;
        }
        CHECK(memory != previous && (!call->gpu || (uintptr_t)memory % 256 == 0));
        KILN_TRY(
            api->copy(call->runtime, call->frame->device, call->frame->stream, copy, memory, sizeof copy));
        CHECK(memcmp(copy, (char[sizeof copy]){0}, sizeof copy) == 0);
    }
    return KILN_OK;
}

static void acquires_scratch(void) {
    const engine kiln = probe_engine(NULL);
    REQUIRE_OK(run_script(kiln, FRAME(.device = test_device), take_scratch, &(int32_t){16}));
    CHECK_FAILS(run_script(kiln, FRAME(.device = test_device), take_scratch, &(int32_t){17}), KILN_FAILED,
                "at most 16 pieces");
    REQUIRE_OK(run_script(kiln, PREPARING(90), take_scratch, &(int32_t){2}));
}

typedef struct host_pool {
    char *memory;
    int32_t capacity, taken, returned;
} host_pool;

static void *take_piece(void *user, uint64_t size) {
    host_pool *pool = user;
    return size <= 256 && pool->taken < pool->capacity ? pool->memory + 256 * pool->taken++ : NULL;
}

static void return_piece(void *user, void *memory) {
    ((host_pool *)user)->returned += memory != NULL;
}

static void takes_scratch_from_the_host(void) {
    const engine kiln = probe_engine(NULL);
    host_pool pool = {device_memory(kiln, 3 * 256), .capacity = 3};
    const kiln_frame *frame =
        FRAME(.device = test_device, .allocate = take_piece, .release = return_piece, .allocator = &pool);
    REQUIRE_OK(run_script(kiln, frame, take_scratch, &(int32_t){2}));
    CHECK(pool.taken == 2 && pool.returned == 2);
    CHECK_FAILS(run_script(kiln, frame, take_scratch, &(int32_t){2}), KILN_FAILED,
                "out of memory for 100 bytes of scratch");
    CHECK(pool.returned == 3);
}

/* ---- Resources and ops that call ops ---- */

static int32_t instances;
static bool refuses_to_create;

static kiln_status create(const kiln_call *call, void **handle) {
    *handle = refuses_to_create ? NULL : malloc(1);
    instances += *handle != NULL;
    return *handle ? KILN_OK : kiln_fail(call, KILN_MISSING, "no handle today");
}

#define TYPE KILN_RESOURCE(create, free)
static const kiln_resource types[] = {TYPE, TYPE, TYPE, TYPE, TYPE};

static kiln_status borrow_types(const kiln_call *call, void *count) {
    for (int32_t i = 0; i < *(int32_t *)count; i++) {
        void *first, *again;
        KILN_TRY(call->host->resource(call, &types[i], &first));
        KILN_TRY(call->host->resource(call, &types[i], &again));
        CHECK(first == again);
    }
    return KILN_OK;
}

static void keeps_resources_between_calls(void) {
    const engine kiln = probe_engine(NULL);
    const kiln_frame *frame = FRAME(.device = test_device);
    instances = 0;
    refuses_to_create = true;
    CHECK_FAILS(run_script(kiln, frame, borrow_types, &(int32_t){1}), KILN_MISSING,
                "probe.run: no handle today");
    refuses_to_create = false;
    CHECK_FAILS(run_script(kiln, frame, borrow_types, &(int32_t){5}), KILN_FAILED, "at most 4 resources");
    REQUIRE_OK(run_script(kiln, frame, borrow_types, &(int32_t){4}));
    CHECK(instances == 4);
    REQUIRE_OK(run_script(kiln, FRAME(.device = CPU_DEVICE), borrow_types, &(int32_t){1}));
    CHECK(instances == 4 + (test_device.type == KILN_CUDA));
}

typedef struct nesting {
    int32_t depth;
    const char *provider;
} nesting;

static kiln_status nest(const kiln_call *call, void *user) {
    nesting *plan = user;
    kiln_op *op;
    CHECK(call->frame->flags == KILN_ALLOW_TF32 && call->frame->device.type == test_device.type);
    KILN_TRY(borrow_types(call, &(int32_t){1}));
    KILN_TRY(call->host->api->find_op(call->runtime, "probe.run", &op));
    return plan->depth-- ? call->host->invoke(call, op, call->args, 1, plan->provider) : KILN_OK;
}

static void an_inner_call_has_the_frame_but_not_the_scratch(void) {
    const engine kiln = probe_engine(NULL);
    text *rows = new_rows();
    const kiln_frame *frame = FRAME(KILN_ALLOW_TF32, test_device, .trace = record_row, .tracer = rows);
    instances = 0;
    REQUIRE_OK(run_script(kiln, frame, nest, &(nesting){2, NULL}));
    CHECK(instances == 3 && occurrences(rows->start, "chosen=1") == 3);
    CHECK_FAILS(run_script(kiln, frame, nest, &(nesting){1, "other"}), KILN_MISSING,
                "provider named \"other\"");
}

static kiln_status ask_for_function(const kiln_call *call, void *library) {
    void (*function)(void);
    return call->host->library_function(call, library, "any", &function);
}

static void says_which_library_is_missing(void) {
    const engine kiln =
        probe_engine(SETTINGS({"libraries", "cublas", "none"}, {"libraries", "cublaslt", "none"}));
    CHECK_FAILS(run_script(kiln, PREPARING(90), ask_for_function, "cublas"), KILN_MISSING, "is turned off");
    CHECK_FAILS(run_script(kiln, PREPARING(90), ask_for_function, "cudnn"), KILN_INVALID,
                "unknown library \"cudnn\"");
}

const test services_tests[] = {TEST(a_failure_never_shows_a_stale_message),
                               DEVICE_TEST(acquires_scratch),
                               GPU_TEST(takes_scratch_from_the_host),
                               DEVICE_TEST(keeps_resources_between_calls),
                               DEVICE_TEST(an_inner_call_has_the_frame_but_not_the_scratch),
                               TEST(says_which_library_is_missing),
                               {0}};
