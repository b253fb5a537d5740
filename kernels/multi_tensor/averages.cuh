/* The moving averages of Adam, LAMB and NovoGrad. */
#pragma once

#include "multi_tensor/traverse.cuh"

DEVICE float expm1_of(float value) {
    return expm1f(value);
}
DEVICE double expm1_of(double value) {
    return expm1(value);
}

struct average {
    scalar keep, gain, correction;

    /* 1 - pow(keep, step) would lose most of its digits in the first steps. */
    DEVICE average(const settings &options, const averaging &given)
        : keep(host_value<scalar>(given.keep)), gain(host_value<scalar>(given.gain)),
          correction(options.corrects_bias ? -1 / expm1_of(load_number<scalar>(options.step) *
                                                           host_value<scalar>(given.log_keep))
                                           : 1) {}

    /* Gives the new average without its bias. */
    DEVICE scalar add(scalar &held, scalar sample) const {
        held = keep * held + gain * sample;
        return held * correction;
    }
};

struct adam_moments {
    average first, second;
    scalar eps, early_decay, late_decay;

    DEVICE adam_moments(const settings &options)
        : first(options, options.first), second(options, options.second),
          eps(host_value<scalar>(options.eps)), early_decay(host_value<scalar>(options.early_decay)),
          late_decay(host_value<scalar>(options.late_decay)) {}

    /* Advances both moments, and gives the update. */
    DEVICE scalar add(elements &x, scalar grad) const {
        grad = with_decay(grad, early_decay, x.param);
        const scalar mean = first.add(x.first, grad);
        x.second = second.keep * x.second + second.gain * grad * grad;
        return with_decay(mean / (square_root(x.second * second.correction) + eps), late_decay, x.param);
    }
};
