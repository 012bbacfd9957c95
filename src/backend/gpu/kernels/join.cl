/* cat and stack, on bytes. A part is runs of `slot` bytes, which go `setting` bytes apart. The
 * arrays are the part and the place of its first run. */

#define COPY_AS(type)                                                                              \
    for (u32 at = THREAD * sizeof(type); at < (u32)length; at += THREADS * sizeof(type)) {         \
        u32 from = (u32)offset + at, run = from / slot;                                            \
        *(GLOBAL type *)(arrays[1] + run * p.setting + (from - run * slot)) =                      \
            *(GLOBAL const type *)(arrays[0] + from);                                              \
    }

KERNEL(join, many_parameters, BUFFER(unused), ARRAYS) {
    BEGIN;
    FIND_CHUNK
    u32 addresses = (u32)((size_t)arrays[0] | (size_t)arrays[1] | slot | p.setting);
    if (addresses % 16 == 0)
        COPY_AS(uint4)
    else if (addresses % 4 == 0)
        COPY_AS(u32)
    else if (addresses % 2 == 0)
        COPY_AS(u16)
    else
        COPY_AS(u8)
}
