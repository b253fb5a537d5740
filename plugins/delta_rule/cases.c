#include "delta_rule.h"

/* The inputs for `tokens`, which is "BATCH,LENGTH", with gates as models have them. */
#define INPUTS(dtype, tokens, key_heads, key_dim, heads, value_dim)                                          \
    "q=" dtype "[" tokens "," key_heads "," key_dim "] k=" dtype "[" tokens "," key_heads "," key_dim        \
    "] v=" dtype "[" tokens "," heads "," value_dim "] g=f32[" tokens "," heads "]:uniform(-0.2,0) "         \
    "beta=" dtype "[" tokens "," heads "]:uniform(0,1) l2norm=true "

const kiln_case delta_rule_cases[] = {
    KILN_CASE("delta_rule.recurrent", "decode",
              INPUTS("bf16", "2,1", "1", "32", "2", "24") "initial_state=f32[2,2,32,24] final_state=auto",
              1e-5),
    KILN_CASE("delta_rule.forward", "plain", INPUTS("bf16", "1,70", "1", "32", "2", "24") "final_state=auto",
              2e-2),
    KILN_CASE("delta_rule.backward", "plain",
              INPUTS("bf16", "1,70", "1", "32", "2", "24") "dout=bf16[1,70,2,24] dg=auto dbeta=auto", 3e-2),
    {0}};
