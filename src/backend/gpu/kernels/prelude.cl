/* What makes one source both OpenCL C 1.2 and CUDA C++ without headers. It starts every program,
 * after the definitions, so a change to it empties every cache.
 *
 *     KERNEL(scale, scale_parameters, BUFFER(input), BUFFER(output)) {
 *         BEGIN;
 *         GLOBAL const T *x = POINTER(T, input);
 *         FOR_EACH(i, p.count)
 *             POINTER(T, output)[i] = NARROW(T, WIDEN(T, x[i]) * REAL(T, p.factor));
 *     }
 *
 * The struct is `p`. Its fields are int64_t, int32_t, float and the like, never bool or double.
 * Write what C99 and C++ share. Functions start with FUNCTION, and a pointer to device or shared
 * memory says GLOBAL or LOCAL. SHARED arrays are declared at the top level of a kernel. Math
 * functions go by their double names, such as exp and fma, and need arguments of one type. Nothing
 * is contracted. Write 1.0f or (VALUE(T))1, since a device may lack float64. Names such as half,
 * local, global, kernel, constant, int8 and float16 are OpenCL's. */

#ifndef THREADS
#define THREADS 256
#endif

#ifdef __CUDACC__
#define CUDA 1
#define HAS_F64 1
typedef long long i64;
typedef unsigned long long u64;
#define ENTRY extern "C" __global__ __launch_bounds__(THREADS) void
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define TABLE static __device__ const /* an array outside any function */
#define RESTRICT __restrict__
#define BARRIER() __syncthreads()
#define THREAD ((int)threadIdx.x)
#define GROUP ((i64)blockIdx.x)
#define GROUPS ((i64)gridDim.x)
#define BUFFER(name) char *name##_block
#define POINTER(type, name) ((type *)name##_block)
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define F32_BITS __float_as_uint
#define F32_FROM_BITS __uint_as_float
#define F64_BITS(x) ((u64)__double_as_longlong(x))
#define F64_FROM_BITS(x) __longlong_as_double((i64)(x))
#define MUL_HIGH_U32 __umulhi
#define MUL_HIGH_U64 __umul64hi
/* Atomics are for 32-bit integers, and give the old value. */
#define ATOMIC_ADD atomicAdd
#define ATOMIC_MIN atomicMin
#define ATOMIC_MAX atomicMax
#define ATOMIC_CAS atomicCAS
#else
#define CUDA 0
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64 1
#else
#define HAS_F64 0
#endif
typedef long i64;
typedef ulong u64;
#define ENTRY __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define TABLE __constant
#define RESTRICT restrict
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define THREAD ((int)get_local_id(0))
#define GROUP ((i64)get_group_id(0))
#define GROUPS ((i64)get_num_groups(0))
#define BUFFER(name) __global char *name##_block, long name##_offset
#define POINTER(type, name) ((__global type *)(name##_block + name##_offset))
#define F32_BITS(x) as_uint((float)(x))
#define F32_FROM_BITS(x) as_float((uint)(x))
#define F64_BITS(x) as_ulong((double)(x))
#define F64_FROM_BITS(x) as_double((ulong)(x))
#define MUL_HIGH_U32(a, b) mul_hi((uint)(a), (uint)(b))
#define MUL_HIGH_U64(a, b) mul_hi((ulong)(a), (ulong)(b))
#define ATOMIC_ADD atomic_add
#define ATOMIC_MIN atomic_min
#define ATOMIC_MAX atomic_max
#define ATOMIC_CAS atomic_cmpxchg
#endif

/* ---- Elements, as they are stored ---- */

typedef unsigned char b8, u8;
typedef signed char i8;
typedef short i16;
typedef unsigned short u16, f16, bf16;
typedef int i32;
typedef unsigned u32;
typedef float f32;
#define int32_t i32
#define uint32_t u32
#define int64_t i64
#define uint64_t u64

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

/* The type that T computes in, and conversions between the two. Floats round to nearest even,
 * integers wrap, and a bool is an int that is 0 or 1. */
#define VALUE(T) JOIN(value_, T)
#define WIDEN(T, stored) JOIN(widen_, T)(stored)
#define NARROW(T, value) JOIN(narrow_, T)(value)
#define LOAD(T, pointer, i) WIDEN(T, (pointer)[i])
#define STORE(T, pointer, i, value) ((pointer)[i] = NARROW(T, value))

typedef int value_b8;
typedef i64 value_u8, value_i8, value_i16, value_i32, value_i64;
typedef float value_f16, value_bf16, value_f32;
#define widen_b8 (int)
#define widen_u8 (i64)
#define widen_i8 (i64)
#define widen_i16 (i64)
#define widen_i32 (i64)
#define widen_i64 (i64)
#define widen_bf16(x) F32_FROM_BITS((u32)(x) << 16)
#define widen_f32 (float)
#define widen_f64 (double)
#define narrow_b8(x) ((b8)((x) != 0))
#define narrow_u8 (u8)
#define narrow_i8 (i8)
#define narrow_i16 (i16)
#define narrow_i32 (i32)
#define narrow_i64 (i64)
#define narrow_f32 (float)
#define narrow_f64 (double)

FUNCTION float widen_f16(f16 x) {
#if CUDA
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
#else
    return vload_half(0, (const half *)&x);
#endif
}

FUNCTION f16 narrow_f16(float x) {
    f16 narrow;
#if CUDA
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
#else
    vstore_half_rte(x, 0, (half *)&narrow);
#endif
    return narrow;
}

FUNCTION bf16 narrow_bf16(float x) {
#if CUDA && __CUDA_ARCH__ >= 800
    bf16 narrow;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
#else
    u32 bits = F32_BITS(x);
    return (bf16)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

typedef struct {
    u64 wide;
    float narrow, unused;
} cti_gpu_real;

/* WIDEST is the most exact float that the device has. REAL gives a cti_gpu_real as a VALUE(T). */
#if HAS_F64
typedef double f64, value_f64, WIDEST;
#define REAL(T, x)                                                                                 \
    (sizeof(VALUE(T)) == 8 ? (VALUE(T))F64_FROM_BITS((x).wide) : (VALUE(T))(x).narrow)
#else
typedef float WIDEST;
#define REAL(T, x) ((VALUE(T))(x).narrow)
#endif

/* `typedef PACK(T, 4) pack;` is elements that move in one access, from an address that is aligned
 * to their size: `pack x = ((GLOBAL const pack *)input)[i];`. The widest access is 16 bytes. */
#define PACK(T, count)                                                                             \
    struct __attribute__((aligned(sizeof(T) * (count) < 16 ? sizeof(T) * (count) : 16))) {         \
        T at[count];                                                                               \
    }

/* ---- Kernels and faults ---- */

#define KERNEL(name, parameters, ...) ENTRY name(BUFFER(fault), __VA_ARGS__, const parameters p)

/* A kernel without barriers starts with this. One with barriers reads the fault record itself and
 * guards its loads and stores, because PoCL miscompiles an early return beside them. */
#define BEGIN                                                                                      \
    if (*POINTER(const int, fault))                                                                \
    return

/* The first to be raised is kept, and the thread goes on. A function that raises one takes
 * BUFFER(fault), and is passed FAULT. */
#define RAISE(kind, index, dim, size)                                                              \
    do {                                                                                           \
        if (ATOMIC_CAS(POINTER(int, fault), 0, kind) == 0) {                                       \
            POINTER(i64, fault)[1] = (index);                                                      \
            POINTER(i64, fault)[2] = (dim);                                                        \
            POINTER(i64, fault)[3] = (size);                                                       \
        }                                                                                          \
    } while (0)
#define RAISE_BAD_INDEX(index, dim, size) RAISE(1, index, dim, size)
#define RAISE_DIVISION_BY_ZERO() RAISE(2, 0, 0, 0)
#if CUDA
#define FAULT fault_block
#else
#define FAULT fault_block, fault_offset
#endif

#define ITEM (GROUP * THREADS + THREAD)
#define FOR_EACH(i, count) for (i64 i = ITEM; i < (count); i += GROUPS * THREADS)
#define UNROLL _Pragma("unroll")

/* ---- Reductions ----
 * LANES_REDUCE combines the variable `x` over each run of `width` neighbouring threads, a power of
 * two, and leaves the result in all of them. Every thread of the group must reach it. `x` is a
 * number of 4 or 8 bytes, COMBINE(a, b) commutes, and `scratch` is a SHARED array of THREADS of its
 * type, which is free again afterwards. The order is fixed. */

#define SUM_OF(a, b) ((a) + (b))
#define GROUP_REDUCE(type, x, COMBINE, scratch) LANES_REDUCE(type, x, COMBINE, scratch, THREADS)

#if CUDA
#define LANES_REDUCE(type, x, COMBINE, scratch, width)                                             \
    do {                                                                                           \
        UNROLL for (int step_ = 16; step_ > 0; step_ >>= 1) if (step_ < (width)) {                 \
            type other_ = __shfl_xor_sync(0xffffffffu, x, step_);                                  \
            x = COMBINE(x, other_);                                                                \
        }                                                                                          \
        if ((width) > 32) {                                                                        \
            if ((THREAD & 31) == 0)                                                                \
                (scratch)[THREAD >> 5] = x;                                                        \
            BARRIER();                                                                             \
            int first_ = (THREAD & -(int)(width)) >> 5;                                            \
            x = (scratch)[first_];                                                                 \
            for (int k_ = 1; k_ < (width) >> 5; k_++) {                                            \
                type other_ = (scratch)[first_ + k_];                                              \
                x = COMBINE(x, other_);                                                            \
            }                                                                                      \
            BARRIER();                                                                             \
        }                                                                                          \
    } while (0)
#else
/* Two stages and no barrier in a loop, which compilers for CPUs are slow on. */
#define LANES_REDUCE(type, x, COMBINE, scratch, width)                                             \
    do {                                                                                           \
        (scratch)[THREAD] = x;                                                                     \
        BARRIER();                                                                                 \
        if ((THREAD & ((width)-1)) < 16) {                                                         \
            _Pragma("nounroll") for (int k_ = 16; k_ < (width); k_ += 16) {                        \
                type other_ = (scratch)[THREAD + k_];                                              \
                x = COMBINE(x, other_);                                                            \
            }                                                                                      \
            (scratch)[THREAD] = x;                                                                 \
        }                                                                                          \
        BARRIER();                                                                                 \
        x = (scratch)[THREAD & -(int)(width)];                                                     \
        _Pragma("nounroll") for (int k_ = 1; k_ < 16 && k_ < (width); k_++) {                      \
            type other_ = (scratch)[(THREAD & -(int)(width)) + k_];                                \
            x = COMBINE(x, other_);                                                                \
        }                                                                                          \
        BARRIER();                                                                                 \
    } while (0)
#endif
