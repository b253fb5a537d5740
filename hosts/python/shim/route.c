/* kiln.torch.route: how much of PyTorch's machinery a call on these tensors needs. */
#include "shim.h"

static struct {
    array_framework framework;
    object *interceptors; /* functions that give true while something wants to see each op */
    object *is_grad_enabled, *is_forward_grad_enabled, *forward_ad;
    object *has_function_mode, *has_pre_dispatch_mode;
} torch;

static int is_intercepted(void) {
    /* A pre-dispatch trace is slow to ask about, but it always comes with a function mode. */
    int intercepted = ask(torch.has_function_mode);
    if (intercepted > 0)
        intercepted = ask(torch.has_pre_dispatch_mode);
    for (ptrdiff_t i = 0, count = py.PyTuple_Size(torch.interceptors); !intercepted && i < count; i++)
        intercepted = ask(py.PyTuple_GetItem(torch.interceptors, i));
    return intercepted;
}

static int needs_dispatcher(object *const *tensors, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++)
        if (tensors[i] != py.none && !is_plain_tensor(&torch.framework, tensors[i]))
            return 1;
    return is_intercepted();
}

static int find_autograd_route(object *const *tensors, ptrdiff_t count) {
    int64_t dual_level = 0;
    if (!take_integer(py.PyObject_GetAttr(torch.forward_ad, py.forward_ad_level), &dual_level))
        return -1;
    int needed = dual_level >= 0 ? ask(torch.is_forward_grad_enabled) : 0;
    if (needed)
        return needed < 0 ? -1 : FORWARD_AD;
    for (ptrdiff_t i = 0; !needed && i < count; i++)
        needed = tensors[i] == py.none ? 0 : take_truth(py.PyObject_GetAttr(tensors[i], py.requires_grad));
    needed = needed > 0 ? ask(torch.is_grad_enabled) : needed;
    return needed < 0 ? -1 : needed ? AUTOGRAD : DIRECT;
}

int find_route(object *const *tensors, ptrdiff_t count, bool with_autograd) {
    const int dispatcher = needs_dispatcher(tensors, count);
    if (dispatcher)
        return dispatcher < 0 ? -1 : DISPATCHER;
    return with_autograd ? find_autograd_route(tensors, count) : DIRECT;
}

int ask_first(object *const *tensors, ptrdiff_t count, object *attribute) {
    for (ptrdiff_t i = 0; i < count; i++)
        if (tensors[i] != py.none)
            return take_truth(py.PyObject_GetAttr(tensors[i], attribute));
    return 0;
}

static object *route(object *self, object *const *tensors, ptrdiff_t count) {
    (void)self;
    const int way = find_route(tensors, count, true);
    const int is_meta = way >= 0 && way != DISPATCHER ? ask_first(tensors, count, py.is_meta) : 0;
    if (way < 0 || is_meta < 0)
        return NULL;
    return py.PyLong_FromLongLong(is_meta ? DISPATCHER : way == FORWARD_AD ? AUTOGRAD : way);
}

object *new_route(object *self, object *const *args, ptrdiff_t count) {
    static const method definition = {"route", (void (*)(void))route, POSITIONAL,
                                      "DIRECT, AUTOGRAD or DISPATCHER, for these tensors or Nones."};
    (void)self, (void)count;
    torch.framework.tensor_type = shared(args[0]);
    torch.framework.parameter_type = shared(args[1]);
    torch.interceptors = shared(args[2]);
    torch.is_grad_enabled = shared(args[3]);
    torch.is_forward_grad_enabled = shared(args[4]);
    torch.forward_ad = shared(args[5]);
    torch.has_function_mode = shared(args[6]);
    torch.has_pre_dispatch_mode = shared(args[7]);
    return py.PyCFunction_NewEx(&definition, NULL, NULL);
}
