/* Runs a kernel: group by group, and in each a thread at a time, until it must wait for others.
 * The order of the threads flips from one launch to the next, to show up missing barriers. */
#include "ptx.h"
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WARP = 32, MOST_THREADS = 1024, DEEPEST_CALL = 8 };

typedef struct thread {
    enum { RUNNING, AT_BARRIER, AT_SHUFFLE, ENDED } state;
    const instruction *next, *calls[DEEPEST_CALL];
    int depth;
    bool carry;
    uint64_t *registers;
    char *local;
} thread;

static struct {
    const function *kernel;
    const module *module;
    const char *parameters;
    char shared[48 << 10];
    thread threads[MOST_THREADS];
} now;

static uint64_t value(const thread *self, const operand *of) {
    return self->registers[of->slot] + of->offset;
}

static char *memory_at(const thread *self, uint64_t address, size_t bytes) {
    size_t offset = address % WINDOW;
    if (address - offset == SHARED_BASE && offset + bytes <= (size_t)now.module->shared_bytes)
        return now.shared + offset;
    if (address - offset == LOCAL_BASE && offset + bytes <= (size_t)now.module->local_bytes)
        return self->local + offset;
    if (address - offset == PARAMETER_BASE && offset + bytes <= MOST_PARAMETER_BYTES)
        return (char *)now.parameters + offset;
    return card_memory(address, bytes);
}

/* Addresses of shared memory are kept in 32 bits. */
static char *accessed(const thread *self, const instruction *in, const operand *at, size_t bytes) {
    uint64_t address = HAS(in, shared) ? (uint32_t)value(self, at) : value(self, at);
    REQUIRE(address % bytes == 0, "%s: misaligned access of %zu bytes at %#" PRIx64,
            now.kernel->name, bytes, address);
    return memory_at(self, address, bytes);
}

static void load_or_store(thread *self, const instruction *in) {
    size_t count = (size_t)in->count - 1, bytes = (size_t)in->type.bits / 8;
    bool is_load = in->opcode == OP_ld;
    char *place = accessed(self, in, &in->operands[is_load ? count : 0], count * bytes);
    for (size_t i = 0; i < count; i++, place += bytes) {
        uint64_t item = is_load ? 0 : value(self, &in->operands[i + 1]);
        memcpy(is_load ? (void *)&item : place, is_load ? place : (void *)&item, bytes);
        if (is_load)
            self->registers[in->operands[i].slot] = extended(item, in->type);
    }
}

/* With brackets, it packs or unpacks. */
static void move(thread *self, const instruction *in) {
    int parts = in->count - 1, bits = in->type.bits / parts;
    uint64_t whole = value(self, &in->operands[parts]);
    if (parts > 1 && in->first_count == parts) {
        for (int i = 0; i < parts; i++)
            self->registers[in->operands[i].slot] = whole >> i * bits;
        return;
    }
    for (int i = parts - 1; i > 0; i--)
        whole = whole << bits | extended(value(self, &in->operands[i]), (type){'b', bits});
    self->registers[in->operands[0].slot] = whole;
}

static void update_atomically(thread *self, const instruction *in) {
    size_t bytes = (size_t)in->type.bits / 8;
    char *place = accessed(self, in, &in->operands[1], bytes);
    uint64_t x[4] = {0, extended(value(self, &in->operands[2]), in->type)}, updated = x[1];
    memcpy(&x[0], place, bytes);
    instruction step = {.type = in->type};
    step.opcode = HAS(in, min) ? OP_min : HAS(in, max) ? OP_max : HAS(in, or) ? OP_or : OP_add;
    if (HAS(in, cas))
        updated = extended(x[0], in->type) == x[1] ? value(self, &in->operands[3]) : x[0];
    else if (!HAS(in, exch))
        updated = compute(&step, x, NULL);
    memcpy(place, &updated, bytes);
    self->registers[in->operands[0].slot] = x[0];
}

/* A call's operands are as its function's parameters: any result, and then the arguments. */
static void pass(thread *self, const instruction *call, bool is_returning) {
    const function *called = &now.module->functions[call->target];
    for (int i = 0; i < call->count; i++) {
        size_t bytes = (size_t)called->parameters[i].bytes;
        char *outer = memory_at(self, call->operands[i].offset, bytes);
        char *inner = memory_at(self, called->parameters[i].offset, bytes);
        if ((i < call->first_count) == is_returning)
            memcpy(is_returning ? outer : inner, is_returning ? inner : outer, bytes);
    }
    self->next = is_returning ? call + 1 : &now.module->instructions[called->start];
}

static void step(thread *self) {
    const instruction *in = self->next++;
    if (in->guard && (self->registers[in->guard] & 1) == in->is_negated)
        return;
    uint64_t x[4];
    switch (in->opcode) {
    case OP_mov:
    case OP_cvta: move(self, in); break;
    case OP_ld:
    case OP_st: load_or_store(self, in); break;
    case OP_atom: update_atomically(self, in); break;
    case OP_bra: self->next = &now.module->instructions[in->target]; break;
    case OP_call:
        REQUIRE(self->depth < DEEPEST_CALL, "%s: the calls are too deep", now.kernel->name);
        pass(self, self->calls[self->depth++] = in, false);
        break;
    case OP_ret:
        if (self->depth)
            pass(self, self->calls[--self->depth], true);
        else
            self->state = ENDED;
        break;
    case OP_bar: self->state = AT_BARRIER; break;
    case OP_shfl: self->state = AT_SHUFFLE; break;
    default:
        for (int i = 0; i < 4; i++)
            x[i] = value(self, &in->operands[i + 1]);
        self->registers[in->operands[0].slot] = compute(in, x, &self->carry);
    }
}

/* Only whole warps shuffle, with no segments. */
static void shuffle(thread *warp) {
    const instruction *in = warp->next - 1;
    const operand *given = in->operands + 1 + in->has_predicate_result;
    uint64_t offered[WARP];
    for (int lane = 0; lane < WARP; lane++) {
        REQUIRE(warp[lane].state == AT_SHUFFLE && warp[lane].next == warp->next &&
                    (uint32_t)value(&warp[lane], given + 3) == ~0u &&
                    (uint32_t)value(&warp[lane], given + 2) == (HAS(in, up) ? 0 : WARP - 1),
                "%s: only part of a warp takes part in a shuffle", now.kernel->name);
        offered[lane] = value(&warp[lane], given);
    }
    for (int lane = 0; lane < WARP; lane++) {
        int by = (int)(value(&warp[lane], given + 1) % WARP);
        int from = HAS(in, bfly)   ? lane ^ by
                   : HAS(in, up)   ? lane - by
                   : HAS(in, down) ? lane + by
                                   : by;
        bool is_inside = from >= 0 && from < WARP;
        warp[lane].registers[in->operands[0].slot] = offered[is_inside ? from : lane];
        if (in->has_predicate_result)
            warp[lane].registers[in->operands[1].slot] = is_inside;
        warp[lane].state = RUNNING;
    }
}

/* Lets waiting threads go on, and gives whether any do. */
static bool meet(unsigned count) {
    bool has_shuffled = false;
    for (unsigned i = 0; i < count; i++)
        if (now.threads[i].state == AT_SHUFFLE) {
            shuffle(&now.threads[i - i % WARP]);
            has_shuffled = true;
        }
    if (has_shuffled)
        return true;
    thread first = now.threads[0];
    for (unsigned i = 0; i < count; i++) {
        thread *each = &now.threads[i];
        REQUIRE(each->state == first.state && (each->state == ENDED || each->next == first.next),
                "%s: only some threads reach a barrier", now.kernel->name);
        each->state = first.state == ENDED ? ENDED : RUNNING;
    }
    return first.state != ENDED;
}

static void *room_for(size_t bytes) {
    static void *room;
    static size_t room_bytes;
    if (bytes > room_bytes) {
        free(room);
        room = zeroed(room_bytes = bytes);
    }
    return room;
}

void run_kernel(const function *kernel, unsigned groups, unsigned threads, const char *parameters) {
    static bool is_reversed;
    is_reversed = !is_reversed;
    now.kernel = kernel, now.module = kernel->module, now.parameters = parameters;
    size_t register_count = (size_t)now.module->registers, local_bytes = now.module->local_bytes;
    uint64_t *registers = room_for(threads * (register_count * sizeof(uint64_t) + local_bytes));
    char *local = (char *)(registers + threads * register_count);
    for (unsigned group = 0; group < groups; group++) {
        memset(now.shared, 0xff, (size_t)now.module->shared_bytes);
        for (unsigned i = 0; i < threads; i++) {
            uint64_t *own = registers + i * register_count;
            own[ZERO] = 0, own[TID] = i, own[NTID] = threads, own[LANEID] = i % WARP;
            own[CTAID] = is_reversed ? groups - 1 - group : group, own[NCTAID] = groups;
            now.threads[i] = (thread){.next = &now.module->instructions[kernel->start],
                                      .registers = own,
                                      .local = local + i * local_bytes};
        }
        do {
            for (unsigned i = 0; i < threads; i++)
                for (thread *each = &now.threads[is_reversed ? threads - 1 - i : i];
                     each->state == RUNNING;)
                    step(each);
        } while (meet(threads));
    }
}

const char *running_kernel(void) {
    return now.kernel ? now.kernel->name : "none";
}
