/* Each allocation fails in turn. The work then succeeds, or says that memory ran out; and it works again
 * after. AddressSanitizer watches for leaks and for misuse. */
#include "faults.h"

static void ensure_blames_memory(const host *user, kiln_status status, const text *why) {
    ENSURE(!user->warnings || strstr(user->warning, "memory"), user->warning);
    /* nvJitLink has no status for it. */
    ENSURE(status == KILN_OK || user->warnings || strstr(why->start, "memory") ||
               strstr(why->start, "NVJITLINK_ERROR_INTERNAL"),
           why->start);
}

static int64_t fail_while_opening(void) {
    for (int64_t number = 1;; number++) {
        text why = TEXT_OF(4096);
        host user;
        kiln_op *op;
        fail_allocation(number);
        kiln_status status = host_open(&user, NULL);
        fail_allocation(0);
        if (status == KILN_OK)
            status = api->find_op(user.kiln.runtime, "my_plugin.forward", &op);
        if (relay(user.kiln, status, &why) == KILN_OK)
            status = convolve(user.kiln, &why);
        ensure_blames_memory(&user, status, &why);
        host_close(&user);
        if (!has_allocation_failed())
            return number - 1;
    }
}

/* Each try has a new runtime, and a cache that is cold or warm. */
static int64_t fail_during(task work, const void *detail, bool is_cold) {
    for (int64_t number = 1;; number++) {
        text why = TEXT_OF(4096);
        host user;
        ENSURE_OK(host_open(&user, "cache"));
        if (is_cold)
            ENSURE_OK(api->clear_cache(user.kiln.runtime));
        fail_allocation(number);
        const kiln_status status = work(&user, detail, &why);
        fail_allocation(0);
        ensure_blames_memory(&user, status, &why);
        ENSURE(work(&user, detail, &why) == KILN_OK, why.start);
        host_close(&user);
        ENSURE(!driver->objects && !driver->retained && !driver->pushed, "the driver's objects leak");
        if (!has_allocation_failed())
            return number - 1;
    }
}

static kiln_status call_on_gpu(host *user, const void *call, text *why) {
    return run_text(user->kiln, FAKE_GPU, call, why);
}

static kiln_status call_on_cpu(host *user, const void *unused, text *why) {
    (void)unused;
    return convolve(user->kiln, why);
}

static kiln_status administer(host *user, const void *unused, text *why) {
    static const char *const topics[] = {"settings", "devices", "libraries", "cache"};
    kiln_runtime *runtime = user->kiln.runtime;
    (void)unused;
    KILN_TRY(relay(user->kiln, api->configure(runtime, "conv1d.forward", "provider", "conv1d.cpu"), why));
    for (int32_t i = 0; i < COUNT_OF(topics); i++)
        KILN_TRY(relay(user->kiln, api->report(runtime, topics[i], ignore_row, NULL), why));
    KILN_TRY(relay(user->kiln, api->clear_cache(runtime), why));
    return KILN_OK;
}

void failing_allocations(void) {
    static const char *const calls[] = {"conv1d.backward x=f32[4,8,16] weight=f32[8,4] dout=f32[4,8,16]",
                                        "my_plugin.forward x=f32[9]", "together.run x=f32[1]"};
    host first;
    load_core();
    /* This runtime keeps the libraries loaded: the loader ends a process that it cannot give thread-local
     * memory. */
    ENSURE_OK(host_open(&first, NULL));
    ENSURE(fail_while_opening() > 100, "the allocator is not ours");
    ENSURE(fail_during(call_on_cpu, NULL, false) > 0, "");
    for (int32_t i = 0; i < COUNT_OF(calls); i++) {
        ENSURE(fail_during(call_on_gpu, calls[i], true) > 0, "");
        ENSURE(fail_during(call_on_gpu, calls[i], false) > 0, "");
    }
    ENSURE(fail_during(add_source_and_call, NULL, true) > 0, "");
    ENSURE(fail_during(administer, NULL, false) > 0, "");
    host_close(&first);
}

/* The fake, like nvJitLink, tells of a double definition only in its log. For it, that is a name given twice.
 */
static kiln_status link_parts(kiln_linker *linker, const char *last_name) {
    static const kiln_part ptx =
        KILN_PART(0, "first", ".version 8.0\n.visible .func a() {}\n.visible .func b() {}");
    const kiln_part source = KILN_PART(0, last_name, "__device__ int c;");
    if (api->add_part(linker, &ptx) != KILN_OK) /* which must leave no trace */
        ENSURE_OK(api->add_part(linker, &ptx));
    KILN_TRY(api->compile_part(linker, &source, KILN_LTOIR));
    KILN_TRY(api->add_part(linker, &source));
    const kiln_status status = api->link(linker);
    if (strcmp(last_name, ptx.name) == 0) {
        ENSURE(status != KILN_OK, "a double definition was linked");
        return strstr(api->error(), "Multiple definition") ? KILN_OK : status;
    }
    ENSURE(status != KILN_OK || (strcmp(linker->code, "2 parts") == 0 && linker->info_log[0]), linker->code);
    return status;
}

static kiln_status link_from_host(host *user, const void *last_name, text *why) {
    static const char *const options[] = {"-arch=sm_80", "-lto", NULL};
    kiln_linker *linker;
    kiln_status status = api->open_linker(user->kiln.runtime, options, &linker);
    if (status == KILN_OK)
        status = link_parts(linker, last_name);
    api->close_linker(linker);
    return relay(user->kiln, status, why);
}

static kiln_status call_with_cublas(host *user, const void *call, text *why) {
    KILN_TRY(
        relay(user->kiln, api->configure(user->kiln.runtime, "dense.gemm", "provider", "dense.cublas"), why));
    return call_on_gpu(user, call, why);
}

/* Each function of the fakes that can fail allocates, so this fails each of those calls in turn too. */
void failing_allocations_in_libraries(void) {
    static const char *const products[] = {"dense.gemm a=f32[8,8] b=f32[8,8]",
                                           "dense.gemm a=f16[2,8,8] b=f16[2,8,8]"};
    static const char layers[] =
        "dense.gelu_forward x=bf16[8,8] weight1=bf16[8,8] bias1=bf16[8] weight2=bf16[8,8] bias2=bf16[8]";
    host first;
    load_core();
    /* As above, this keeps the libraries loaded. */
    ENSURE_OK(host_open(&first, NULL));
    ENSURE_OK(api->report(first.kiln.runtime, "libraries", ignore_row, NULL));
    ENSURE(fail_during(link_from_host, "second", false) > 20, "");
    ENSURE(fail_during(link_from_host, "first", false) > 20, "");
    ENSURE(fail_during(call_on_gpu, "parts.forward x=f32[9]", true) > 20, "");
    for (int32_t i = 0; i < COUNT_OF(products); i++) {
        ENSURE(fail_during(call_on_gpu, products[i], false) > 20, "");
        ENSURE(fail_during(call_with_cublas, products[i], false) > 20, "");
    }
    ENSURE(fail_during(call_on_gpu, layers, false) > 20, "");
    host_close(&first);
}

/* These tries share a runtime, so what one of them makes is there for the next. */
static int64_t fail_in_task(host *user, task work, const void *detail) {
    for (int64_t number = 1;; number++) {
        text why = TEXT_OF(4096);
        user->warnings = 0;
        fail_allocation(number);
        const kiln_status status = work(user, detail, &why);
        fail_allocation(0);
        if (!has_allocation_failed()) {
            /* Some ops need a function of the host. */
            ENSURE(status != KILN_FAILED, why.start);
            return number - 1;
        }
        if (status == KILN_OK || status == KILN_FAILED)
            ensure_blames_memory(user, status, &why);
    }
}

static int64_t fail_in_case(host *user, const kiln_case *subject, kiln_device device) {
    text why = TEXT_OF(4096);
    sample call;
    instance placed;
    ENSURE(sample_of_case(&call, user->kiln, subject, &why) == KILN_OK, why.start);
    ENSURE(instance_open(&placed, &call, device, FOR_RESULTS, &why) == KILN_OK, why.start);
    const int64_t failures = fail_in_task(user, call_instance, &placed);
    instance_close(&placed);
    sample_close(&call);
    return failures;
}

void failing_allocations_in_ops(void) {
    const char *done = "";
    const kiln_case *each;
    int64_t failures = 0;
    host user;
    load_core();
    ENSURE_OK(host_open(&user, NULL));
    launch_all_variants(user.kiln);
    for (int32_t i = 0; (each = api->case_at(user.kiln.runtime, i)) != NULL; i++) {
        if (each->flags & KILN_BENCHMARK || strcmp(each->op, done) == 0)
            continue;
        failures += fail_in_case(&user, each, CPU_DEVICE) + fail_in_case(&user, each, FAKE_GPU);
        done = each->op;
    }
    ENSURE(fail_in_task(&user, simulate, &CPU_DEVICE) > 20, "");
    ENSURE(fail_in_task(&user, simulate, &FAKE_GPU) > 20, "");
    host_close(&user);
    ENSURE(failures > 50 && !driver->objects, "");
}
