/* Headers that only host code needs. Like the real ones, they bring the usual standard headers with them. The
 * namespaces are for `using` lines.
 *
 * Serves: any atomic bitset chrono complex condition_variable cctype cerrno csignal ctime deque exception
 * filesystem fstream future iomanip ios iosfwd iostream istream iterator list locale map memory mutex
 * optional ostream queue random regex set shared_mutex sstream stack stdexcept string string_view
 * system_error thread typeinfo unordered_map unordered_set variant vector conio.h ctype.h direct.h
 * dirent.h dlfcn.h errno.h fcntl.h getopt.h io.h malloc.h pthread.h signal.h strings.h sys/... time.h
 * unistd.h windows.h Windows.h cuda_gl_interop.h cuda_profiler_api.h cudaProfiler.h cudnn...
 * cufft.h cufftXt.h curand.h cusolver... cusparse... nccl.h nvml.h nvrtc.h nvToolsExt.h nvtx3/...
 * thrust/copy.h thrust/device_ptr.h thrust/device_vector.h thrust/host_vector.h
 * thrust/sequence.h thrust/sort.h thrust/transform.h thrust/unique.h
 * boost/... GL/... mpi.h nanobind/... numpy/... omp.h opencv2/... pybind11/... Python.h bits/stdc++.h */
#ifndef KILN_STAND_IN_HOST
#define KILN_STAND_IN_HOST

#include <tuple>

/* clang-format off */
namespace std { namespace chrono {} namespace chrono_literals {} namespace literals {} }
namespace cv {}
namespace pybind11 { namespace literals {} }
namespace thrust {}
/* clang-format on */

#endif
