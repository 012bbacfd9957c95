#include "backend/plugin/plugin.h"

#include "backend/devices.h"
#include "base/lock.h"
#include "base/platform.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PLUGINS = 12 };

typedef struct loaded_plugin {
    cti_driver driver; /* first, so that a device leads here */
    cti_device_kind kind;
    const ct_plugin *given;
    ct_plugin table; /* a copy, with NULL for the entries that an older one lacks */
} loaded_plugin;

static cti_mutex loading = CTI_MUTEX_INIT;
static loaded_plugin plugins[MOST_PLUGINS];

const ct_plugin *cti_plugin_of(const ct_device *device) {
    return &((const loaded_plugin *)device->driver)->table;
}

static const char *reason(const ct_plugin *table, void *state) {
    const char *message = table->error(state);
    return message && *message ? message : "the plug-in gave no reason";
}

/* Any other status would be taken for a fault of the caller's. */
static ct_status status_to_report(ct_status status) {
    return status == CT_ERROR_MEMORY || status == CT_ERROR_UNSUPPORTED ? status : CT_ERROR_DEVICE;
}

ct_status cti_plugin_outcome(const ct_device *device, const char *function, ct_status status) {
    if (status == CT_OK)
        return CT_OK;
    return cti_fail(status_to_report(status), "%s failed on %s: %s", function, device->name,
                    reason(cti_plugin_of(device), device->state));
}

/* ---- The driver ---- */

#define CALL(function, ...)                                                                        \
    cti_plugin_outcome(device, #function,                                                          \
                       cti_plugin_of(device)->function(device->state, ##__VA_ARGS__))

static ct_plugin_address address(cti_spot spot) {
    return (ct_plugin_address){spot.block, spot.offset};
}

static void *allocate(ct_device *device, size_t bytes) {
    void *block = NULL;
    if (CALL(allocate, bytes, &block) != CT_OK)
        return NULL;
    return block ? block : cti_fail_null(CT_ERROR_MEMORY, "allocate gave a NULL block");
}

static void release(ct_device *device, void *block) {
    cti_plugin_of(device)->release(device->state, block);
}

static ct_status upload(ct_device *device, cti_spot to, const void *from, size_t bytes) {
    return CALL(upload, address(to), from, bytes);
}

static ct_status download(ct_device *device, void *to, cti_spot from, size_t bytes) {
    return CALL(download, to, address(from), bytes);
}

static ct_status copy(ct_device *device, cti_spot to, cti_spot from, size_t bytes) {
    size_t bits = to.offset | from.offset | bytes;
    ct_dtype word = bits % 8 == 0 ? CT_INT64 : bits % 4 == 0 ? CT_INT32 : CT_UINT8;
    ct_plugin_array out = {address(to), word, 1, {(int64_t)(bytes / cti_itemsize(word))}, {1}};
    ct_plugin_array input = out;
    input.first = address(from);
    return CALL(map, CT_PLUGIN_COPY, &out, &input, 1);
}

static ct_status synchronize(ct_device *device) {
    return cti_plugin_of(device)->synchronize ? CALL(synchronize) : CT_OK;
}

/* ---- The kind ---- */

static const loaded_plugin *plugin_of_kind(const cti_device_kind *kind) {
    return (const loaded_plugin *)((const char *)kind - offsetof(loaded_plugin, kind));
}

static int count_devices(const cti_device_kind *kind) {
    const ct_plugin *table = &plugin_of_kind(kind)->table;
    int count = table->count();
    if (count <= 0)
        cti_report(CT_ERROR_DEVICE, "%s", reason(table, NULL));
    return count > 0 ? count : 0;
}

static ct_status open_device(const cti_device_kind *kind, int index, ct_device *device) {
    static const cti_backend backend = {.run_loop = cti_plugin_run_loop,
                                        .find_kernel = cti_plugin_find_kernel};
    const loaded_plugin *plugin = plugin_of_kind(kind);
    ct_plugin_device opened = {.size = sizeof opened};
    ct_status status = plugin->table.open(index, &opened);
    if (status != CT_OK)
        return cti_fail(status_to_report(status), "%s", reason(&plugin->table, NULL));
    device->driver = &plugin->driver;
    device->backend = &backend;
    device->state = opened.state;
    device->total_bytes = opened.total_bytes;
    (void)snprintf(device->description, sizeof device->description, "%s",
                   opened.description ? opened.description : kind->name);
    return CT_OK;
}

/* ---- Loading ---- */

static ct_status check_table(const ct_plugin *table) {
    if (!table)
        return cti_fail(CT_ERROR_VALUE, "the plug-in's table is NULL");
    if (table->version != CT_PLUGIN_VERSION)
        return cti_fail(CT_ERROR_UNSUPPORTED,
                        "the plug-in is for version %d of the interface, but this is version %d",
                        table->version, CT_PLUGIN_VERSION);
    if (table->size < offsetof(ct_plugin, synchronize))
        return cti_fail(CT_ERROR_VALUE, "the plug-in's table gives its size as %zu bytes, not %zu",
                        table->size, sizeof *table);
#define LACKS(entry) !table->entry ? #entry:
    const char *missing = LACKS(name) LACKS(error) LACKS(count) LACKS(open) LACKS(allocate)
        LACKS(release) LACKS(upload) LACKS(download) LACKS(map) LACKS(reduce) LACKS(gather)
            LACKS(scatter) NULL;
    return missing ? cti_fail(CT_ERROR_VALUE, "the plug-in's table lacks `%s`", missing) : CT_OK;
}

static ct_status add_table(const ct_plugin *table) {
    loaded_plugin *plugin = plugins;
    while (plugin < plugins + MOST_PLUGINS && plugin->given && plugin->given != table)
        plugin++;
    if (plugin == plugins + MOST_PLUGINS)
        return cti_fail(CT_ERROR_VALUE, "there can be at most %d plug-ins", MOST_PLUGINS);
    if (plugin->given)
        return CT_OK;
    *plugin = (loaded_plugin){.driver = {.allocate = allocate,
                                         .release = release,
                                         .upload = upload,
                                         .copy = copy,
                                         .download = download,
                                         .synchronize = synchronize},
                              .kind = {table->name, count_devices, open_device},
                              .given = table};
    memcpy(&plugin->table, table, table->size < sizeof *table ? table->size : sizeof *table);
    ct_status status = cti_add_device_kind(&plugin->kind);
    if (status != CT_OK)
        plugin->given = NULL;
    return status;
}

const char *ct_add_plugin(const ct_plugin *plugin) {
    if (check_table(plugin) != CT_OK)
        return NULL;
    cti_lock(&loading);
    ct_status status = add_table(plugin);
    cti_unlock(&loading);
    return status == CT_OK ? plugin->name : NULL;
}

const char *ct_load_plugin(const char *path) {
    if (!path || !*path)
        return cti_fail_null(CT_ERROR_VALUE, "load_plugin: the path is empty");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return cti_fail_null(CT_ERROR_IO, "cannot load a plug-in: %s", dlerror());
    const ct_plugin *(*entry)(void) = (const ct_plugin *(*)(void))dlsym(library, "cotan_plugin");
    const char *name = entry ? ct_add_plugin(entry())
                             : cti_fail_null(CT_ERROR_VALUE, "it does not define cotan_plugin");
    if (!name) {
        dlclose(library);
        cti_add_error_context("cannot load %s", path);
    }
    return name;
}

ct_status cti_load_listed_plugins(void) {
    ct_status status = CT_OK;
    for (const char *next = cti_trusted_getenv("COTAN_PLUGINS"); next && *next;
         next += *next == ':') {
        char path[PATH_MAX];
        size_t length = strcspn(next, ":");
        if (length >= sizeof path)
            return cti_fail(CT_ERROR_VALUE, "a path in COTAN_PLUGINS is too long");
        memcpy(path, next, length);
        path[length] = '\0';
        if (length > 0 && !ct_load_plugin(path))
            status = cti_add_error_context("COTAN_PLUGINS");
        next += length;
    }
    return status;
}
