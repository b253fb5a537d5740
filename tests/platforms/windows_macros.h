/* Comes before every file in the portability check. Microsoft's SDK claims these names, and a host that
 * includes <windows.h> first has them as macros, although MinGW and Wine leave some out. */
#include <stdint.h>
#include <stdlib.h>

/* Microsoft has this, and the headers that stand in for theirs do not. */
intmax_t imaxabs(intmax_t value);

#undef min
#undef max
#define min(a, b) min_is_a_macro_on_windows !
#define max(a, b) max_is_a_macro_on_windows !
#define small char
#define near
#define far
#define IN
#define OUT
