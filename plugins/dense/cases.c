#include "dense.h"

/* Where one layer feeds another, or a gradient is stored between two kernels, errors of 16 bits carry on. */
#define ONE_ROUNDING 2e-5
#define CHAINED_F16 4e-3
#define CHAINED_BF16 3e-2
/* The libraries may round a product to 16 bits before they add it to what is there. */
#define ADDED_F16 1e-3
#define ADDED_BF16 8e-3
#define WIDE 1e-12

#define SCALED ":normal(0,0.1)"
#define TRANSPOSED ":order(1,0)"
#define ALL_LINEAR " dx=auto dweight=auto dbias=auto"
#define ALL_GELU " dx=auto dweight1=auto dweight2=auto dbias1=auto dbias2=auto"
#define ALL_MLP " dx=auto dweights=auto dbiases=auto"

#define GEMM(name, arguments) KILN_CASE("dense.gemm", name, arguments, ONE_ROUNDING)

#define VECTOR(name, dtype, length) " " name "=" dtype "[" #length "]"
#define MATRIX(name, dtype, rows, columns) " " name "=" dtype "[" #rows "," #columns "]"

/* These give a forward and a backward case. */
#define LINEAR(name, x, weight, bias, dout, tolerance, flags, flops)                                         \
    KILN_CASE("dense.linear_forward", name, "x=" x " weight=" weight " bias=" bias, tolerance, flags, 0,     \
              flops),                                                                                        \
        KILN_CASE("dense.linear_backward", name, "x=" x " weight=" weight " dout=" dout ALL_LINEAR,          \
                  (flags) ? 1e-4 : ONE_ROUNDING, flags, 0, 2 * (flops))
#define SMALL_LINEAR(name, x, weight, bias, dout, tolerance)                                                 \
    LINEAR(name, x, weight, bias, dout, tolerance, 0, 0)

#define GELU_WEIGHTS(dtype, rows, inputs, width)                                                             \
    MATRIX("x", dtype, rows, inputs)                                                                         \
    MATRIX("weight1", dtype, width, inputs) SCALED MATRIX("weight2", dtype, inputs, width) SCALED
#define GELU_LAYERS(name, dtype, rows, inputs, width, tolerance, flags)                                      \
    KILN_CASE("dense.gelu_forward", name,                                                                    \
              GELU_WEIGHTS(dtype, rows, inputs, width) VECTOR("bias1", dtype, width)                         \
                  VECTOR("bias2", dtype, inputs) " hidden=auto gelu_input=auto",                             \
              tolerance, flags, 0, 4.0 * (rows) * (inputs) * (width)),                                       \
        KILN_CASE("dense.gelu_backward", name,                                                               \
                  GELU_WEIGHTS(dtype, rows, inputs, width) MATRIX("hidden", dtype, rows, width)              \
                      MATRIX("gelu_input", dtype, rows, width) MATRIX("dout", dtype, rows, inputs) ALL_GELU, \
                  tolerance, flags, 0, 8.0 * (rows) * (inputs) * (width))

#define MLP(name, layers, biases, out, hidden, tolerance, flags)                                             \
    KILN_CASE("dense.mlp_forward", name, layers " biases=" biases " hidden=auto", tolerance, flags),         \
        KILN_CASE("dense.mlp_backward", name, layers " out=" out " dout=" out " hidden=" hidden ALL_MLP,     \
                  tolerance, flags)

const kiln_case dense_cases[] = {
    GEMM("plain", "a=bf16[72,136] b=bf16[136,200]"),
    KILN_CASE("dense.gemm", "odd",
              "a=f16[37,53]:offset(1) b=f16[53,29]" TRANSPOSED ":offset(3) c=f16[37,29] alpha=0.5 beta=-2",
              ADDED_F16),
    GEMM("wide_sum", "a=bf16[40,96]" TRANSPOSED " b=bf16[96,24] c=f32[40,24]" TRANSPOSED " out=@c"),
    GEMM("long_sum", "a=bf16[16,16384] b=bf16[16384,8]"),
    GEMM("batched", "a=f32[2,3,17,9] b=f32[2,3,9,5]:strides(0,0,1,9)"),
    GEMM("heads", "a=f16[4,24,16]:order(1,0,2) b=f16[4,16,8] out=f16[4,24,8]:order(1,0,2)"),
    GEMM("many_batches", "a=f32[66000,2,3] b=f32[66000,3,2]"),
    GEMM("strided", "a=f32[2,2,7,5]:strides(200,-90,11,2) b=f32[2,2,5,3] c=f32[2,2,7,3]:strides(0,0,0,1) "
                    "out=f32[2,2,7,3]:strides(120,50,7,2)"),
    GEMM("no_terms", "a=f32[3,0] b=f32[0,4] c=f32[3,4] beta=0.5"),
    KILN_CASE("dense.gemm", "double", "a=f64[3,19,33] b=f64[3,33,21]:order(0,2,1)", WIDE),

    SMALL_LINEAR("aligned", "bf16[3,50,72]", "bf16[264,72]", "bf16[264]", "bf16[3,50,264]", ADDED_BF16),
    SMALL_LINEAR("odd", "f16[45,19]:offset(1)", "f16[23,19]" TRANSPOSED, "f16[23]:offset(1)",
                 "f16[45,23]" TRANSPOSED, ADDED_F16),
    SMALL_LINEAR("head", "f16[300,400]", "f16[1,400]", "f16[1]", "f16[300,1]:strides(0,0)", ONE_ROUNDING),
    SMALL_LINEAR("no_rows", "bf16[0,8]", "bf16[16,8]", "bf16[16]", "bf16[0,16]", ONE_ROUNDING),
    SMALL_LINEAR("no_inputs", "bf16[5,0]", "bf16[16,0]", "bf16[16]", "bf16[5,16]", ONE_ROUNDING),

    GELU_LAYERS("aligned", "bf16", 70, 48, 136, CHAINED_BF16, 0),
    GELU_LAYERS("odd", "f32", 33, 19, 37, ONE_ROUNDING, 0),

    MLP("relu", "x=f16[130,48] weights={f16[72,48]" SCALED ",f16[40,72]" SCALED ",f16[1,40]} activation=1",
        "{f16[72],f16[40],f16[1]:values(6)}", "f16[130,1]", "f16[14560]", CHAINED_F16, 0),
    KILN_CASE("dense.mlp_forward", "head", "x=f16[130,40] weights={f16[1,40]} biases={f16[1]} activation=1",
              ONE_ROUNDING),
    KILN_CASE("dense.mlp_forward", "nan",
              "x=f16[24,16]:values(1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,nan) weights={f16[32,16]} "
              "activation=1",
              ONE_ROUNDING),
    MLP("sigmoid", "x=f64[2,9,7] weights={f64[5,7],f64[1,5],f64[3,1]} activation=2", "{f64[5],f64[1],f64[3]}",
        "f64[2,9,3]", "f64[108]", WIDE, 0),
    MLP("deep", "x=f32[9,8] weights={f32[8,8]:normal(0,0.35)*20} activation=0", "{f32[8]*20}", "f32[9,8]",
        "f32[1368]", ONE_ROUNDING, 0),

    KILN_CASE("dense.accumulate_dweight", "into_f32", "x=bf16[4,33,40] dout=bf16[4,33,56] dweight=f32[56,40]",
              ONE_ROUNDING),
    KILN_CASE("dense.accumulate_dweight", "into_f16",
              "x=f16[5,7,11]:order(1,0,2) dout=f16[5,7,13] dweight=f16[13,11]:strides(30,2)", ADDED_F16),

    KILN_CASE("dense.gemm", "square", "a=bf16[2048,2048] b=bf16[2048,2048]" TRANSPOSED, 1e-4, KILN_BENCHMARK,
              0, 2.0 * 2048 * 2048 * 2048),
    LINEAR("bert", "bf16[4096,768]", "bf16[3072,768]", "bf16[3072]", "bf16[4096,3072]", ADDED_BF16,
           KILN_BENCHMARK, 2.0 * 4096 * 768 * 3072),
    GELU_LAYERS("bert", "bf16", 4096, 768, 3072, CHAINED_BF16, KILN_BENCHMARK),
    MLP("ranker",
        "x=f16[2048,512] weights={f16[1024,512]" SCALED ",f16[256,1024]" SCALED ",f16[1,256]} activation=1",
        "{f16[1024],f16[256],f16[1]}", "f16[2048,1]", "f16[2621440]", CHAINED_F16, KILN_BENCHMARK),
    KILN_CASE("dense.accumulate_dweight", "bert",
              "x=bf16[4096,768] dout=bf16[4096,3072] dweight=f32[3072,768]", 1e-4, KILN_BENCHMARK, 0,
              2.0 * 4096 * 768 * 3072),
    {0}};
