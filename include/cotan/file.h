/* Tensors in files. The format is safetensors, so other tools read what Cotan writes.
 *
 * A file that cannot be opened, read or written gives CT_ERROR_IO, a damaged one CT_ERROR_VALUE,
 * and one from a newer version of Cotan CT_ERROR_UNSUPPORTED. Names and metadata are UTF-8. */
#ifndef COTAN_FILE_H
#define COTAN_FILE_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_save_options {
    size_t size; /* sizeof(ct_save_options) */
    /* Text to store beside the tensors. Keys that start with "cotan." are the library's. */
    const char *const *metadata_keys;
    const char *const *metadata_values;
    int metadata_count;
} ct_save_options;

CT_API void ct_save_options_init(ct_save_options *options, size_t size);

/* Writes the tensors' values under distinct names. The new file takes the place of an old one only
 * once it is on the disk, so a save that fails or is killed leaves the old one whole. */
CT_API ct_status ct_save(const char *path, const char *const *names, ct_tensor *const *tensors,
                         int count, const ct_save_options *options);

/* Copies the file's tensors of these names into `tensors`, which may be parameters. Shapes must
 * agree, and dtypes are converted. If a name is missing, a shape differs or the file is damaged,
 * no tensor changes. */
CT_API ct_status ct_load(const char *path, const char *const *names, ct_tensor *const *tensors,
                         int count);

/* An open file, whose header has been checked. Several threads may read from one. */
typedef struct ct_file ct_file;

/* NULL on failure. Like a NULL tensor, a NULL file makes the calls below fail in turn. */
CT_API ct_file *ct_file_open(const char *path);

/* Tensors that were read stay valid. NULL is ignored. */
CT_API void ct_file_close(ct_file *file);

/* The number of tensors, or -1 on failure. */
CT_API int ct_file_count(const ct_file *file);

/* The name of the `index`th tensor, in the header's order. It lasts until ct_file_close. */
CT_API const char *ct_file_name(const ct_file *file, int index);

/* The text under `key`, which lasts until ct_file_close. It fails if there is none. */
CT_API const char *ct_file_metadata(const ct_file *file, const char *key);

/* Reads one tensor into memory of its own. */
CT_API ct_tensor *ct_file_read(const ct_file *file, const char *name);

#ifdef __cplusplus
}
#endif

#endif
