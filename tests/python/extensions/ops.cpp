/* Ops with no pybind11: an empty module, or torch.ops.load_library, registers them. */
#include <Python.h>
#include <torch/library.h>
#include <torch/types.h>

extern "C" PyObject *PyInit__ops() {
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_ops", NULL, -1, NULL};
    return PyModule_Create(&module);
}

TORCH_LIBRARY(sample, m) {
    m.def("scaled", [](const at::Tensor &x) { return x * FACTOR; });
}
