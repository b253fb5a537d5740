/* The moving averages of Adam, LAMB and NovoGrad. */
#pragma once

#include "multi_tensor/traverse.cuh"

DEVICE float exp_minus_one(float value) {
    return expm1f(value);
}
DEVICE double exp_minus_one(double value) {
    return expm1(value);
}

struct average {
    scalar keep, gain, correction;

    /* 1 - pow(keep, step) would lose most of its digits in the first steps. */
    DEVICE average(const settings &options, const averaging &given)
        : keep(known<scalar>(given.keep)), gain(known<scalar>(given.gain)),
          correction(options.corrects_bias
                         ? -1 / exp_minus_one(current<scalar>(options.step) * known<scalar>(given.log_keep))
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
        : first(options, options.first), second(options, options.second), eps(known<scalar>(options.eps)),
          early_decay(known<scalar>(options.early_decay)), late_decay(known<scalar>(options.late_decay)) {}

    /* Advances both moments, and gives the update. */
    DEVICE scalar add(elements &one, scalar grad) const {
        grad = with_decay(grad, early_decay, one.param);
        const scalar mean = first.add(one.first, grad);
        one.second = second.keep * one.second + second.gain * grad * grad;
        return with_decay(mean / (root(one.second * second.correction) + eps), late_decay, one.param);
    }
};
