/* Tensors with one element for each channel. */
#pragma once

#include "kiln/prelude.cuh"

#include "batch_norm/arguments.h"

template <typename Element = float> DEVICE Element &channel_at(const channel_view &view, uint32_t channel) {
    return ((Element *)view.data)[channel * view.stride];
}
