#include "ssd.h"

/* The tensor cores round their operands: to 8 bits for bf16, and to 11 for the others. */
#define FORWARD(name, arguments, ...) KILN_CASE("ssd.forward", name, arguments, __VA_ARGS__)
#define BACKWARD(name, arguments, ...) KILN_CASE("ssd.backward", name, arguments, __VA_ARGS__)
#define COARSE 4e-2
#define FINE 5e-3

/* Steps of about 0.05, with decays slow enough that a state outlives a chunk. */
#define STEPS(dtype, rows, heads)                                                                            \
    " dt=" dtype "[" rows "," heads "] a=f32[" heads "]:uniform(-1,-0.05) dt_bias=f32[" heads                \
    "]:uniform(-4,-3) dt_softplus=true"

#define PLAIN                                                                                                \
    "x=bf16[1,132,3,64] b=bf16[1,132,1,128] c=bf16[1,132,1,128] d=f32[3] "                                   \
    "initial_states=f32[1,3,64,128]" STEPS("bf16", "1,132", "3")
#define PACKED                                                                                               \
    "x=f16[1,270,2,5]:strides(4000,13,5,1):offset(1) z=f16[1,270,2,5] b=f16[1,270,2,7]:order(0,2,3,1) "      \
    "c=f16[1,270,2,7] d=f16[2,5] seq_idx=i32[1,270]:ramp(0,0.033) initial_states=f16[1,2,5,7] dt_min=0.02 "  \
    "dt_max=0.1" STEPS("f32", "1,270", "2")
#define EMPTY                                                                                                \
    "x=bf16[2,0,1,64] b=bf16[2,0,1,128] c=bf16[2,0,1,128] d=f32[1] initial_states=f32[2,1,64,128]" STEPS(    \
        "bf16", "2,0", "1")

#define MODEL(batch, length, heads, groups)                                                                  \
    "x=bf16[" batch "," length "," heads ",64] b=bf16[" batch "," length "," groups ",128] c=bf16[" batch    \
    "," length "," groups ",128] d=f32[" heads "]" STEPS("bf16", batch "," length, heads)
#define MODEL_FLOPS(batch, length, heads) (4.0 * (batch) * (length) * (heads)*64 * 128)
#define BENCHMARKS(name, batch, length, heads, groups)                                                       \
    FORWARD(name, MODEL(#batch, #length, #heads, #groups), COARSE, KILN_BENCHMARK,                           \
            .flops = MODEL_FLOPS(batch, length, heads)),                                                     \
        BACKWARD(name,                                                                                       \
                 MODEL(#batch, #length, #heads, #groups) " dout=bf16[" #batch "," #length "," #heads         \
                                                         ",64] dd=auto ddt_bias=auto",                       \
                 COARSE, KILN_BENCHMARK, .flops = 2 * MODEL_FLOPS(batch, length, heads))

const kiln_case ssd_cases[] = {
    FORWARD("plain", PLAIN " final_states=auto checkpoints=auto", COARSE),
    FORWARD("packed", PACKED " final_states=auto", FINE),
    FORWARD("sequences",
            "x=f32[1,40,1,72] b=f32[1,40,1,136] c=f32[1,40,1,136] cu_seqlens=i64[4]:values(2,9,9,37) "
            "initial_states=f32[3,1,72,136] final_states=auto" STEPS("f32", "1,40", "1"),
            FINE),
    FORWARD("no_steps", EMPTY " final_states=auto", COARSE),

    BACKWARD(
        "plain",
        PLAIN
        " dout=bf16[1,132,3,64] dfinal_states=f32[1,3,64,128] dd=auto ddt_bias=auto dinitial_states=auto",
        COARSE),
    BACKWARD("packed", PACKED " dout=f16[1,270,2,5] dd=auto dz=auto ddt_bias=auto dinitial_states=auto",
             FINE),
    BACKWARD("no_steps",
             EMPTY " dout=bf16[2,0,1,64] dfinal_states=f32[2,1,64,128] dd=auto dinitial_states=auto", COARSE),

    BENCHMARKS("mamba2", 4, 4096, 80, 1),
    BENCHMARKS("grouped", 1, 8192, 128, 8),
    {0}};
