/* Which provider gets a call, and with which tuning values. */
#include "probe.h"

static char last_run[64];

static kiln_status sign(const kiln_call *call) {
    snprintf(last_run, sizeof last_run, "%s.", (const char *)call->user);
    return KILN_OK;
}

static kiln_status sign_with_tuning(const kiln_call *call) {
    snprintf(last_run, sizeof last_run, "%s %d %d.", (const char *)call->user, call->tuning[0],
             call->tuning[1]);
    return KILN_OK;
}

static const char *decline_odd(const kiln_call *call) {
    return call->args[0].as.integer % 2 ? "n is odd" : NULL;
}

static const char *decline_negative(const kiln_call *call) {
    return call->args[0].as.integer < 0 ? "n is negative" : NULL;
}

static const kiln_param params[] = {
    KILN_PARAM("n", .kind = KILN_INT), KILN_PARAM("mode", KILN_STRING, .fallback = "plain"), {0}};
static const kiln_schema ops[] = {KILN_SCHEMA("pick.one", .params = params), {0}};
static const kiln_tuning keys[] = {
    KILN_TUNING("tile", 64, "32 64 128 256", "Rows"), KILN_TUNING("depth", 2, "1 2 4", "Steps"), {0}};

#define PICK(name, ...) KILN_PROVIDER("pick.one", name, __VA_ARGS__, .user = (name))
static const kiln_provider own_providers[] = {PICK("first", KILN_CPU, sign, .decline = decline_negative),
                                              PICK("second", KILN_CPU, sign, .decline = decline_negative),
                                              PICK("gpu.a", KILN_CUDA, sign_with_tuning, keys),
                                              PICK("gpu.b", KILN_CUDA, sign_with_tuning, keys),
                                              {0}};
static const kiln_provider guest_providers[] = {
    PICK("guest", KILN_CPU, sign, NULL, decline_odd, .priority = 1, .param_count = 1),
    PICK("future", KILN_CPU, sign, .priority = -1, .param_count = 3),
    {0}};
static const kiln_plugin owner = KILN_PLUGIN("pick", ops, .providers = own_providers);
static const kiln_plugin guest = KILN_PLUGIN("guest", .providers = guest_providers);

/* The guest comes before the op that it serves. */
static engine picking(const kiln_setting *settings) {
    const engine kiln = fresh_engine(settings);
    REQUIRE_OK(api->configure(kiln.runtime, "kiln", "device", "cpu"));
    REQUIRE_OK(api->add_plugin(kiln.runtime, &guest));
    REQUIRE_OK(api->add_plugin(kiln.runtime, &owner));
    return kiln;
}

static kiln_status call_pick(engine kiln, int64_t n, const char *mode, const kiln_frame *frame) {
    last_run[0] = '\0';
    return api->call(op_named(kiln, "pick.one"), (const kiln_value[]){kiln_int(n), kiln_string(mode)}, 2,
                     frame);
}

static const char *picked(engine kiln, int64_t n, const kiln_frame *frame) {
    REQUIRE_OK(call_pick(kiln, n, NULL, frame));
    return last_run;
}

static void asks_by_priority_and_then_by_order(void) {
    const engine kiln = picking(NULL);
    text *rows = new_rows();
    CHECK_CONTAINS(picked(kiln, 2, NULL), "guest.");
    CHECK_CONTAINS(picked(kiln, 3, FRAME(.trace = record_row, .tracer = rows)), "first.");
    CHECK_CONTAINS(rows->start, "op=pick.one provider=guest chosen=0 reason=n is odd\n"
                                "op=pick.one provider=first chosen=1 reason=-\n");
    CHECK_FAILS(call_pick(kiln, -1, NULL, NULL), KILN_UNSUPPORTED,
                "pick.one: no CPU provider takes this call: guest: n is odd; first: n is negative; "
                "second: n is negative; future: it needs a later version of this op");
    CHECK_CONTAINS(report_of(kiln, "providers"),
                   "op=pick.one name=guest device=cpu plugin=guest priority=1\n");
}

static void keeps_new_parameters_from_old_providers(void) {
    const engine kiln = picking(NULL);
    REQUIRE_OK(call_pick(kiln, 2, formatted("plain"), NULL));
    CHECK_CONTAINS(last_run, "guest.");
    REQUIRE_OK(call_pick(kiln, 2, "fancy", NULL));
    CHECK_CONTAINS(last_run, "first.");
}

static void a_later_plugin_joins_a_warm_op(void) {
    const engine kiln = fresh_engine(SETTINGS({"kiln", "device", "cpu"}));
    REQUIRE_OK(api->add_plugin(kiln.runtime, &owner));
    CHECK_CONTAINS(picked(kiln, 2, NULL), "first.");
    REQUIRE_OK(api->add_plugin(kiln.runtime, &guest));
    CHECK_CONTAINS(picked(kiln, 2, NULL), "guest.");
}

static void a_named_provider_has_no_stand_in(void) {
    const engine kiln = picking(SETTINGS({"pick.one", "provider", "guest"}));
    CHECK_FAILS(call_pick(kiln, 3, NULL, NULL), KILN_UNSUPPORTED,
                "guest, which host asks for, declines: n is odd");
    CHECK_CONTAINS(picked(kiln, 3, FRAME(.provider = "second")), "second.");
    CHECK_FAILS(call_pick(kiln, -2, NULL, FRAME(.provider = "first")), KILN_UNSUPPORTED,
                "first declines: n is negative");
    CHECK_FAILS(call_pick(kiln, 2, NULL, FRAME(.provider = "gpu.a")), KILN_MISSING,
                "no CPU provider named \"gpu.a\"");
    REQUIRE_OK(api->configure(kiln.runtime, "pick.one", "provider", NULL));
    CHECK_CONTAINS(picked(kiln, 3, NULL), "first.");
}

static void binds_each_type_of_device_apart(void) {
    const engine kiln = picking(NULL);
    REQUIRE_OK(api->configure(kiln.runtime, "pick.one", "provider", "gpu.b"));
    CHECK_CONTAINS(picked(kiln, 2, NULL), "guest.");
    REQUIRE_OK(api->configure(kiln.runtime, "pick.one", "provider", "second"));
    REQUIRE_OK(api->configure(kiln.runtime, "pick.one @ sm_120", "provider", "gpu.a"));
    CHECK_CONTAINS(picked(kiln, 2, NULL), "second.");
    CHECK_CONTAINS(picked(kiln, 2, PREPARING(90)), "gpu.b");
    CHECK_CONTAINS(picked(kiln, 2, PREPARING(120)), "gpu.a");
    REQUIRE_OK(api->configure(kiln.runtime, "pick.one", "provider", "auto"));
    CHECK_CONTAINS(picked(kiln, 2, NULL), "guest.");
    CHECK_CONTAINS(picked(kiln, 2, PREPARING(90)), "gpu.a");
}

static void preparing_runs_no_cpu_provider(void) {
    CHECK(!picked(picking(NULL), 2, FRAME(.flags = KILN_PREPARE))[0]);
}

static void gives_each_provider_its_tuning(void) {
    const engine kiln = picking(SETTINGS({"pick.one @ sm_120", "tile", "256"}, {"pick.one", "tile", "32"},
                                         {"pick.one", "gpu.b.depth", "4"}));
    CHECK_CONTAINS(picked(kiln, 0, PREPARING(90)), "gpu.a 32 2.");
    CHECK_CONTAINS(picked(kiln, 0, PREPARING(120)), "gpu.a 256 2.");
    CHECK_CONTAINS(picked(kiln, 0, FRAME(KILN_PREPARE, .architecture = 90, .provider = "gpu.b")),
                   "gpu.b 32 4.");
    REQUIRE_OK(api->configure(kiln.runtime, "pick.one", "tile", NULL));
    CHECK_CONTAINS(picked(kiln, 0, PREPARING(90)), "gpu.a 64 2.");
    CHECK_CONTAINS(report_of(kiln, "tuning"),
                   "op=pick.one provider=gpu.a key=depth fallback=2 candidates=1 2 4 doc=Steps\n");
}

static void a_later_layer_beats_an_architecture(void) {
    const path file =
        test_file(test_folder().text, "kiln.ini", "[pick.one @ sm_120]\ntile = 256\ndepth = 4\n");
    kiln_options options = test_options(SETTINGS({"pick.one", "tile", "32"}));
    options.config = file.text;
    const engine kiln = opened(&options);
    REQUIRE_OK(api->add_plugin(kiln.runtime, &owner));
    CHECK_CONTAINS(picked(kiln, 0, PREPARING(120)), "gpu.a 32 4.");
    CHECK(!setting_of(kiln, "pick.one @ sm_120", "tile") && setting_of(kiln, "pick.one @ sm_120", "depth"));
}

static void a_wrong_setting_changes_nothing(void) {
    const engine kiln = picking(SETTINGS({"pick.one", "tile", "32"}));
    CHECK_FAILS(api->configure(kiln.runtime, "pick.one", "tile", "48"), KILN_INVALID,
                "tile must be one of 32 64 128 256, not \"48\"");
    CHECK_FAILS(api->configure(kiln.runtime, "pick.one", "tiles", "64"), KILN_INVALID,
                "Did you mean \"tile\"?");
    CHECK_FAILS(api->configure(kiln.runtime, "pick.one", "first.tile", "64"), KILN_INVALID, "unknown key");
    CHECK_FAILS(api->configure(kiln.runtime, "pick.one", "provider", "third"), KILN_INVALID,
                "Choose from guest, future, first, second, gpu.a, gpu.b, auto");
    CHECK_CONTAINS(picked(kiln, 0, PREPARING(90)), "gpu.a 32 2.");
}

static void checks_lines_that_came_before_their_plugin(void) {
    const engine kiln = picking(SETTINGS({"pick.one", "tile", "48"}));
    CHECK_FAILS(call_pick(kiln, 0, NULL, NULL), KILN_INVALID, "tile must be one of");
}

static void refuses_malformed_providers(void) {
    static const kiln_tuning stray[] = {KILN_TUNING("tile", 3, "1 2", ""), {0}};
    const struct {
        kiln_provider provider;
        const char *message;
    } wrong[] = {{PICK("auto", KILN_CPU, sign), "a lower-case name"},
                 {PICK("new", KILN_CPU, NULL), "a function"},
                 {PICK("new", 7, sign), "unknown device type 7"},
                 {PICK("new", KILN_CPU, sign), "must set param_count"},
                 {PICK("new", KILN_CPU, sign, stray, .param_count = 2), "a fallback among its candidates"},
                 {PICK("first", KILN_CPU, sign, .param_count = 2), "has a provider named first already"}};
    const engine kiln = picking(NULL);
    for (int32_t i = 0; i < COUNT_OF(wrong); i++) {
        const kiln_provider providers[] = {wrong[i].provider, {0}};
        CHECK_FAILS(api->add_plugin(kiln.runtime, &(kiln_plugin)KILN_PLUGIN("new", .providers = providers)),
                    KILN_INVALID, wrong[i].message);
    }
}

const test providers_tests[] = {
    TEST(asks_by_priority_and_then_by_order), TEST(keeps_new_parameters_from_old_providers),
    TEST(a_later_plugin_joins_a_warm_op),     TEST(a_named_provider_has_no_stand_in),
    TEST(binds_each_type_of_device_apart),    TEST(preparing_runs_no_cpu_provider),
    TEST(gives_each_provider_its_tuning),     TEST(a_later_layer_beats_an_architecture),
    TEST(a_wrong_setting_changes_nothing),    TEST(checks_lines_that_came_before_their_plugin),
    TEST(refuses_malformed_providers),        {0}};
