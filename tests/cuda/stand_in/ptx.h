/* PTX, as far as NVRTC makes it from the library's kernels. Anything else ends the process.
 *
 * The state spaces have addresses that do not overlap, so that every address is also generic. No
 * function is recursive, so its registers and parameters have fixed places. */
#ifndef COTAN_TESTS_CUDA_PTX_H
#define COTAN_TESTS_CUDA_PTX_H

#include "card.h"

enum { SHARED_BASE = 1 << 24, LOCAL_BASE = 2 << 24, PARAMETER_BASE = 3 << 24, WINDOW = 1 << 24 };
enum { MOST_PARAMETER_BYTES = 4096, MOST_OPERANDS = 12 };

/* The first registers. An immediate is an offset from ZERO. */
enum { ZERO, SINK, TID, NTID, CTAID, NCTAID, LANEID, SPECIAL_REGISTERS };

/* clang-format off */
#define OPCODES(X)                                                                                 \
    X(mov) X(ld) X(st) X(cvta) X(cvt) X(add) X(sub) X(mul) X(mad) X(addc) X(subc) X(madc) X(fma)   \
    X(div) X(rem) X(abs) X(neg) X(min) X(max) X(and) X(or) X(xor) X(not) X(shl) X(shr) X(shf)      \
    X(bfe) X(bfi) X(prmt) X(clz) X(popc) X(brev) X(bfind) X(setp) X(selp) X(rcp) X(sqrt) X(rsqrt)  \
    X(ex2) X(lg2) X(sin) X(cos) X(copysign) X(bra) X(call) X(ret) X(bar) X(shfl) X(atom)

#define MODIFIERS(X)                                                                               \
    X(eq) X(ne) X(lt) X(le) X(gt) X(ge) X(equ) X(neu) X(ltu) X(leu) X(gtu) X(geu) X(num) X(nan)    \
    X(lo) X(hi) X(wide) X(cc) X(rn) X(rz) X(rm) X(rp) X(rni) X(rzi) X(rmi) X(rpi) X(sat) X(ftz)    \
    X(approx) X(full) X(l) X(r) X(wrap) X(clamp) X(shiftamt) X(v2) X(v4) X(bfly) X(up) X(down)     \
    X(idx) X(cas) X(add) X(min) X(max) X(exch) X(or) X(global) X(shared) X(local) X(param)         \
    X(const) X(to) X(nc) X(uni) X(sync) X(volatile) X(wb)
/* clang-format on */

#define OPCODE(name) OP_##name,
#define MODIFIER(name) BIT_##name,
enum { OPCODES(OPCODE) };
enum { MODIFIERS(MODIFIER) };

#define HAS(instruction, name) ((instruction)->modifiers >> BIT_##name & 1)

typedef struct type {
    char kind; /* b, u, s, f, p for a predicate, or B for bfloat16 */
    int bits;
} type;

/* Its value is a register's plus the offset. */
typedef struct operand {
    int slot;
    int bytes; /* of a variable that it names */
    uint64_t offset;
} operand;

typedef struct instruction {
    int opcode, guard; /* the guard is a register, or ZERO for none */
    bool is_negated, has_predicate_result;
    uint64_t modifiers;
    type type, source_type;
    int count, first_count; /* of operands, and of those in the first pair of brackets */
    operand operands[MOST_OPERANDS];
    int target; /* an instruction, or for a call a function */
    char *label;
} instruction;

typedef struct CUfunc_st {
    char *name;
    const struct CUmod_st *module;
    bool is_entry;
    int start, most_threads, parameter_count;
    operand parameters[256]; /* a result comes first */
} function;

typedef struct CUmod_st {
    int card, registers, shared_bytes, local_bytes, function_count, instruction_count;
    function functions[16];
    instruction *instructions;
} module;

module *read_ptx(const char *text);

void run_kernel(const function *kernel, unsigned groups, unsigned threads, const char *parameters);
const char *running_kernel(void); /* the name of the last to start */

/* What an instruction that only computes gives for `x`, the values of its operands after the first.
 */
uint64_t compute(const instruction *in, const uint64_t *x, bool *carry);

/* The low bits of `x`, with their sign if the type has one. */
static inline uint64_t extended(uint64_t x, type as) {
    int spare = 64 - as.bits;
    return as.kind == 's' ? (uint64_t)((int64_t)(x << spare) >> spare) : x << spare >> spare;
}

#endif
