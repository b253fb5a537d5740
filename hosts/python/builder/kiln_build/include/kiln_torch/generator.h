/* PyTorch's generator on a GPU. */
#pragma once

#include "cuda_context.h"

#include <stand_ins/aten_philox.cuh>

namespace at {

struct CUDAGeneratorImpl {
    Generator generator;
    /* Python draws under the GIL, which the caller holds too. */
    static inline std::mutex mutex_;

    PhiloxCudaState philox_cuda_state(uint64_t increment) {
        const auto [seed, offset] = philox_engine_inputs(increment);
        return {seed, offset};
    }
    std::pair<uint64_t, uint64_t> philox_engine_inputs(uint64_t increment) {
        return pybind11::detail::bridge("advance_philox")(generator, increment)
            .cast<std::pair<uint64_t, uint64_t>>();
    }
    uint64_t current_seed() const { return generator.python.attr("initial_seed")().cast<uint64_t>(); }
};

namespace cuda::detail {
inline Generator getDefaultCUDAGenerator(DeviceIndex device = -1) {
    return {pybind11::detail::bridge("default_generator")(device < 0 ? current_device() : device)};
}
}

/* The result lasts as long as the process does, and so keeps its generator. */
template <class T> T *get_generator_or_default(const optional<Generator> &given, const Generator &otherwise) {
    static auto &known = *new std::map<PyObject *, T>;
    const Generator &chosen = given && given->defined() ? *given : otherwise;
    return &known.try_emplace(chosen.python.ptr(), T{chosen}).first->second;
}

}
