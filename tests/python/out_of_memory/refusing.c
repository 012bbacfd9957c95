/* Preloaded, it makes the allocations of Cotan's default allocator fail on demand. Python and NumPy
 * take their memory by other calls. */
#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

atomic_int count, first_refused = 1, last_refused;

int posix_memalign(void **block, size_t alignment, size_t bytes) {
    int position = count++;
    *block =
        position >= first_refused && position <= last_refused ? NULL : memalign(alignment, bytes);
    return *block ? 0 : ENOMEM;
}
