#include "jit/variant.h"

#include "base/error.h"
#include "base/log.h"
#include "base/runtime.h"
#include "base/settings.h"
#include "base/sized.h"
#include "files.h"
#include "jit/cache.h"
#include "jit/compile.h"
#include "jit/headers.h"
#include "jit/targets.h"

#include <stdlib.h>

enum { VARIANT_BUCKETS = 64, OLDEST_SUPPORTED = 75, MAX_COMPILE_THREADS = 8 };

typedef struct variant {
    struct variant *next;
    /* Code made with no driver in sight may be too new for this one, so it is kept apart. */
    int32_t architecture, driver_version;
    os_mutex lock; /* held while compiling or loading */
    os_shared image, modules;
    os_shared untraced_origin;
    const char *file; /* of its cache entry, or empty; set before `image` */
    int32_t constants[];
} variant;

typedef struct known_kernel {
    struct known_kernel *next;
    const kiln_kernel *address;
    kiln_kernel kernel;
    int32_t constant_count;
    os_shared variants[VARIANT_BUCKETS];
} known_kernel;

static bool is_on(kiln_runtime *runtime, const char *key) {
    return strcmp(settings_find(runtime, "kiln", key)->value, "true") == 0;
}

void variants_start(kiln_runtime *runtime) {
    const setting *dump = settings_find(runtime, "kiln", "dump");
    runtime->kernels->has_line_info = is_on(runtime, "line_info");
    runtime->kernels->allows_pdl = is_on(runtime, "pdl");
    runtime->kernels->allows_clusters = is_on(runtime, "clusters");
    runtime->kernels->dump_folder = dump && strcmp(dump->value, "none") != 0 ? dump->value : NULL;
}

/* Each `find` works with no lock. Each `add` has the table's lock, and looks again first. */

static os_shared *kernel_bucket(kiln_runtime *runtime, const kiln_kernel *address) {
    return &runtime->kernels->buckets[(uintptr_t)address / 16 % KERNEL_BUCKETS];
}

static known_kernel *find_kernel(kiln_runtime *runtime, const kiln_kernel *address) {
    known_kernel *each = os_load_acquire(kernel_bucket(runtime, address));
    while (each && each->address != address)
        each = each->next;
    return each;
}

static bool is_identifier(const char *name) {
    return name && name[0] && !name[strspn(name, NAME_LETTERS)];
}

static kiln_status add_kernel(kiln_runtime *runtime, const kiln_kernel *address, known_kernel **found) {
    word name;
    if ((*found = find_kernel(runtime, address)) != NULL)
        return KILN_OK;
    known_kernel *added = *found = arena_take(&runtime->memory, sizeof *added);
    if (!added)
        return OUT_OF_MEMORY();
    copy_sized(&added->kernel, sizeof added->kernel, address);
    for (const char *cursor = added->kernel.constants; next_word(&cursor, &name);)
        added->constant_count++;
    if (!is_identifier(added->kernel.entry) || (!added->kernel.file && !added->kernel.parts) ||
        added->constant_count > KILN_MAX_CONSTANTS)
        return FAIL(KILN_INVALID,
                    "a kernel needs the name of its entry, a file or parts, and at most %d constants",
                    KILN_MAX_CONSTANTS);
    added->address = address;
    added->next = os_load_acquire(kernel_bucket(runtime, address));
    os_store_release(kernel_bucket(runtime, address), added);
    return KILN_OK;
}

static os_shared *variant_bucket(known_kernel *kind, const int32_t *constants) {
    uint32_t hash = 0;
    for (int32_t i = 0; i < kind->constant_count; i++)
        hash = hash * 33 + (uint32_t)constants[i];
    return &kind->variants[(hash * 0x9e3779b1u >> 16) % VARIANT_BUCKETS];
}

static variant *find_variant(const kiln_call *call, known_kernel *kind, const int32_t *constants) {
    const int32_t driver_version = call_driver_version(call);
    variant *each = os_load_acquire(variant_bucket(kind, constants));
    while (each && (each->architecture != call->gpu->architecture || each->driver_version != driver_version ||
                    (kind->constant_count && memcmp(each->constants, constants,
                                                    (size_t)kind->constant_count * sizeof *constants) != 0)))
        each = each->next;
    return each;
}

static kiln_status add_variant(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                               known_kernel **kind, variant **found) {
    KILN_TRY(add_kernel(call->runtime, kernel, kind));
    if ((*found = find_variant(call, *kind, constants)) != NULL)
        return KILN_OK;
    variant *added = *found = arena_take(&call->runtime->memory,
                                         sizeof *added + (size_t)(*kind)->constant_count * sizeof *constants);
    if (!added)
        return OUT_OF_MEMORY();
    added->architecture = call->gpu->architecture;
    added->driver_version = call_driver_version(call);
    for (int32_t i = 0; i < (*kind)->constant_count; i++)
        added->constants[i] = constants[i];
    added->next = os_load_acquire(variant_bucket(*kind, constants));
    os_store_release(variant_bucket(*kind, constants), added);
    return KILN_OK;
}

static const module *find_module(variant *slot, const context *in) {
    const module *each = os_load_acquire(&slot->modules);
    while (each && each->context != in)
        each = each->next_of_variant;
    return each;
}

/* ---- The slow path, under the variant's lock ---- */

static kiln_status read_or_compile(const kiln_call *call, ready_kernel *wanted, image **result, path *file) {
    const cache_key *key = &wanted->key;
    const int32_t driver_version = call_driver_version(call);
    const char *dump_folder = call->runtime->kernels->dump_folder;
    const compiler *with = NULL;
    target to;
    const kiln_status status =
        libraries_compiler(call->runtime, key->architecture, driver_version, &with, &to);
    text obstacles = TEXT_OF(2048);
    const header_set *headers = NULL;
    compiler with_headers;
    if (with && kernel_needs_headers(key->kernel)) {
        KILN_TRY(libraries_headers(call->runtime, key->architecture, driver_version, &headers));
        with_headers = *with;
        with_headers.identity ^= headers->identity;
        with = &with_headers;
    }
    wanted->origin = "disk";
    wanted->was_fetched = true;
    /* The cache holds no PTX beside a cubin, so a dump needs a compile. */
    if (!(with && dump_folder) &&
        (*result = cache_load(call->runtime, key, with, driver_version, &obstacles, file)) != NULL)
        return KILN_OK;
    if (status != KILN_OK) {
        text name = TEXT_OF(1024);
        cache_key_add_name(key, &name);
        return FAIL(status, "%s for sm_%d is not in the cache%s, and %s", name.start, key->architecture,
                    obstacles.start, error_text());
    }
    KILN_TRY(choose_listed_target(key, &to));
    to.is_ptx |= key->wants_ptx;
    wanted->origin = "compiled";
    const kiln_status outcome = compile(call->runtime, key, with, to, driver_version, dump_folder, result);
    if (outcome == KILN_OK) {
        *file = cache_store(call->runtime, key, with, *result);
    } else if (headers && headers->advice[0]) {
        /* A machine that has the missing headers may have compiled it. */
        wanted->origin = "disk";
        *result = cache_load(call->runtime, key, NULL, driver_version, &obstacles, file);
    }
    return *result ? KILN_OK : outcome;
}

static kiln_status make_image(const kiln_call *call, variant *slot, ready_kernel *wanted) {
    image *made;
    path file = path_of("");
    const kiln_status status = read_or_compile(call, wanted, &made, &file);
    if (status != KILN_OK && wanted->key.architecture < OLDEST_SUPPORTED)
        return FAIL(status, "sm_%d is older than sm_%d (RTX 20, T4), which Kiln's own kernels need. %s",
                    wanted->key.architecture, OLDEST_SUPPORTED, error_text());
    KILN_TRY(status);
    slot->file = arena_copy(&call->runtime->memory, file.text);
    /* One zero more, which ends PTX whatever the file held. */
    image *kept = slot->file ? arena_take(&call->runtime->memory, sizeof *made + made->code_bytes + 1) : NULL;
    if (kept)
        os_store_release(&slot->image, memcpy(kept, made, sizeof *made + made->code_bytes));
    free(made);
    return kept ? KILN_OK : OUT_OF_MEMORY();
}

static kiln_status open_function(const kiln_call *call, const char *entry, module *into) {
    const driver *cuda = call->runtime->driver;
    const cu_result result = cuda->api.cuModuleGetFunction(&into->function, into->handle, entry);
    if (result == CUDA_NOT_FOUND)
        return FAIL(KILN_INVALID, "the source defines no extern \"C\" kernel named %s", entry);
    KILN_TRY(driver_check(cuda, "cuModuleGetFunction", result));
    KILN_TRY(CUDA(cuda, cuFuncGetAttribute, &into->static_shared, FUNCTION_STATIC_SHARED, into->function));
    const int room = call->gpu->shared_per_block - into->static_shared;
    return room > 0 ? CUDA(cuda, cuFuncSetAttribute, into->function, FUNCTION_DYNAMIC_SHARED, room) : KILN_OK;
}

/* Only [kiln] target can lead to code that the GPU cannot run. */
static kiln_status check_target(const kiln_call *call, const image *code) {
    const int32_t actual = active(call)->context->gpu->architecture;
    if (target_runs_on(image_target(code), actual))
        return KILN_OK;
    const setting *forced = settings_find(call->runtime, "kiln", "target");
    return FAIL(KILN_UNSUPPORTED, "%s: target = %s does not run on this GPU, which is sm_%d", forced->origin,
                forced->value, actual);
}

static kiln_status make_module(const kiln_call *call, variant *slot, const ready_kernel *wanted) {
    const driver *cuda = call->runtime->driver;
    context *in = active(call)->context;
    KILN_TRY(check_target(call, wanted->image));
    module *added = arena_take(&call->runtime->memory, sizeof *added);
    if (!added)
        return OUT_OF_MEMORY();
    KILN_TRY(CUDA(cuda, cuModuleLoadData, &added->handle, wanted->image->code));
    const char *lowered = image_name(wanted->image, 0);
    const kiln_status status = open_function(call, lowered ? lowered : wanted->key.kernel->entry, added);
    if (status != KILN_OK) {
        cuda->api.cuModuleUnload(added->handle);
        return status;
    }
    added->context = in;
    os_lock(&in->lock);
    added->next_of_context = in->modules;
    in->modules = added;
    os_unlock(&in->lock);
    added->next_of_variant = os_load_acquire(&slot->modules);
    os_store_release(&slot->modules, added);
    return KILN_OK;
}

static kiln_status complete(const kiln_call *call, variant *slot, ready_kernel *wanted) {
    const context *in = active(call)->context;
    if (!os_load_acquire(&slot->image))
        KILN_TRY(make_image(call, slot, wanted));
    wanted->image = os_load_acquire(&slot->image);
    if (!in || (wanted->module = find_module(slot, in)) != NULL)
        return KILN_OK;
    const cu_enum mode = driver_begin_setup(call->runtime->driver);
    const kiln_status status = make_module(call, slot, wanted);
    driver_end_setup(call->runtime->driver, mode);
    wanted->module = find_module(slot, in);
    return status;
}

/* Fills in `found` with what is in memory. */
static kiln_status look_up(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                           variant **entry, ready_kernel *found) {
    kiln_runtime *runtime = call->runtime;
    if (!call->gpu)
        return FAIL(KILN_INVALID, "only a CUDA provider can use kernels");
    known_kernel *kind = find_kernel(runtime, kernel);
    variant *slot = kind ? find_variant(call, kind, constants) : NULL;
    if (!slot) {
        os_lock(&runtime->kernels->lock);
        const kiln_status status = add_variant(call, kernel, constants, &kind, &slot);
        os_unlock(&runtime->kernels->lock);
        KILN_TRY(status);
    }
    /* The module is read first: once there is one, there is an image. */
    found->module = find_module(slot, active(call)->context);
    found->image = os_load_acquire(&slot->image);
    found->key = (cache_key){&kind->kernel, slot->constants, slot->architecture,
                             runtime->driver->forced_target.is_ptx, runtime->kernels->has_line_info};
    found->origin = "memory";
    found->was_fetched = false;
    found->untraced_origin = &slot->untraced_origin;
    *entry = slot;
    return KILN_OK;
}

kiln_status variant_find(const kiln_call *call, const kiln_kernel *kernel, const int32_t *constants,
                         ready_kernel *found) {
    variant *slot;
    KILN_TRY(look_up(call, kernel, constants, &slot, found));
    kiln_status status = KILN_OK;
    if (!found->module) {
        lock_and_defer_log(&slot->lock);
        status = complete(call, slot, found);
        unlock_and_flush_log(&slot->lock);
    }
    found->file = status == KILN_OK ? slot->file : NULL;
    return status;
}

/* ---- Several variants at once ---- */

typedef struct compile_job {
    const kiln_call *call;
    const kiln_variant *variants;
    int32_t count, threads;
} compile_job;

/* NULL if the variant has an image, or can have none. */
static variant *find_missing(const kiln_call *call, const kiln_variant *wanted, ready_kernel *found) {
    variant *slot;
    if (!wanted->kernel || look_up(call, wanted->kernel, wanted->constants, &slot, found) != KILN_OK)
        return NULL;
    return found->image ? NULL : slot;
}

/* Loading the modules is left to the call's own thread, which has the context. */
static void compile_share(void *user, int32_t thread) {
    const compile_job *job = user;
    for (int32_t i = thread; i < job->count; i += job->threads) {
        ready_kernel wanted;
        variant *slot = find_missing(job->call, &job->variants[i], &wanted);
        if (!slot)
            continue;
        lock_and_defer_log(&slot->lock);
        if (!os_load_acquire(&slot->image) && make_image(job->call, slot, &wanted) == KILN_OK)
            os_store_release(&slot->untraced_origin, (void *)wanted.origin);
        unlock_and_flush_log(&slot->lock);
    }
}

void variants_compile(const kiln_call *call, const kiln_variant *variants, int32_t count) {
    ready_kernel found;
    int32_t missing = 0;
    for (int32_t i = 0; i < count; i++)
        missing += find_missing(call, &variants[i], &found) != NULL;
    if (missing < 2)
        return;
    compile_job job = {call, variants, count, count < MAX_COMPILE_THREADS ? count : MAX_COMPILE_THREADS};
    run_threads_and_defer_log(job.threads, compile_share, &job);
}
