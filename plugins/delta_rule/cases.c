#include "delta_rule.h"

/* q, k and v for `tokens`, which is "BATCH,LENGTH". `keys` and `values` are "HEADS,WIDTH". */
#define QKV(dtype, tokens, keys, values)                                                                     \
    "q=" dtype "[" tokens "," keys "] k=" dtype "[" tokens "," keys "] v=" dtype "[" tokens "," values "] "
/* As transformers passes them. `axes` is "BATCH,LENGTH,HEADS". */
#define GATES(axes) "g=f32[" axes "]:uniform(-0.1,0) beta=bf16[" axes "]:uniform(0,1) l2norm=true "
#define FUSED_GATES(axes, heads)                                                                             \
    "g=f16[" axes "] beta=f32[" axes "] l2norm=true a_log=f32[" heads "]:uniform(-4,-1) dt_bias=bf16[" heads \
    "] beta_sigmoid=true beta_scale=2 "

/* Two value heads share a key head. Both widths take several warps, of which the last is not full. */
#define GROUPED QKV("bf16", "1,70", "1,40", "2,72") GATES("1,70,2") "initial_state=f32[1,2,40,72] "
/* No tensor can move in vectors, and the sequences leave tokens out at both ends. */
#define PACKED                                                                                               \
    QKV("f16", "1,50", "1,20", "1,19")                                                                       \
    FUSED_GATES("1,50,1", "1")                                                                               \
    "cu_seqlens=i32[4]:values(2,9,9,47) initial_state=f16[3,1,19,20] state_v_first=true "

/* Keys 0.1% apart, with beta near 1 and no decay. q and v are channel-first, so they are copied.
 */
#define REPEATED_KEYS                                                                                        \
    "q=bf16[1,90,1,40]:order(0,2,3,1) k=bf16[1,90,1,40]:normal(1,0.001) v=bf16[1,90,2,72]:order(0,2,3,1) "   \
    "beta=f32[1,90,2]:uniform(0.97,1) l2norm=true cu_seqlens=i32[3]:values(0,20,90) "

#define MODEL(batch, length, heads)                                                                          \
    QKV("bf16", #batch "," #length, #heads ",128", #heads ",128") GATES(#batch "," #length "," #heads)
#define MODEL_FLOPS(batch, length, heads) (6.0 * (batch) * (length) * (heads)*128 * 128)
#define TIME_FORWARD(name, batch, length, heads)                                                             \
    KILN_CASE("delta_rule.forward", name, MODEL(batch, length, heads), BF16_TOLERANCE, KILN_BENCHMARK, 0,    \
              MODEL_FLOPS(batch, length, heads))
#define TIME_BACKWARD(name, batch, length, heads)                                                            \
    KILN_CASE("delta_rule.backward", name,                                                                   \
              MODEL(batch, length, heads) "dout=bf16[" #batch "," #length "," #heads                         \
                                          ",128] dg=auto dbeta=auto",                                        \
              BF16_TOLERANCE, KILN_BENCHMARK, 0, 2 * MODEL_FLOPS(batch, length, heads))
#define TIME_DECODE(name, batch)                                                                             \
    KILN_CASE("delta_rule.recurrent", name,                                                                  \
              MODEL(batch, 1, 32) "initial_state=f32[" #batch ",32,128,128] final_state=auto", 1e-5,         \
              KILN_BENCHMARK)

/* The chunked kernels round the state and their other operands to the inputs' dtype. */
#define BF16_TOLERANCE 3e-2
#define F16_TOLERANCE 5e-3

const kiln_case delta_rule_cases[] = {
    KILN_CASE("delta_rule.recurrent", "decode",
              QKV("bf16", "2,1", "1,40", "2,72")
                  GATES("2,1,2") "initial_state=f32[2,2,40,72] final_state=@initial_state",
              1e-5),
    KILN_CASE("delta_rule.recurrent", "packed",
              PACKED "final_state=auto gk=f32[1,50,1,20]:uniform(-0.1,0) gv=f16[1,50,1,19]:uniform(-0.1,0)",
              1e-5),
    KILN_CASE("delta_rule.forward", "grouped", GROUPED "final_state=auto", BF16_TOLERANCE),
    KILN_CASE("delta_rule.forward", "packed", PACKED "final_state=auto", F16_TOLERANCE),
    KILN_CASE("delta_rule.backward", "grouped",
              GROUPED "dout=bf16[1,70,2,72] dg=auto dbeta=auto dinitial_state=auto", BF16_TOLERANCE),
    KILN_CASE("delta_rule.backward", "repeated_keys",
              REPEATED_KEYS "dout=bf16[1,90,2,72] dfinal_state=f32[2,2,40,72] dg=f32[1,90,2] dbeta=auto",
              BF16_TOLERANCE),
    KILN_CASE("delta_rule.backward", "packed",
              PACKED "dout=f16[1,50,1,19] dfinal_state=f32[3,1,19,20] dg=auto dbeta=auto dinitial_state=auto "
                     "da_log=auto ddt_bias=auto",
              F16_TOLERANCE),

    TIME_FORWARD("long", 1, 8192, 32),
    TIME_FORWARD("batched", 8, 2048, 16),
    TIME_FORWARD("short", 1, 512, 32),
    TIME_BACKWARD("long", 1, 8192, 32),
    TIME_BACKWARD("batched", 8, 2048, 16),
    TIME_BACKWARD("short", 1, 512, 32),
    TIME_DECODE("batch_1", 1),
    TIME_DECODE("batch_64", 64),
    {0}};
