#include "softmax.h"

#define FORWARD(name, arguments) KILN_CASE("softmax.forward", name, arguments, 1e-5)
#define BACKWARD(name, arguments) KILN_CASE("softmax.backward", name, arguments, 1e-5)
#define SHARES ":uniform(0,0.01)"

const kiln_case softmax_cases[] = {
    FORWARD("masked", "x=bf16[2,3,5,200] mask=bool[2,1,5,200] scale=0.7"),
    FORWARD("several_warps", "x=bf16[2,1,3,2504] mask=bool[2504] scale=-2"),
    FORWARD("hidden_rows", "x=bf16[3,8] mask=u8[3,8]:values(1,1,1,1,1,1,255,1,0)"),
    FORWARD("extremes", "x=bf16[7,8]:values(-3e38,3e38,1e30,nan,0,1,2,3,4,5,inf,6,7,8,9,10,11,-inf,12,13,14,"
                        "15,16,17,18,19,20,21,22) "
                        "mask=bool[7,8]:values(0,0,0,1,0) scale=0.3"),
    FORWARD("causal", "x=bf16[3,72,72] causal=true scale=0.125 y=@x"),
    FORWARD("more_queries", "x=bf16[2,21,16] causal=true"),
    FORWARD("ragged", "x=f16[2,2,7,301] mask=bool[1,2,1,301] causal=true"),
    FORWARD("shorter_than_a_vector", "x=f16[7,3,5] mask=bool[5] causal=true y=@x"),
    FORWARD("many_short_rows", "x=f16[16400,5]"),
    FORWARD("odd", "x=f16[2,2,7,301]:offset(1) mask=bool[1,2,1,301] causal=true"),
    FORWARD("strided", "x=f32[2,3,5,12]:strides(-400,100,1,7) mask=bool[3,5,1]"),
    FORWARD("long", "x=f32[2,17004]:normal(0,4) mask=bool[2,17004] causal=true"),
    FORWARD("long_and_odd", "x=f16[2,17005]:normal(0,4) mask=bool[2,17005] causal=true"),
    FORWARD("no_rows", "x=bf16[0,4,8]"),
    FORWARD("no_keys", "x=bf16[3,0]"),

    BACKWARD("plain", "dy=bf16[2,3,5,200] y=bf16[2,3,5,200]" SHARES " scale=0.7"),
    BACKWARD("several_warps", "dy=bf16[3,2504] y=bf16[3,2504]" SHARES " dx=@dy"),
    BACKWARD("causal", "dy=f16[3,70,70] y=f16[3,70,70]" SHARES " causal=true scale=3"),
    BACKWARD("shorter_than_a_vector", "dy=f16[9,3,3] y=f16[9,3,3]" SHARES " causal=true"),
    BACKWARD("strided", "dy=f16[4,9,33]:strides(1,0,0) y=f16[4,9,33]:order(2,1,0)" SHARES),
    BACKWARD("long", "dy=f32[2,17004] y=f32[2,17004]" SHARES " causal=true"),
    BACKWARD("long_and_odd", "dy=f16[2,17005]:offset(1) y=f16[2,17005]" SHARES " causal=true"),

    KILN_CASE("softmax.forward", "causal_2048", "x=bf16[32,2048,2048] causal=true scale=0.125", 1e-5,
              KILN_BENCHMARK, 3.0 * 32 * 2048 * 2048),
    KILN_CASE("softmax.forward", "masked_1024", "x=bf16[8,16,1024,1024] mask=bool[8,1,1024,1024] scale=0.125",
              1e-5, KILN_BENCHMARK),
    KILN_CASE("softmax.backward", "plain_1024",
              "dy=bf16[8,16,1024,1024] y=bf16[8,16,1024,1024]" SHARES " scale=0.125", 1e-5, KILN_BENCHMARK),
    KILN_CASE("softmax.forward", "plain_50257", "x=bf16[1328,50257]", 1e-5, KILN_BENCHMARK),
    KILN_CASE("softmax.backward", "plain_50257", "dy=bf16[1328,50257] y=bf16[1328,50257]" SHARES, 1e-5,
              KILN_BENCHMARK),
    KILN_CASE("softmax.forward", "plain_65536", "x=bf16[1024,65536]", 1e-5, KILN_BENCHMARK),
    KILN_CASE("softmax.backward", "plain_65536", "dy=bf16[1024,65536] y=bf16[1024,65536]" SHARES, 1e-5,
              KILN_BENCHMARK),
    {0}};
