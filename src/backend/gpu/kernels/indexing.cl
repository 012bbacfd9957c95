#if defined(ENTRY_read_indexed)
typedef PACK(T, WIDTH) element;

KERNEL(read_indexed, read_parameters, BUFFER(table), BUFFER(indices), BUFFER(output)) {
    BEGIN;
    FOR_EACH(i, p.walk.count) {
        LOCATE(at, p.walk, i)
        i64 index = POINTER(const i64, indices)[at[AT_INDEX]];
        if (index < p.least || index >= p.size) {
            RAISE_BAD_INDEX(index, p.dim, p.size);
        } else {
            i64 place = at[AT_TABLE] + (index < 0 ? index + p.size : index) * p.scale;
            POINTER(element, output)[i] = POINTER(const element, table)[place];
        }
    }
}

#elif defined(ENTRY_find_places)
KERNEL(find_places, read_parameters, BUFFER(indices), BUFFER(places)) {
    BEGIN;
    FOR_EACH(i, p.walk.count) {
        LOCATE(at, p.walk, i)
        i64 index = POINTER(const i64, indices)[at[AT_INDEX]];
        GLOBAL i64 *place = POINTER(i64, places) + at[AT_PLAIN];
        if (index < p.least || index >= p.size)
            RAISE_BAD_INDEX(index, p.dim, p.size);
        else
            *place = (p.adds ? *place : 0) + (index < 0 ? index + p.size : index) * p.scale;
    }
}

#elif defined(ENTRY_add_atomically)
/* For integers, whose sum is the same in any order. The low half comes first in memory. */
KERNEL(add_atomically, write_parameters, BUFFER(places), BUFFER(values), BUFFER(table)) {
    BEGIN;
    FOR_EACH(i, p.walk.count) {
        LOCATE(at, p.walk, i)
        i64 line = at[AT_INDEX], update = split_off(&line, p.updates);
        u64 value = (u64)POINTER(const T, values)[at[AT_PLAIN] + update * p.value_step];
        GLOBAL u32 *halves = (GLOBAL u32 *)(POINTER(T, table) + at[AT_TABLE] +
                                            POINTER(const i64, places)[at[AT_INDEX]]);
        u32 low = (u32)value, before = ATOMIC_ADD(halves, low);
        u32 high = (u32)(value >> 32) + (before + low < low);
        if (sizeof(T) == 8 && high != 0)
            ATOMIC_ADD(halves + 1, high);
    }
}

#else
#if defined(LAST)
#define COMBINE(a, b) (b)
#elif defined(GREATEST_WINS)
#define COMBINE(a, b) ((b) > (a) || (b) != (b) ? (b) : (a))
#elif defined(LEAST_WINS)
#define COMBINE(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))
#elif IS_FLOAT && defined(PRODUCT)
#define COMBINE(a, b) ((a) * (b))
#elif IS_FLOAT
#define COMBINE(a, b) ((a) + (b))
#elif defined(PRODUCT)
#define COMBINE(a, b) (VALUE(T))((u64)(a) * (u64)(b))
#else
#define COMBINE(a, b) (VALUE(T))((u64)(a) + (u64)(b))
#endif

/* Where the places that equal the one at `first` end, in a sorted line. */
FUNCTION i64 end_of_equals(GLOBAL const i64 *line, i64 first, i64 length) {
    i64 place = line[first], last = first, step = 1;
    for (; last + step < length && line[last + step] == place; step *= 2)
        last += step;
    for (step >>= 1; step > 0; step >>= 1)
        last += last + step < length && line[last + step] == place ? step : 0;
    return last + 1;
}

/* The thread of the first update to a place makes all of them, in order. Long lines of places have
 * been sorted, and `order` says which update each was. Short ones are searched. */
KERNEL(write_indexed, write_parameters, BUFFER(places), BUFFER(order), BUFFER(values),
       BUFFER(table)) {
    BEGIN;
    FOR_EACH(i, p.walk.count) {
        LOCATE(at, p.walk, i)
        i64 number = at[AT_INDEX], first = split_off(&number, p.updates);
        GLOBAL const i64 *line = POINTER(const i64, places) + number * p.updates.size;
        i64 place = line[first];
        int is_first = 1;
        for (i64 k = p.is_sorted ? GREATEST(first - 1, 0) : 0; k < first; k++)
            is_first &= line[k] != place;
        if (!is_first)
            continue;
        GLOBAL const T *values = POINTER(const T, values) + at[AT_PLAIN];
        GLOBAL const i64 *order = POINTER(const i64, order) + number * p.updates.size;
        GLOBAL T *destination = POINTER(T, table) + at[AT_TABLE] + place;
        VALUE(T) result = LOAD(T, values, (p.is_sorted ? order[first] : first) * p.value_step);
        if (!p.forgets_table) {
            VALUE(T) own = LOAD(T, destination, 0);
            result = COMBINE(own, result);
        }
        if (p.is_sorted) {
            i64 end = end_of_equals(line, first, p.updates.size);
#ifdef LAST
            result = LOAD(T, values, order[end - 1] * p.value_step);
#else
            _Pragma("unroll 8") for (i64 k = first + 1; k < end; k++) {
                VALUE(T) value = LOAD(T, values, order[k] * p.value_step);
                result = COMBINE(result, value);
            }
#endif
        } else {
            for (i64 k = first + 1; k < p.updates.size; k++) {
                if (line[k] == place) {
                    VALUE(T) value = LOAD(T, values, k * p.value_step);
                    result = COMBINE(result, value);
                }
            }
        }
        STORE(T, destination, 0, result);
    }
}
#endif
