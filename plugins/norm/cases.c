#include "norm.h"

#define FORWARD(name, arguments) KILN_CASE("norm.forward", name, arguments, 2e-6)
#define BACKWARD(name, arguments) KILN_CASE("norm.backward", name, arguments, 1e-5)

#define MATRIX(dtype, rows, width) #dtype "[" #rows "," #width "]"
#define SCALE(dtype, width) " weight=" #dtype "[" #width "]"
#define AFFINE(dtype, width) SCALE(dtype, width) " bias=" #dtype "[" #width "]"
#define RSTD_OF(rows) " rstd=f32[" #rows "]:uniform(0.5,2)"
#define STATISTICS(rows) " mean=f32[" #rows "]" RSTD_OF(rows)

/* One shape, forward and backward. `inputs` follows x, so it may start with modifiers for x alone. */
#define BOTH_WAYS(name, flags, x, inputs, forward, backward)                                                 \
    KILN_CASE("norm.forward", name, "x=" x inputs forward, 2e-6, flags),                                     \
        KILN_CASE("norm.backward", name, "dout=" x " x=" x inputs backward, 1e-5, flags)
#define LAYER(name, flags, dtype, rows, width)                                                               \
    BOTH_WAYS(name, flags, MATRIX(dtype, rows, width), ":normal(1,1)" AFFINE(dtype, width),                  \
              " mean=auto rstd=auto", STATISTICS(rows) " dweight=auto dbias=auto")
#define ROOT_MEAN(name, flags, dtype, rows, width)                                                           \
    BOTH_WAYS(name, flags, MATRIX(dtype, rows, width), SCALE(dtype, width) " rms=true", " rstd=auto",        \
              RSTD_OF(rows) " dweight=auto")
#define WITH_RESIDUAL(name, flags, dtype, rows, width)                                                       \
    BOTH_WAYS(name, flags, MATRIX(dtype, rows, width), SCALE(dtype, width) " rms=true",                      \
              " rstd=auto sum=auto residual=" MATRIX(dtype, rows, width),                                    \
              RSTD_OF(rows) " dweight=auto dsum=" MATRIX(dtype, rows, width))

/* `inputs` follows x and z, and `backward` has the statistics. */
#define GATED(name, flags, x, z, inputs, forward, backward)                                                  \
    KILN_CASE("norm.gated_forward", name, "x=" x " z=" z inputs " rstd=auto" forward, 4e-6, flags),          \
        KILN_CASE("norm.gated_backward", name,                                                               \
                  "x=" x " z=" z " dout=" x inputs " dz=auto dweight=auto" backward, 1e-5, flags)
#define MAMBA2(name, flags, rows, width, group_size, statistics)                                             \
    GATED(name, flags, MATRIX(bf16, rows, width), MATRIX(bf16, rows, width),                                 \
          SCALE(bf16, width) " rms=true norm_before_gate=false group_size=" #group_size, "",                 \
          RSTD_OF(statistics))

const kiln_case norm_cases[] = {
    LAYER("narrow", 0, bf16, 1100, 128),
    LAYER("no_rows", 0, bf16, 0, 128),
    LAYER("widest_in_a_block", 0, bf16, 9, 16384),
    LAYER("odd", 0, f16, 601, 255),
    LAYER("several_teams", 0, bf16, 50, 1152),
    LAYER("wide", 0, bf16, 3, 40008),
    ROOT_MEAN("many_wide_rows", 0, f64, 140, 6200),
    LAYER("past_a_cluster", 0, f16, 2, 131073),
    ROOT_MEAN("rms", 0, bf16, 70, 760),
    WITH_RESIDUAL("residual", 0, bf16, 21, 4096),

    BOTH_WAYS("far_from_zero", 0, "f32[5,1200]", ":normal(1e6,1)", " mean=auto rstd=auto",
              " mean=f32[5]:values(1e6)" RSTD_OF(5)),
    BOTH_WAYS("strided", 0, "f64[3,4,5,6]:strides(1,-400,3,20)",
              " normalized_shape=(5,6) weight=f64[5,6]:order(1,0)", "",
              " mean=f64[12] rstd=f64[12]:strides(2) dweight=auto dbias=auto"),
    FORWARD("in_place",
            "x=bf16[5,3,64]:strides(576,64,1) residual=f32[5,3,64] out=@x sum=@residual" AFFINE(f32, 64)),
    FORWARD("autocast", "x=f32[9,200] out=f16[9,200] round_x=true rounded_x=auto rstd=auto" AFFINE(f32, 200)),
    BACKWARD("wide_and_odd", "x=bf16[11,13001]:offset(3) dout=bf16[11,13001]:offset(3) dx=@dout "
                             "weight=f32[13001] dweight=auto dbias=auto" STATISTICS(11)),
    BACKWARD("from_output", "x=f16[40,96] dout=f16[40,96] dsum=f32[40,96] from_output=true "
                            "weight=f16[96]:uniform(0.5,2) bias=f16[96] dweight=auto dbias=auto "
                            "dresidual=f32[40,96]" RSTD_OF(40)),

    MAMBA2("gate_first", 0, 50, 1536, 512, 150),
    GATED("norm_first", 0, "f16[3,9,128]", "f16[3,9,128]:strides(2700,300,1):offset(4)", AFFINE(f32, 128),
          " mean=auto", STATISTICS(27) " dbias=auto out=auto"),
    GATED("sigmoid", 0, "f64[2,3,15]:order(2,0,1)", "f32[2,3,15]",
          " weight=f64[15]:strides(-2) bias=f64[15] group_size=5 sigmoid_gate=true norm_before_gate=false",
          " mean=auto out=@x", " mean=f64[18] rstd=f64[18] dbias=auto dx=@dout out=@x"),

    LAYER("layer_128", KILN_BENCHMARK, bf16, 524288, 128),
    ROOT_MEAN("rms_768", KILN_BENCHMARK, bf16, 65536, 768),
    WITH_RESIDUAL("residual_4096", KILN_BENCHMARK, bf16, 16384, 4096),
    LAYER("layer_4097", KILN_BENCHMARK, bf16, 16384, 4097),
    LAYER("layer_16384", KILN_BENCHMARK, bf16, 4096, 16384),
    ROOT_MEAN("rms_32768", KILN_BENCHMARK, bf16, 2048, 32768),
    MAMBA2("mamba2", KILN_BENCHMARK, 16384, 5120, 0, 16384),
    MAMBA2("grouped", KILN_BENCHMARK, 8192, 8192, 1024, 65536),
    GATED("heads", KILN_BENCHMARK, "bf16[262144,128]", "bf16[262144,128]", SCALE(bf16, 128) " rms=true", "",
          RSTD_OF(262144)),
    {0}};
