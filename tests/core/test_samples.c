/* The text of a case gives the arguments that docs/cases.md describes. */
#include "harness.h"

#include <kiln/elements.h>
#include <math.h>

enum { X, ITEMS, COUNT, SCALE, FLAG, AXES, LABEL, STATE, COPY, COPIES };

static engine with_sample_op(void) {
    static const kiln_param params[] = {
        KILN_PARAM("x", KILN_TENSOR, KILN_OPTIONAL),
        KILN_PARAM("items", KILN_TENSORS, KILN_OPTIONAL),
        KILN_PARAM("count", KILN_INT, KILN_OPTIONAL),
        KILN_PARAM("scale", KILN_FLOAT, KILN_OPTIONAL, "f32"),
        KILN_PARAM("flag", KILN_BOOL, KILN_OPTIONAL),
        KILN_PARAM("axes", KILN_INTS, KILN_OPTIONAL),
        KILN_PARAM("label", KILN_STRING, KILN_OPTIONAL),
        KILN_PARAM("state", KILN_TENSOR, KILN_INOUT | KILN_OPTIONAL),
        KILN_PARAM("copy", KILN_TENSOR, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=x", "=x"),
        KILN_PARAM("copies", KILN_TENSORS, KILN_OUT | KILN_OPTIONAL | KILN_IN_PLACE, "=items", "=items"),
        {0}};
    static const kiln_schema ops[] = {KILN_SCHEMA("sample.op", "", params), {0}};
    static const kiln_plugin plugin = KILN_PLUGIN("sample", ops);
    const engine kiln = fresh_engine(NULL);
    REQUIRE_OK(api->add_plugin(kiln.runtime, &plugin));
    return kiln;
}

static instance *placed(const char *arguments) {
    return place_case(with_sample_op(), CPU_DEVICE, "sample.op %s", arguments);
}

static void scalars_take_their_parameters_kinds(void) {
    const kiln_value *args =
        placed("count=-9007199254740993 scale=2 flag=true axes=(2,-3) label=\"a b\"")->args;
    CHECK(args[X].kind == KILN_NONE);
    CHECK(args[COUNT].kind == KILN_INT && args[COUNT].as.integer == -9007199254740993);
    CHECK(args[SCALE].kind == KILN_FLOAT && args[SCALE].as.real == 2);
    CHECK(args[FLAG].kind == KILN_BOOL && args[FLAG].as.integer == 1);
    CHECK(args[AXES].count == 2 && args[AXES].as.ints[0] == 2 && args[AXES].as.ints[1] == -3);
    CHECK(strcmp(args[LABEL].as.string, "a b") == 0);
    CHECK_VALUES(placed("scale=f32[]:values(0.5)"), "scale", 0, 0.5);
}

static void values_follow_row_major_order(void) {
    CHECK_VALUES(placed("x=f32[2,3]:order(1,0):values(1,2,nan,-inf)"), "x", 0, 1, 2, NAN, -INFINITY, 1, 2);
    CHECK_VALUES(placed("x=i32[2,3]:strides(-7,2):ramp(-1,0.5)"), "x", 0, -1, -1, 0, 0, 1, 1);
    CHECK_VALUES(placed("x=bf16[3]:ramp(1,0.25)"), "x", 0, 1, 1.25, 1.5);
}

static void allocations_have_their_exact_size(void) {
    const instance *call = placed("x=f16[2,3]:strides(-7,2):offset(1)");
    const kiln_tensor *x = tensor_named(call, "x");
    CHECK(x->byte_offset == 2 * (1 + 7) && call->sample->operands[0]->extent.bytes == 2 * (1 + 7 + 4 + 1));
    CHECK(isnan(kiln_get(x, -8)) && isnan(kiln_get(x, 1)));
    CHECK(tensor_named(placed("x=f32[3,0]:offset(5)"), "x")->data == NULL);
}

static void lists_and_outputs(void) {
    const instance *call = placed("x=f32[2,3]:order(1,0) copy=auto items={f32[3],f16[4,2]*2} copies=auto");
    CHECK(call->args[ITEMS].count == 3 && call->args[COPIES].count == 3);
    CHECK(tensor_named(call, "copies[2]")->dtype == KILN_F16 && tensor_named(call, "copy")->strides[1] == 2);
    CHECK(isnan(values_named(call, "copy")[5]));
    CHECK(values_named(call, "items[1]")[0] != values_named(call, "items[2]")[0]);

    call = placed("items={f32[3]*2} copies=@items state=f64[5]");
    CHECK(call->args[COPIES].as.tensor == call->args[ITEMS].as.tensor && call->args[COPY].kind == KILN_NONE);
    CHECK_NEAR(sample_traffic(call->sample), 2 * 24 + 2 * 40, 0);
    CHECK(placed("items={} copies=auto")->args[COPIES].kind == KILN_TENSORS);
}

static void random_values_have_their_distribution(void) {
    enum { DRAWS = 20000 };
    const instance *call = placed("x=f64[20000]:normal(3,2) state=i32[20000]:uniform(-1,2)");
    const double *x = values_named(call, "x"), *state = values_named(call, "state");
    double sum = 0, squares = 0, neighbours = 0, counts[4] = {0};
    for (int i = 0; i < DRAWS; i++) {
        sum += x[i];
        squares += (x[i] - 3) * (x[i] - 3);
        neighbours += (x[i] - 3) * (x[(i + 1) % DRAWS] - 3);
        REQUIRE(state[i] >= -1 && state[i] <= 2);
        counts[(int)state[i] + 1]++;
    }
    CHECK_NEAR(sum / DRAWS, 3, 0.015);
    CHECK_NEAR(squares / DRAWS, 4, 0.03);
    CHECK_NEAR(neighbours / DRAWS, 0, 0.1);
    for (int i = 0; i < 4; i++)
        CHECK_NEAR(counts[i] / DRAWS, 0.25, 0.01);
}

static void random_values_do_not_depend_on_layout(void) {
    const double *plain = values_named(placed("x=f32[4,5]"), "x");
    const double *strided = values_named(placed("count=1 x=f32[4,5]:strides(1,-9)"), "x");
    for (int i = 0; i < 20; i++)
        CHECK_NEAR(strided[i], plain[i], 0);
}

static void large_tensors_are_filled_to_their_end(void) {
    instance *whole_tensor = placed("x=bf16[5000003]:uniform(1,2)"), for_timing;
    text why = TEXT_OF(256);
    REQUIRE(instance_open(&for_timing, whole_tensor->sample, CPU_DEVICE, FOR_TIMING, &why) == KILN_OK);
    int64_t strays = 0;
    for (int64_t i = 0; i < 5000003; i++)
        strays += !(fabs(kiln_get(whole_tensor->tensors, i) - 1.5) <= 0.5) +
                  !(fabs(kiln_get(for_timing.tensors, i) - 1.5) <= 0.5);
    CHECK(strays == 0);
    instance_close(&for_timing);
}

static void preparing_needs_no_memory(void) {
    text why = TEXT_OF(256);
    sample call;
    instance made_up;
    REQUIRE(!sample_parse(&call, with_sample_op(), "sample.op", "x=f16[1000000,1000000]:offset(3) copy=auto",
                          &why));
    REQUIRE(!instance_open(&made_up, &call, (kiln_device){KILN_CUDA, 0}, FOR_PREPARING, &why));
    const uintptr_t x = (uintptr_t)kiln_data(&made_up.tensors[0]),
                    copy = (uintptr_t)kiln_data(&made_up.tensors[1]);
    CHECK(x % 256 == 6 && copy % 256 == 0 && copy >= x + 2000000000000);
    instance_close(&made_up);
    sample_close(&call);
}

static void bad_text_is_refused(void) {
    static const char *const rows[][2] = {{"x", "expected name=value"},
                                          {"cont=1", "Did you mean \"count\"?"},
                                          {"count=1 count=2", "count is given twice"},
                                          {"count=1.5", "unexpected \".5\""},
                                          {"count=99999999999999999999", "expected an integer"},
                                          {"scale=", "expected a number"},
                                          {"flag=maybe", "expected true or false"},
                                          {"axes=(1,", "expected a list of integers"},
                                          {"label=\"open", "not closed"},
                                          {"x=f33[2]", "expected a tensor"},
                                          {"x=f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "at most 16 axes"},
                                          {"x=f32[-1]", "negative length"},
                                          {"x=f32[4000000000,4000000000,4000000000]", "at most 2^44"},
                                          {"x=f32[9]:strides(9000000000000000000)", "at most 2^44"},
                                          {"x=f32[2,2]:order(0,0)", "each axis once"},
                                          {"x=f32[2,2]:strides(1)", "for each axis"},
                                          {"x=f32[2]:offset(-1)", "0 or more"},
                                          {"x=f32[2]:uniform(2,1)", "uniform(LOW,HIGH)"},
                                          {"x=f32[2]:values()", "one number or more"},
                                          {"x=f32[2]:zeros", "after the colon"},
                                          {"x=u8[2]:values(256)", "u8 cannot hold 256"},
                                          {"x=i32[2]:values(nan)", "i32 cannot hold"},
                                          {"x=auto", "only an output"},
                                          {"copy=@x", "not an earlier tensor"},
                                          {"items=f32[2]", "expected a list"},
                                          {"items={f32[2]", "expected a comma"},
                                          {"items={f32[2]*}", "expected a count"},
                                          {"items={f32[2]*100001}", "at most 100000 tensors"}};
    const engine kiln = with_sample_op();
    for (int32_t i = 0; i < COUNT_OF(rows); i++) {
        text why = TEXT_OF(512);
        sample call;
        instance result = {0};
        kiln_status status = sample_parse(&call, kiln, "sample.op", rows[i][0], &why);
        if (!status)
            status = instance_open(&result, &call, CPU_DEVICE, FOR_RESULTS, &why);
        CHECK(status == KILN_INVALID);
        CHECK_CONTAINS(why.start, rows[i][1]);
        instance_close(&result);
        sample_close(&call);
    }
}

const test samples_tests[] = {TEST(scalars_take_their_parameters_kinds),
                              TEST(values_follow_row_major_order),
                              TEST(allocations_have_their_exact_size),
                              TEST(lists_and_outputs),
                              TEST(random_values_have_their_distribution),
                              TEST(random_values_do_not_depend_on_layout),
                              TEST(large_tensors_are_filled_to_their_end),
                              TEST(preparing_needs_no_memory),
                              TEST(bad_text_is_refused),
                              {0}};
