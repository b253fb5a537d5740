#include "harness.h"

#define ONE_TO_SIX ":values(1,2,3,4,5,6)"
#define IDENTITY "[2,2]:values(1,0,0,1)"

static const char *const dtypes[] = {"f16", "bf16", "f32", "f64"};

static void multiplies_in_every_dtype_and_order(void) {
    static const char *const layouts[] = {"", ":order(1,0)", ":strides(-9,2):offset(1)"};
    for (int i = 0; i < COUNT_OF(dtypes) * 27; i++) {
        const char *dtype = dtypes[i / 27];
        const instance *result =
            run_case("dense.gemm a=%s[2,3]%s" ONE_TO_SIX " b=%s[3,2]%s" ONE_TO_SIX " out=%s[2,2]%s", dtype,
                     layouts[i % 3], dtype, layouts[i / 3 % 3], dtype, layouts[i / 9 % 3]);
        CHECK_VALUES(result, "out", 0, 22, 28, 49, 64);
    }
}

static void scales_and_adds(void) {
#define FACTORS "dense.gemm a=f16[1,2]:values(1,2) b=f16[2,2]:values(3,4,5,6) "
    CHECK_VALUES(run_case(FACTORS "c=f32[1,2]:values(1e6,1) alpha=2 beta=3 out=@c"), "out", 0, 3000026, 35);
    CHECK_VALUES(run_case(FACTORS "c=f16[1,2]:values(nan) beta=0"), "out", 0, 13, 16);
    CHECK_VALUES(
        run_case("dense.gemm a=f32[1,1]:values(nan) b=f32[1,2] c=f32[1,2]:values(1,2) alpha=0 beta=2"), "out",
        0, 2, 4);
    CHECK_VALUES(run_case("dense.gemm a=f32[1,0] b=f32[0,2]"), "out", 0, 0, 0);
}

/* In bf16, a running sum of ones would stop at 256. */
static void sums_in_at_least_fp32(void) {
    const instance *result = run_case("dense.linear_backward x=bf16[8192,2]:values(1) weight=bf16[2,2] "
                                      "dout=bf16[8192,2]:values(1) dweight=auto dbias=auto");
    CHECK_VALUES(result, "dweight", 0, 8192, 8192, 8192, 8192);
    CHECK_VALUES(result, "dbias", 0, 8192, 8192);
}

static void linear_layer(void) {
#define LINEAR " x=f32[2,3]" ONE_TO_SIX " weight=f32[2,3]:values(1,0,-1,2,1,0) "
    CHECK_VALUES(run_case("dense.linear_forward" LINEAR "bias=f32[2]:values(10,20)"), "out", 0, 8, 24, 8, 33);
    const instance *result = run_case("dense.linear_backward" LINEAR
                                      "dout=f32[2,2]:values(1,2,3,4) dx=auto dweight=auto dbias=auto");
    CHECK_VALUES(result, "dx", 0, 5, 2, -1, 11, 4, -3);
    CHECK_VALUES(result, "dweight", 0, 13, 17, 21, 18, 24, 30);
    CHECK_VALUES(result, "dbias", 0, 4, 6);
}

static void gelu_is_the_tanh_form(void) {
#define PAIR " x=f32[1,2]:values(1,-1) weight1=f32" IDENTITY " weight2=f32" IDENTITY
    CHECK_VALUES(run_case("dense.gelu_forward" PAIR), "out", 1e-6, 0.841192, -0.158808);
#define SLOPES                                                                                               \
    "dense.gelu_backward" PAIR " hidden=f32[1,2] dout=f32[1,2]:values(1) dx=auto gelu_input=f32[1,2]"
    CHECK_VALUES(run_case(SLOPES ":values(1,-1)"), "dx", 1e-6, 1.082964, -0.082964);
    CHECK_VALUES(run_case(SLOPES ":values(1e30,-1e30)"), "dx", 0, 1, 0);
}

static void mlp_activates_every_layer(void) {
#define LAYERS " x=f32[2,2]:values(1,-2,-3,4) weights={f32" IDENTITY ",f32[1,2]:values(1,-1)} "
    const instance *result = run_case("dense.mlp_forward" LAYERS "activation=1 hidden=auto");
    CHECK_VALUES(result, "hidden", 0, 1, 0, 0, 4);
    CHECK_VALUES(result, "out", 0, 1, 0);
    CHECK_VALUES(run_case("dense.mlp_forward" LAYERS "activation=0"), "out", 0, 3, -7);
    CHECK_VALUES(run_case("dense.mlp_forward x=f32[1,1]:values(0) weights={f32[2,1]} activation=2"), "out",
                 1e-6, 0.5, 0.5);
    result = run_case(
        "dense.mlp_backward" LAYERS "activation=1 out=f32[2,1]:values(1,0) "
        "hidden=f32[4]:values(1,0,0,4) dout=f32[2,1]:values(5,7) dx=auto dweights=auto dbiases=auto");
    CHECK_VALUES(result, "dx", 0, 5, 0, 0, 0);
    CHECK_VALUES(result, "dweights[0]", 0, 5, -10, 0, 0);
    CHECK_VALUES(result, "dweights[1]", 0, 5, 0);
    CHECK_VALUES(result, "dbiases[0]", 0, 5, 0);
    CHECK_VALUES(result, "dbiases[1]", 0, 5);
}

static void refuses_what_does_not_fit(void) {
    CHECK_REFUSED(KILN_INVALID, "a gives k = 3", "dense.gemm a=f32[2,3] b=f32[4,2]");
    CHECK_REFUSED(KILN_INVALID, "must be f64", "dense.gemm a=f64[2,2] b=f64[2,2] out=f32[2,2]");
    CHECK_REFUSED(KILN_INVALID, "as c is", "dense.gemm a=f16[2,2] b=f16[2,2] c=f32[2,2] out=f16[2,2]");
    CHECK_REFUSED(KILN_INVALID, "out overlaps a", "dense.gemm a=f32[2,2] b=f32[2,2] out=@a");
    CHECK_REFUSED(KILN_INVALID, "must be f64",
                  "dense.accumulate_dweight x=f64[2] dout=f64[2] dweight=f32[2,2]");
    CHECK_REFUSED(KILN_UNSUPPORTED, "2^31 - 1", "dense.linear_forward x=f16[2147483648,0] weight=f16[0,0]");
#define MLP_OF "dense.mlp_forward x=f32[2,3] weights="
    CHECK_REFUSED(KILN_INVALID, "at least one layer", MLP_OF "{} activation=0");
    CHECK_REFUSED(KILN_INVALID, "activation is 3", MLP_OF "{f32[4,3]} activation=3");
    CHECK_REFUSED(KILN_INVALID, "weights[1] must have shape (outputs, 4)",
                  MLP_OF "{f32[4,3],f32[2,3]} activation=0");
    CHECK_REFUSED(KILN_INVALID, "biases[0] must have shape (4)",
                  MLP_OF "{f32[4,3]} activation=0 biases={f32[3]}");
#define BACKWARD_OF "dense.mlp_backward x=f32[2,3] weights={f32[4,3],f32[1,4]} activation=1 "
    CHECK_REFUSED(KILN_INVALID, "these layers give 8",
                  BACKWARD_OF "out=f32[2,1] hidden=f32[7] dout=f32[2,1]");
    CHECK_REFUSED(KILN_INVALID, "the last layer gives 1",
                  BACKWARD_OF "out=f32[2,2] hidden=f32[8] dout=f32[2,2]");
}

static void without_the_libraries_only_products_fail(void) {
    const path absent = path_join(test_folder().text, "absent");
    const engine kiln = fresh_engine((const kiln_setting[]){
        {"libraries", "cublas", absent.text}, {"libraries", "cublaslt", absent.text}, {0}});
    const instance *product = place_case(kiln, test_device, "dense.gemm a=f32[2,2] b=f32[2,2]");
    kiln_op *gemm;
    REQUIRE_OK(api->find_op(kiln.runtime, "dense.gemm", &gemm));
    CHECK_FAILS(api->call(gemm, product->args, 6, NULL), KILN_MISSING, "cuBLASLt");
    CHECK_VALUES(run_case_on(kiln, test_device, NULL,
                             "conv1d.forward x=f32[1,1,2]:values(1) weight=f32[1,2]:values(1)"),
                 "out", 0, 1, 2);
}

/* More shapes than the plugin keeps plans for, and then the first ones again. */
static void plans_are_replaced(void) {
    for (int i = 0; i < 1300; i++) {
        const int terms = i % 1200 + 1;
        CHECK_VALUES(run_case("dense.gemm a=f32[1,%d]:values(1) b=f32[%d,2]:values(1,2)", terms, terms),
                     "out", 0, terms, 2 * terms);
    }
}

const test dense_tests[] = {DEVICE_TEST(multiplies_in_every_dtype_and_order),
                            DEVICE_TEST(scales_and_adds),
                            DEVICE_TEST(sums_in_at_least_fp32),
                            DEVICE_TEST(linear_layer),
                            DEVICE_TEST(gelu_is_the_tanh_form),
                            DEVICE_TEST(mlp_activates_every_layer),
                            TEST(refuses_what_does_not_fit),
                            GPU_TEST(without_the_libraries_only_products_fail),
                            GPU_TEST(plans_are_replaced),
                            {0}};
