/* cuBLAS is for the host, but kernels rely on the types that its headers bring.
 *
 * Serves: cublas... */
#include <vector>

#if __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
