/* Headers of the runtime whose device side NVRTC has built in.
 *
 * Serves: cuda_runtime_api.h device_atomic_functions.h device_functions.h device_launch_parameters.h
 * math_functions.h */
#include <cuda_runtime.h>
