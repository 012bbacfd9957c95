/* The driver API. Where the manual leaves the driver free, this takes the course that is hardest on
 * its caller: work runs as late as it may, and freeing memory does not wait.
 *
 * STAND_IN_CARDS, STAND_IN_CAPABILITY, STAND_IN_VERSION and STAND_IN_BYTES describe the machine.
 * The usual capability is one that no NVRTC knows, so that it is given PTX. A cubin loads but
 * cannot run. One thread at a time may call. */
#include "ptx.h"
#include <elf.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CARDS = 2, MOST_BLOCKS = 1 << 20, MOST_PINNED = 16, DEEPEST_STACK = 8 };

struct counts stand_in_counts;
int stand_in_lasting_error, stand_in_library_answer;

void broken(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "stand-in for CUDA: ");
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\n");
    abort();
}

void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes);
    REQUIRE(memory, "the host is out of memory");
    return memory;
}

long setting(const char *name, long usual) {
    return getenv(name) ? strtol(getenv(name), NULL, 10) : usual;
}

static size_t total_bytes(void) {
    return (size_t)setting("STAND_IN_BYTES", 2l << 30);
}

/* ---- Cards and contexts ---- */

static struct CUctx_st { int retained; } contexts[MOST_CARDS];
static bool is_started;
static _Thread_local CUcontext stack[DEEPEST_STACK];
static _Thread_local int depth;

int current_card(void) {
    REQUIRE(depth > 0, "no context is current");
    return (int)(stack[depth - 1] - contexts);
}

#define IN_CONTEXT                                                                                 \
    if (current_card(), stand_in_lasting_error)                                                    \
    return stand_in_lasting_error

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0, "cuInit takes 0");
    is_started = setting("STAND_IN_CARDS", MOST_CARDS) > 0;
    return is_started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/* NVRTC asks for the driver's private cache. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int *version) {
    *version = (int)setting("STAND_IN_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an error of the stand-in";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    REQUIRE(is_started, "cuInit comes first");
    *count = (int)setting("STAND_IN_CARDS", MOST_CARDS);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *card, int ordinal) {
    *card = ordinal;
    return ordinal < setting("STAND_IN_CARDS", MOST_CARDS) ? CUDA_SUCCESS
                                                           : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice card) {
    snprintf(name, (size_t)length, "Stand-in %d", card);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice card) {
    int capability = (int)setting("STAND_IN_CAPABILITY", 99);
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? capability / 10
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? capability % 10
             : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? 132
                                                                         : -1;
    return *value >= 0 && card < MOST_CARDS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice card) {
    *bytes = total_bytes();
    return card < MOST_CARDS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice card) {
    *context = &contexts[card];
    contexts[card].retained++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice card) {
    REQUIRE(contexts[card].retained-- > 0, "a context is released that was not retained");
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context && context->retained && depth < DEEPEST_STACK, "a bad push of a context");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    *context = &contexts[current_card()];
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

/* ---- Streams, events and graphs ---- */

typedef struct work {
    struct work *next;
    void (*run)(const void *);
    max_align_t content[];
} work;

typedef struct CUgraph_st {
    work *first, *last;
    int users;
} list;

struct CUstream_st {
    int card;
    list queue, *capture;
    long queued, finished;
};

struct CUevent_st {
    CUstream stream;
    long after;
};

static void check_stream(CUstream stream) {
    REQUIRE((uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD, "a default stream is used");
    REQUIRE(stream->card == current_card(), "a stream is used in another card's context");
}

CUresult enqueue(CUstream stream, void (*run)(const void *), const void *content, size_t bytes) {
    IN_CONTEXT;
    check_stream(stream);
    work *added = zeroed(sizeof(work) + bytes);
    added->run = run;
    memcpy(added->content, content, bytes);
    list *to = stream->capture ? stream->capture : &stream->queue;
    *(to->first ? &to->last->next : &to->first) = added;
    to->last = added;
    stream->queued += !stream->capture;
    return CUDA_SUCCESS;
}

static void finish(CUstream stream, long count) {
    for (; stream->finished < count; stream->finished++) {
        work *first = stream->queue.first;
        stream->queue.first = first->next;
        first->run(first->content);
        free(first);
    }
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, "a stream would block the host's default one");
    *stream = zeroed(sizeof **stream);
    (*stream)->card = current_card();
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    IN_CONTEXT;
    check_stream(stream);
    REQUIRE(!stream->capture, "a stream is synchronized while it is captured");
    finish(stream, stream->queued);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    finish(stream, stream->queued);
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    *event = zeroed(sizeof **event);
    return flags <= CU_EVENT_DISABLE_TIMING ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    IN_CONTEXT;
    check_stream(stream);
    REQUIRE(!stream->capture, "an event that the host waits for is captured");
    *event = (struct CUevent_st){stream, stream->queued};
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    IN_CONTEXT;
    if (event->stream)
        finish(event->stream, event->after);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    IN_CONTEXT;
    check_stream(stream);
    REQUIRE(!stream->capture, "a stream is captured twice");
    REQUIRE(mode == CU_STREAM_CAPTURE_MODE_RELAXED, "in this mode, allocating would end a capture");
    stream->capture = zeroed(sizeof(list));
    stream->capture->users = 1;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    check_stream(stream);
    REQUIRE(stream->capture, "a capture ends that did not begin");
    *graph = stream->capture;
    stream->capture = NULL;
    stand_in_counts.graphs++;
    return stand_in_lasting_error;
}

CUresult cuGraphDestroy(CUgraph graph) {
    if (--graph->users > 0)
        return CUDA_SUCCESS;
    for (work *each = graph->first, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    free(graph);
    stand_in_counts.graphs--;
    return CUDA_SUCCESS;
}

struct CUgraphExec_st {
    CUgraph graph;
};

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    IN_CONTEXT;
    REQUIRE(flags == 0, "the stand-in has no flags for graphs");
    *executable = zeroed(sizeof **executable);
    (*executable)->graph = graph;
    graph->users++;
    return CUDA_SUCCESS;
}

static void run_graph(const void *content) {
    CUgraph graph = *(const CUgraph *)content;
    for (const work *each = graph->first; each; each = each->next)
        each->run(each->content);
    cuGraphDestroy(graph);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    IN_CONTEXT;
    REQUIRE(!stream->capture, "a graph is launched into a capture");
    executable->graph->users++;
    stand_in_counts.graph_launches++;
    return enqueue(stream, run_graph, &executable->graph, sizeof(CUgraph));
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    cuGraphDestroy(executable->graph);
    free(executable);
    return CUDA_SUCCESS;
}

/* ---- Memory. An address is a mark, a number that is never used again, and 32 bits of offset. ----
 */

#define MARK ((uint64_t)1 << 56)

typedef struct block {
    char *content;
    size_t bytes;
} block;

static block blocks[MOST_BLOCKS], pinned[MOST_PINNED];
static size_t block_count, used_bytes;

uint64_t card_allocate(size_t bytes) {
    if (used_bytes + bytes > total_bytes())
        return 0;
    REQUIRE(block_count < MOST_BLOCKS, "there have been too many allocations");
    blocks[block_count] = (block){memset(zeroed(bytes), 0xff, bytes), bytes};
    used_bytes += bytes;
    return MARK | block_count++ << 32;
}

void *card_memory(uint64_t address, size_t bytes) {
    uint64_t number = (address ^ MARK) >> 32, offset = (uint32_t)address;
    REQUIRE(number < block_count && offset + bytes <= blocks[number].bytes,
            "illegal access of %zu bytes at %#" PRIx64 "; the last kernel to start was %s", bytes,
            address, running_kernel());
    return blocks[number].content + offset;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    IN_CONTEXT;
    REQUIRE(bytes > 0, "0 bytes are allocated");
    *address = card_allocate(bytes);
    stand_in_counts.allocations += *address != 0;
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_CONTEXT;
    REQUIRE((uint32_t)address == 0, "the middle of an allocation is freed");
    free(card_memory(address, 1));
    block *freed = &blocks[(address ^ MARK) >> 32];
    used_bytes -= freed->bytes;
    *freed = (block){0};
    stand_in_counts.allocations--;
    return CUDA_SUCCESS;
}

static block *pinned_at(const char *address) {
    for (block *each = pinned; each < pinned + MOST_PINNED; each++)
        if (address == each->content || (uintptr_t)address - (uintptr_t)each->content < each->bytes)
            return each;
    return NULL;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    block *unused = pinned_at(NULL);
    if (!unused || flags)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *unused = (block){*address = zeroed(bytes), bytes};
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
    *pinned_at(address) = (block){0};
    free(address);
    return CUDA_SUCCESS;
}

typedef struct transfer {
    uint64_t to, from;
    void *to_host;
    const void *from_host;
    size_t bytes;
} transfer;

static void run_transfer(const void *content) {
    const transfer *t = content;
    memcpy(t->to_host ? t->to_host : card_memory(t->to, t->bytes),
           t->from_host ? t->from_host : card_memory(t->from, t->bytes), t->bytes);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    REQUIRE(pinned_at(from) && pinned_at(from) == pinned_at((const char *)from + bytes - 1),
            "a copy from memory that is not pinned may wait for the stream");
    REQUIRE(!stream->capture, "a graph would read the host's memory at each launch");
    transfer t = {.to = to, .from_host = from, .bytes = bytes};
    return enqueue(stream, run_transfer, &t, sizeof t);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    REQUIRE(!stream->capture, "a graph would write the host's memory at each launch");
    transfer t = {.to_host = to, .from = from, .bytes = bytes};
    return enqueue(stream, run_transfer, &t, sizeof t);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    REQUIRE(to + bytes <= from || from + bytes <= to, "the ends of a copy overlap");
    transfer t = {.to = to, .from = from, .bytes = bytes};
    return enqueue(stream, run_transfer, &t, sizeof t);
}

/* ---- Modules and launches ---- */

/* A cubin's module has no instructions, and its one function goes by any name. */
CUresult cuModuleLoadData(CUmodule *loaded, const void *image) {
    IN_CONTEXT;
    if (strncmp(image, ELFMAG, SELFMAG) == 0) {
        if (((const Elf64_Ehdr *)image)->e_machine != EM_CUDA)
            return CUDA_ERROR_INVALID_IMAGE;
        *loaded = zeroed(sizeof(module));
        (*loaded)->functions[0].module = *loaded;
    } else {
        *loaded = read_ptx(image);
    }
    (*loaded)->card = current_card();
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule loaded) {
    loaded->card = -1;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *found, CUmodule loaded, const char *name) {
    IN_CONTEXT;
    *found = loaded->instructions ? NULL : loaded->functions;
    for (int i = 0; i < loaded->function_count; i++)
        if (loaded->functions[i].is_entry && strcmp(loaded->functions[i].name, name) == 0)
            *found = &loaded->functions[i];
    return *found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

typedef struct launch {
    const function *kernel;
    unsigned groups, threads;
    char parameters[MOST_PARAMETER_BYTES];
} launch;

static void run_launch(const void *content) {
    const launch *l = content;
    run_kernel(l->kernel, l->groups, l->threads, l->parameters);
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned groups, unsigned groups_y, unsigned groups_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    IN_CONTEXT;
    REQUIRE(kernel->module->card == current_card(), "a kernel is launched in another context");
    if (!kernel->module->instructions)
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(groups_y * groups_z * threads_y * threads_z == 1 && !shared_bytes && !extra,
            "the stand-in has only plain launches");
    REQUIRE(groups > 0 && groups <= INT32_MAX && threads == (unsigned)kernel->most_threads &&
                threads <= 1024,
            "%s is launched with %u groups of %u threads", kernel->name, groups, threads);
    launch l = {kernel, groups, threads, {0}};
    for (int i = 0; i < kernel->parameter_count; i++)
        memcpy(l.parameters + kernel->parameters[i].offset % WINDOW, arguments[i],
               (size_t)kernel->parameters[i].bytes);
    stand_in_counts.launches++;
    return enqueue(stream, run_launch, &l, sizeof l);
}
