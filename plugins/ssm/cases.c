#include "ssm.h"

#define FORWARD(name, arguments) KILN_CASE("ssm.forward", name, arguments, 2e-5)
#define BACKWARD(name, arguments) KILN_CASE("ssm.backward", name, arguments, 5e-5)
#define UPDATE(name, arguments) KILN_CASE("ssm.update", name, arguments, 1e-5)
#define TIMED(op, name, arguments) KILN_CASE(op, name, arguments, 1e-4, KILN_BENCHMARK)

#define RATES ":uniform(-4,-0.1)"
#define ROWS(name, dtype, batch, dim, length) " " #name "=" #dtype "[" #batch "," #dim "," #length "]"
#define WEIGHTS(name, dtype, batch, groups, states, length)                                                  \
    " " #name "=" #dtype "[" #batch "," #groups "," #states "," #length "]"
#define PARAMETERS(dim, states)                                                                              \
    " a=f32[" #dim "," #states "]" RATES " d=f32[" #dim "] delta_bias=f32[" #dim                             \
    "]:uniform(-6,-2) delta_softplus=true"
#define SCAN(dtype, batch, dim, length, states, groups)                                                      \
    "u=" #dtype "[" #batch "," #dim "," #length "]" ROWS(delta, dtype, batch, dim, length)                   \
        WEIGHTS(b, dtype, batch, groups, states, length) WEIGHTS(c, dtype, batch, groups, states, length)    \
            PARAMETERS(dim, states)
#define GATED(dtype, batch, dim, length)                                                                     \
    SCAN(dtype, batch, dim, length, 16, 1) ROWS(z, dtype, batch, dim, length)
#define GRADIENTS(dtype, batch, dim, length) ROWS(dout, dtype, batch, dim, length) " dd=auto ddelta_bias=auto"

/* Packed, with an empty sequence and steps in none; transposed, as transformers passes them; and with more
 * states than a block holds at once. */
#define AWKWARD                                                                                              \
    "u=f16[1,6,77]:order(0,2,1) delta=f16[1,6,77] a=f32[6,19]" RATES " b=f16[1,2,19,77]:order(0,3,1,2) "     \
    "c=f16[1,2,19,77] d=f16[6] z=f16[1,6,77]:order(0,2,1) delta_softplus=true "                              \
    "initial_state=f16[3,6,19] cu_seqlens=i32[4]:values(2,7,7,75)"
/* Few channels and many steps, which blocks share. Two channels use each row of delta. */
#define THIN                                                                                                 \
    "u=f32[1,4,1060] delta=f32[1,2,1060]:uniform(0,0.002) a=f32[4,1]" RATES " b=f32[1,1,1060] "              \
    "c=f32[1,1,1060] initial_state=f32[1,4,1]"

#define MAMBA1(batch, dim)                                                                                   \
    "state=bf16[" #batch "," #dim ",16] x=bf16[" #batch "," #dim "] dt=bf16[" #batch "," #dim                \
    "] a=f32[" #dim ",16]" RATES " b=bf16[" #batch ",16] c=bf16[" #batch ",16] d=f32[" #dim                  \
    "] z=bf16[" #batch "," #dim "] dt_bias=f32[" #dim "] dt_softplus=true"
#define PER_HEAD(name, heads) " " #name "=f32[" #heads ",64]:strides(1,0)"
#define MAMBA2(batch, heads, groups)                                                                         \
    "state=bf16[" #batch "," #heads ",64,128] x=bf16[" #batch "," #heads ",64] dt_softplus=true"             \
    " dt=bf16[" #batch "," #heads ",64]:strides(" #heads ",1,0) a=f32[" #heads                               \
    ",64,128]:strides(1,0,0)" RATES " b=bf16[" #batch "," #groups ",128] c=bf16[" #batch "," #groups         \
    ",128]" PER_HEAD(d, heads) PER_HEAD(dt_bias, heads)

const kiln_case ssm_cases[] = {
    FORWARD("gated", GATED(bf16, 1, 5, 136) " checkpoints=auto"),
    FORWARD("awkward", AWKWARD " last_state=auto checkpoints=auto out=f16[1,6,77]:order(0,2,1)"),
    FORWARD("warp_per_channel", SCAN(bf16, 1, 401, 520, 3, 1) " last_state=auto checkpoints=auto"),
    FORWARD("thin", THIN " last_state=auto"),

    BACKWARD("gated", GATED(bf16, 1, 5, 136) GRADIENTS(bf16, 1, 5, 136) " dz=auto"),
    BACKWARD("awkward", AWKWARD
             " dout=f32[1,6,77] dlast_state=f32[3,6,19] dd=auto dz=auto dinitial_state=auto out=auto"),
    BACKWARD("thin", THIN " dout=@u dlast_state=f32[1,4,1] ddelta_bias=auto dinitial_state=auto"),

    UPDATE("mamba1", MAMBA1(2, 40)),
    UPDATE("mamba2", MAMBA2(2, 4, 2)),
    UPDATE("pool", "state=f32[5,6,37] x=f16[3,6] dt=f32[3,6]:uniform(0,1) a=f16[6,37]" RATES
                   " b=f16[3,2,37] c=f32[3,2,37] state_indices=i64[3]:ramp(3,-2)"),

    TIMED("ssm.forward", "language", GATED(bf16, 4, 5120, 2048)),
    TIMED("ssm.forward", "prefill", GATED(bf16, 1, 1536, 8192)),
    TIMED("ssm.forward", "vmamba", SCAN(f32, 32, 768, 3136, 1, 4)),

    TIMED("ssm.backward", "language", GATED(bf16, 4, 5120, 2048) GRADIENTS(bf16, 4, 5120, 2048) " dz=auto"),
    TIMED("ssm.backward", "vmamba", SCAN(f32, 32, 768, 3136, 1, 4) GRADIENTS(f32, 32, 768, 3136)),

    TIMED("ssm.update", "mamba1_64", MAMBA1(64, 5120)),
    TIMED("ssm.update", "mamba2_64", MAMBA2(64, 80, 1)),
    {0}};
