/* Finding and loading NVIDIA's libraries. None is ever unloaded. */
#include "backend/gpu/cuda/cuda.h"
#include "base/library.h"
#include "base/memory.h"
#include "base/platform.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OLDEST_CUDA = 12, NEWEST_CUDA = 13, LONGEST_NAME = 64, LONGEST_PATH = 4096 };

cti_driver_calls cti_cu;
cti_nvrtc_calls cti_nvrtc;
cti_cublas_calls cti_cublas;
cti_cudnn_calls cti_cudnn;

static int newest_usable; /* the major version of CUDA that both the driver and this file know */

/* ---- Where to look ---- */

typedef struct folder {
    struct folder *_Atomic next;
    char path[];
} folder;

static folder *_Atomic folders;

ct_status cti_add_cuda_folder(const char *path) {
    size_t bytes = strlen(path) + 1;
    folder *added = cti_alloc(sizeof(folder) + bytes);
    if (!added)
        return CT_ERROR_MEMORY;
    atomic_init(&added->next, NULL);
    memcpy(added->path, path, bytes);
    folder *_Atomic *end = &folders;
    for (folder *there = NULL; !atomic_compare_exchange_strong(end, &there, added); there = NULL)
        end = &there->next;
    return CT_OK;
}

typedef struct search {
    const char *stem;
    int newest, oldest;
    const char *needed; /* the stem of a library of the same version that has to come first */
    int version;        /* of what was found */
    char problem[256];  /* with the last file that was there and did not load */
} search;

/* `path` is NULL for the loader's own search. */
static void *open_in(search *wanted, const char *path, const char *inner, int flags) {
    for (int version = wanted->newest; version >= wanted->oldest; version--) {
        char file[LONGEST_PATH], first[LONGEST_PATH];
        const char *start = path ? path : "";
        (void)snprintf(file, sizeof file, "%s%slib%s.so.%d", start, inner, wanted->stem, version);
        if (path && access(file, F_OK) != 0)
            continue;
        if (path && wanted->needed) {
            (void)snprintf(first, sizeof first, "%s%slib%s.so.%d", start, inner, wanted->needed,
                           version);
            (void)dlopen(first, RTLD_LAZY);
        }
        void *library = dlopen(file, RTLD_LAZY | flags);
        wanted->version = version;
        if (library)
            return library;
        if (path)
            (void)snprintf(wanted->problem, sizeof wanted->problem, " (%s)", dlerror());
    }
    return NULL;
}

static void *open_in_toolkit(search *wanted, const char *root) {
    if (!root || !*root)
        return NULL;
    void *library = open_in(wanted, root, "/lib64/", 0);
    return library ? library : open_in(wanted, root, "/lib/", 0);
}

/* A process holds one library of each name. So what is loaded already comes first, and then the
 * wheels, which a later `import torch` would expect to get. */
static void *find(search *wanted) {
    void *library = open_in(wanted, NULL, "", RTLD_NOLOAD);
    for (const folder *each = folders; each && !library; each = each->next)
        library = open_in(wanted, each->path, "/", 0);
    if (!library)
        library = open_in_toolkit(wanted, cti_trusted_getenv("CUDA_HOME"));
    if (!library)
        library = open_in_toolkit(wanted, cti_trusted_getenv("CUDA_PATH"));
    if (!library)
        library = open_in(wanted, NULL, "", 0);
    return library ? library : open_in_toolkit(wanted, "/usr/local/cuda");
}

/* Some libraries load their parts by bare name, which works outside the loader's path only if the
 * part is loaded already. `symbol` is one of the library's. */
static bool open_part(void *library, const char *symbol, const char *name) {
    Dl_info info;
    void *address = dlsym(library, symbol);
    const char *slash = address && dladdr(address, &info) ? strrchr(info.dli_fname, '/') : NULL;
    char file[LONGEST_PATH];
    (void)snprintf(file, sizeof file, "%.*s%s", slash ? (int)(slash + 1 - info.dli_fname) : 0,
                   slash ? info.dli_fname : "", name);
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD) || dlopen(file, RTLD_LAZY) ||
           dlopen(name, RTLD_LAZY);
}

#define SYMBOL(result, name, suffix, parameters) #name #suffix "\0"

/* ---- The libraries ---- */

static bool is_for_good(unsigned result) {
    return result == CTI_CUDA_ERROR_ECC_UNCORRECTABLE || result == CTI_CUDA_ERROR_ILLEGAL_ADDRESS ||
           result == CTI_CUDA_ERROR_LAUNCH_TIMEOUT || result == CTI_CUDA_ERROR_ASSERT ||
           (result >= CTI_CUDA_ERROR_HARDWARE_STACK_ERROR &&
            result <= CTI_CUDA_ERROR_LAUNCH_FAILED);
}

ct_status cti_cuda_status(const char *call, unsigned result) {
    if (result == 0)
        return CT_OK;
    const char *text = NULL;
    if (cti_cu.cuGetErrorString(result, &text) != 0 || !text)
        text = "unknown error";
    ct_status status = result == CTI_CUDA_ERROR_OUT_OF_MEMORY ? CT_ERROR_MEMORY : CT_ERROR_DEVICE;
    return cti_fail(status, "%s: %s (CUDA error %u)%s", call, text, result,
                    is_for_good(result) ? "; it may come from earlier work, and CUDA cannot be "
                                          "used again in this process"
                                        : "");
}

static ct_status load_driver(int *device_count) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library)
        return cti_fail(CT_ERROR_DEVICE, "NVIDIA's driver is not installed (%s)", dlerror());
    if (cti_find_functions(library, CTI_DRIVER_CALLS(SYMBOL), &cti_cu) != CT_OK)
        return cti_add_error_context("NVIDIA's driver is too old");
    unsigned result = cti_cu.cuInit(0);
    if (result == CTI_CUDA_ERROR_STUB_LIBRARY)
        return cti_fail(CT_ERROR_DEVICE, "libcuda.so.1 is the toolkit's stub, and not a driver");
    if (result != CTI_CUDA_ERROR_NO_DEVICE) {
        CTI_TRY(cti_cuda_status("cuInit", result));
        CTI_TRY(CTI_CU(cuDeviceGetCount, device_count));
    }
    if (*device_count == 0)
        return cti_fail(CT_ERROR_DEVICE, "NVIDIA's driver sees no GPU%s",
                        getenv("CUDA_VISIBLE_DEVICES") ? ", and CUDA_VISIBLE_DEVICES is set" : "");
    int version;
    CTI_TRY(CTI_CU(cuDriverGetVersion, &version));
    if (version / 1000 < OLDEST_CUDA)
        return cti_fail(CT_ERROR_DEVICE, "NVIDIA's driver is for CUDA %d.%d, and %d is needed",
                        version / 1000, version % 1000 / 10, OLDEST_CUDA);
    newest_usable = version / 1000 < NEWEST_CUDA ? version / 1000 : NEWEST_CUDA;
    return CT_OK;
}

static ct_status load_nvrtc(void) {
    search wanted = {.stem = "nvrtc", .newest = newest_usable, .oldest = OLDEST_CUDA};
    void *library = find(&wanted);
    if (!library)
        return cti_fail(CT_ERROR_DEVICE,
                        "libnvrtc.so.%d was not found%s: install the CUDA %d toolkit and set "
                        "CUDA_HOME, or for Python the wheel nvidia-cuda-nvrtc%s",
                        newest_usable, wanted.problem, newest_usable,
                        newest_usable == 12 ? "-cu12" : "");
    if (cti_find_functions(library, CTI_NVRTC_CALLS(SYMBOL), &cti_nvrtc) != CT_OK)
        return cti_add_error_context("libnvrtc.so.%d", wanted.version);
    int major = 0, minor = 0;
    (void)cti_nvrtc.nvrtcVersion(&major, &minor);
    char builtins[LONGEST_NAME];
    (void)snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.%d", major, minor);
    /* If it is missing and needed, NVRTC's log names it. */
    (void)open_part(library, "nvrtcVersion", builtins);
    return CT_OK;
}

ct_status cti_load_cuda(int *device_count) {
    static int loaded_count;
    if (!loaded_count) {
        int count = 0;
        CTI_TRY(load_driver(&count));
        CTI_TRY(load_nvrtc());
        loaded_count = count;
    }
    *device_count = loaded_count;
    return CT_OK;
}

static void *find_cublas(int newest, int oldest) {
    search wanted = {.stem = "cublas", .newest = newest, .oldest = oldest, .needed = "cublasLt"};
    return find(&wanted);
}

static const char *load_cublas(void) {
    void *library = find_cublas(newest_usable, OLDEST_CUDA);
    if (!library)
        return "none found for this driver";
    return cti_find_functions(library, CTI_CUBLAS_CALLS(SYMBOL), &cti_cublas) ? "too old" : NULL;
}

/* cuDNN aborts the process if it misses a part or cuBLAS, so they are all loaded before it runs. */
static const char *load_cudnn(void) {
    static const char *const parts[][5] = {{"ops_infer", "ops_train", "cnn_infer", "cnn_train"},
                                           {"graph", "ops", "cnn"}};
    search wanted = {.stem = "cudnn", .newest = 9, .oldest = 8};
    void *library = find(&wanted);
    if (!library)
        return "version 8 or 9 not found";
    if (cti_find_functions(library, CTI_CUDNN_CALLS(SYMBOL), &cti_cudnn) != CT_OK)
        return "it lacks a function";
    for (const char *const *part = parts[wanted.version - wanted.oldest]; *part; part++) {
        char name[LONGEST_NAME];
        (void)snprintf(name, sizeof name, "libcudnn_%s.so.%d", *part, wanted.version);
        if (!open_part(library, "cudnnCreate", name))
            return "a part of it is missing";
    }
    int built_for = (int)(cti_cudnn.cudnnGetCudartVersion() / 1000);
    if (built_for < OLDEST_CUDA || built_for > newest_usable)
        return "built for another CUDA";
    return find_cublas(built_for, built_for) ? NULL : "its cuBLAS is missing";
}

/* Once a card uses a library, its calls are never written again. */
static const char *load_once(bool *is_loaded, const char *(*load)(void)) {
    const char *problem = *is_loaded ? NULL : load();
    *is_loaded = !problem;
    return problem;
}

const char *cti_load_cublas(void) {
    static bool is_loaded;
    return load_once(&is_loaded, load_cublas);
}

const char *cti_load_cudnn(void) {
    static bool is_loaded;
    return load_once(&is_loaded, load_cudnn);
}
