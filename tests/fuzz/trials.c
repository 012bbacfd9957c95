#include "trials.h"

#include "compiler/executable.h"
#include <stdio.h>
#include <stdlib.h>

enum { MOST_HELD = 64 << 20 };

static ct_allocator usual;
static size_t largest_block;

void report_fault(const char *fault) {
    (void)fprintf(stderr, "FAULT: %s; the latest error is: %s\n", fault, ct_error());
    abort();
}

static void *allocate(void *context, size_t bytes, size_t alignment) {
    require(bytes <= largest_block, "a small input asks for a huge block of memory");
    return bytes > MOST_HELD || ct_memory_reserved() > MOST_HELD
               ? NULL
               : usual.allocate(context, bytes, alignment);
}

void forbid_blocks_over(size_t bytes) {
    largest_block = bytes;
}

void begin_trial(void) {
    if (!usual.allocate) {
        ct_allocator_init(&usual, sizeof usual);
        ct_allocator capped = usual;
        capped.allocate = allocate;
        require(ct_set_allocator(&capped) == CT_OK && ct_set_num_threads(1) == CT_OK,
                "the trials cannot start");
        cti_set_verifying(true);
    }
    largest_block = SIZE_MAX;
    ct_set_error(CT_ERROR_CALLBACK, "");
}

ct_status end_trial(ct_status status) {
    require(status == CT_OK || (status == ct_error_status() && *ct_error()),
            "a refusal has no message");
    ct_empty_cache();
    require(ct_memory_reserved() == 0, "memory has leaked");
    return status;
}
