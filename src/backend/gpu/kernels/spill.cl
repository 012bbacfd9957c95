/* Writes its parameters to memory. Unlike an upload, that can be recorded. */

typedef struct {
    u32 words[WORDS];
    u32 count;
} spill_parameters;

KERNEL(spill, spill_parameters, BUFFER(to)) {
    BEGIN;
    if (THREAD < p.count)
        POINTER(u32, to)[THREAD] = p.words[THREAD];
}
