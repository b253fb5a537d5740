/* Of Python.h, what it takes to define an empty module, whose import runs TORCH_LIBRARY's registrations. */
#pragma once

#include "module.h"

struct PyModuleDef {
    int m_base;
    const char *m_name, *m_doc;
    std::ptrdiff_t m_size;
    std::nullptr_t m_methods, m_slots, m_traverse, m_clear, m_free;
};
#define PyModuleDef_HEAD_INIT 0
#define PyMODINIT_FUNC extern "C" PyObject *

inline PyObject *PyModule_Create(PyModuleDef *module) {
    return pybind11::detail::create_module(module->m_name, nullptr);
}
