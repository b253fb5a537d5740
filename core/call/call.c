#include "call/call.h"

#include "base/error.h"
#include "base/report.h"
#include "base/runtime.h"
#include "base/sized.h"
#include "call/describe.h"
#include "call/placement.h"
#include "call/record.h"
#include "call/resource.h"
#include "call/scratch.h"
#include "ops/route.h"

int32_t call_driver_version(const kiln_call *call) {
    driver *cuda = call->runtime->driver;
    if (active(call)->context)
        return cuda->version;
    for (int32_t i = 0; call->gpu && os_load_acquire(&cuda->ready) && i < cuda->gpu_count; i++)
        if (cuda->gpus[i].properties.architecture == call->gpu->architecture)
            return cuda->version;
    return 0;
}

static bool error_names(const char *op) {
    return starts_with(error_text(), op) && error_text()[strlen(op)] == ':';
}

kiln_status call_result(const kiln_call *call, kiln_status status) {
    const char *name = active(call)->op->schema.name;
    if (status != KILN_OK && !error_names(name))
        error_set("%s: %s", name, error_text());
    return status;
}

static void release_held(active_call *finished) {
    scratch_release_all(finished);
    resource_release_all(finished);
}

static bool is_fallback(const kiln_value *value, const kiln_value *fallback) {
    if (value->kind == KILN_STRING && fallback->kind == KILN_STRING)
        return strcmp(value->as.string, fallback->as.string) == 0;
    return value->kind == fallback->kind && value->as.integer == fallback->as.integer;
}

/* Makes the call this provider's, and gives NULL if it accepts. */
static const char *offer(active_call *offered, const choice *to) {
    const kiln_op *op = offered->op;
    const kiln_provider *about = &to->provider->about;
    const kiln_frame *frame = offered->call.frame;
    const char *reason = about->param_count > op->param_count ? "it needs a later version of this op" : NULL;
    offered->call.tuning = to->tuning;
    offered->call.user = about->user;
    offered->call.state = to->provider->owner->state;
    for (int32_t param = about->param_count; param < op->param_count; param++)
        if (!is_fallback(&offered->call.args[param], &op->rules[param].fallback))
            reason = "the call sets a parameter that is newer than it";
    if (!reason && about->decline)
        reason = about->decline(&offered->call);
    if (frame->trace)
        SEND_ROW(frame->trace, frame->tracer, {"op", kiln_string(op->schema.name)},
                 {"provider", kiln_string(about->name)}, {"chosen", kiln_bool(!reason)},
                 {"reason", kiln_string(reason)});
    return reason;
}

static const char *device_kind(const route *way) {
    return way->device_type == KILN_CPU ? "CPU" : "CUDA";
}

static kiln_status none_accepts(const route *way, const char *const *reasons, int32_t count) {
    text message = TEXT_OF(2048);
    for (int32_t i = 0; i < count; i++) {
        text_add(&message, "%s %s: ", i ? ";" : ":", way->choices[i].provider->about.name);
        text_add_tuning(&message, &way->choices[i]);
        text_add(&message, "%s", reasons[i]);
    }
    return FAIL(KILN_UNSUPPORTED, "no %s provider takes this call%s", device_kind(way), message.start);
}

static kiln_status choose(active_call *offered, const route *way, const choice **chosen) {
    const char *named = offered->call.frame->provider, *reasons[8];
    int32_t declined = 0;
    if (!named && way->bound) {
        const char *reason = offer(offered, *chosen = way->bound);
        return reason ? FAIL(KILN_UNSUPPORTED, "%s, which %s asks for, declines: %s", way->binding->value,
                             way->binding->origin, reason)
                      : KILN_OK;
    }
    for (*chosen = way->choices; *chosen < way->choices + way->count; ++*chosen) {
        if (named && strcmp(named, (*chosen)->provider->about.name) != 0)
            continue;
        const char *reason = offer(offered, *chosen);
        if (!reason)
            return KILN_OK;
        if (named)
            return FAIL(KILN_UNSUPPORTED, "%s declines: %s", named, reason);
        if (declined < COUNT_OF(reasons))
            reasons[declined++] = reason;
    }
    return named ? FAIL(KILN_MISSING, "there is no %s provider named \"%s\"", device_kind(way), named)
                 : none_accepts(way, reasons, declined);
}

/* A setting may ask for more than the device has, and only the compiler, the launch or the driver finds out.
 */
static kiln_status name_settings(const kiln_op *op, const choice *chosen, kiln_status status) {
    const char *name = op->schema.name, *cause = error_text() + (error_names(name) ? strlen(name) + 1 : 0);
    text tuning = TEXT_OF(2048);
    text_add_tuning(&tuning, chosen);
    return tuning.length ? FAIL(status, "%s%s", tuning.start, cause + strspn(cause, " ")) : status;
}

static kiln_status run(kiln_op *op, active_call *running, uint32_t errors) {
    const kiln_call *call = &running->call;
    const route *way;
    const choice *chosen;
    KILN_TRY(route_find(op, call->gpu, &way));
    kiln_status status = choose(running, way, &chosen);
    if (status == KILN_OK && (call->gpu || !is_preparing(call))) {
        status = chosen->provider->about.run(call);
        if (status != KILN_OK && status != KILN_INVALID)
            status = name_settings(op, chosen, error_explained(status, errors));
    }
    release_held(running);
    return status;
}

static kiln_status run_on_device(kiln_op *op, active_call *running, uint32_t errors) {
    const kiln_frame *frame = running->call.frame;
    if (frame->device.type == KILN_CPU)
        return run(op, running, errors);
    if (frame->device.type != KILN_CUDA)
        return FAIL(KILN_UNSUPPORTED, "Kiln runs on the CPU and on CUDA, not on DLPack device type %d",
                    frame->device.type);
    if (frame->architecture) {
        const kiln_gpu typical = driver_typical_gpu(op->runtime, frame->architecture);
        running->call.gpu = &typical;
        const kiln_status status = run(op, running, errors);
        running->call.gpu = NULL;
        return status;
    }
    context_visit entered;
    KILN_TRY(context_enter(op->runtime, frame->device, &entered));
    running->context = entered.context;
    running->call.gpu = &entered.context->gpu->properties;
    const kiln_status status = run(op, running, errors);
    context_leave(&entered);
    return status;
}

/* Leaves the arrays of scratch and resources alone: clearing them would be a good part of a warm call. */
static void begin(active_call *started, const arguments *matched, const kiln_frame *frame) {
    const kiln_op *op = matched->op;
    started->call =
        (kiln_call){sizeof(kiln_call),       op->runtime->host,        op->runtime, matched->values, frame,
                    .user = op->schema.user, .state = op->owner->state};
    started->op = op;
    started->context = NULL;
    started->scratch_count = started->resource_count = 0;
}

static kiln_status complete_frame(kiln_frame *frame, const arguments *matched) {
    if (frame->flags & ~(uint32_t)(KILN_ALLOW_TF32 | KILN_PREPARE))
        return FAIL(KILN_INVALID, "the frame has flags unknown to Kiln " KILN_VERSION);
    if (frame->architecture && !(frame->flags & KILN_PREPARE))
        return FAIL(KILN_INVALID, "a frame can name an architecture only with KILN_PREPARE");
    if (!frame->allocate != !frame->release)
        return FAIL(KILN_INVALID, "a frame needs both allocate and release, or neither");
    if (!frame->device.type)
        frame->device = arguments_device(matched);
    if (!frame->device.type && frame->architecture)
        frame->device.type = KILN_CUDA;
    if (frame->device.type == KILN_CPU && frame->architecture)
        return FAIL(KILN_INVALID, "preparing for sm_%d needs tensors that are marked as on CUDA",
                    frame->architecture);
    return frame->device.type ? KILN_OK : driver_default_device(matched->op->runtime, &frame->device);
}

static kiln_status check_and_run(kiln_op *op, arguments *matched, kiln_frame *frame, active_call *running,
                                 uint32_t errors) {
    KILN_TRY(complete_frame(frame, matched));
    KILN_TRY(arguments_place(matched, frame->device, !(frame->flags & KILN_PREPARE)));
    kiln_status status = op->schema.check ? op->schema.check(&running->call) : KILN_OK;
    if (status == KILN_OK)
        status = arguments_check_described(matched, &running->call);
    release_held(running);
    KILN_TRY(status);
    if (op->runtime->recorder && !is_preparing(&running->call))
        record_call(op, matched->values);
    return run_on_device(op, running, errors);
}

kiln_status call_op(kiln_op *op, const kiln_value *args, int32_t count, const kiln_frame *given) {
    arguments matched;
    active_call running;
    kiln_frame frame;
    if (!op || (given && !given->size))
        return FAIL(KILN_INVALID, "call needs an op, and a frame whose size is set");
    copy_sized(&frame, sizeof frame, given);
    KILN_TRY(arguments_match(&matched, op, args, count, true));
    begin(&running, &matched, &frame);
    const uint32_t errors = error_count();
    const kiln_status status = check_and_run(op, &matched, &frame, &running, errors);
    return status == KILN_OK ? status : call_result(&running.call, error_explained(status, errors));
}

kiln_status call_describe(kiln_op *op, const kiln_value *args, int32_t count, int32_t param, uint32_t item,
                          kiln_layout *layout) {
    static const kiln_frame frame = {.size = sizeof frame};
    arguments matched;
    active_call asking;
    if (!op || !layout)
        return FAIL(KILN_INVALID, "describe needs an op and a layout");
    KILN_TRY(arguments_match(&matched, op, args, count, false));
    begin(&asking, &matched, &frame);
    const uint32_t errors = error_count();
    kiln_status status = op->schema.check ? op->schema.check(&asking.call) : KILN_OK;
    if (status == KILN_OK)
        status = arguments_describe(&matched, &asking.call, param, item, layout);
    release_held(&asking);
    return call_result(&asking.call, error_explained(status, errors));
}
