/* Thrust's sums and scans as a kernel calls them: on pointers, by the calling thread alone.
 *
 * Serves: thrust/execution_policy.h thrust/reduce.h thrust/scan.h */
#ifndef KILN_STAND_IN_THRUST
#define KILN_STAND_IN_THRUST

#include <utility>

namespace thrust {

enum __policy { seq, device };

/* As in Thrust, each term takes the type of the initial value. */
template <class _T, class _Sum = std::remove_cv_t<_T>>
__device__ _Sum reduce(__policy, _T *__first, _T *__last, _Sum __sum = _Sum()) {
    for (; __first != __last; __first++)
        __sum += _Sum(*__first);
    return __sum;
}

template <class _T, class _U> __device__ _U *exclusive_scan(__policy, _T *__first, _T *__last, _U *__out) {
    for (std::remove_cv_t<_T> __sum{}; __first != __last; __first++) {
        const _T __next = __sum + *__first;
        *__out++ = __sum;
        __sum = __next;
    }
    return __out;
}

template <class _T, class _U> __device__ _U *inclusive_scan(__policy, _T *__first, _T *__last, _U *__out) {
    for (std::remove_cv_t<_T> __sum{}; __first != __last; __first++)
        *__out++ = __sum += *__first;
    return __out;
}

} // namespace thrust

#endif
