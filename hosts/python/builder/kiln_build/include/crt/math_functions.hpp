/* Clang includes NVIDIA's header once with __GNUC__ hidden, and on Windows that takes it for MSVC. */
#if defined(_WIN32) && !defined(__GNUC__)
#undef _WIN32
#include_next <crt/math_functions.hpp>
#define _WIN32 1
#else
#include_next <crt/math_functions.hpp>
#endif
