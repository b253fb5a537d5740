/* The gate: z sigmoid(z), which is SiLU, or sigmoid(z) alone.
 *
 * K_Z             z's dtype, or 0 for no gate
 * K_GATES_OUTPUT  the gate multiplies the norm's result, and not its input
 * K_SIGMOID       the gate is sigmoid(z) */
#pragma once

#include "kiln/prelude.cuh"

constexpr bool GATES_INPUT = K_Z && !K_GATES_OUTPUT, GATES_OUTPUT = K_Z && K_GATES_OUTPUT;

DEVICE double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

template <typename Number> struct gate_value { Number value, derivative; };

template <typename Number> DEVICE gate_value<Number> gate_of(Number z) {
    const Number s = sigmoid(z), value = K_SIGMOID ? s : z * s;
    return {value, (K_SIGMOID ? 0 : s) + value * (1 - s)};
}
