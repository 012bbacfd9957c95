/* What the C libraries' other users of files need of file_json.c and program_json.c. */
#ifndef COTAN_IO_FILE_JSON_H
#define COTAN_IO_FILE_JSON_H

#include "io/saved/contents.h"
#include <cotan/file.h>

/* Their failures name neither a function nor the path: cti_locate_failure adds both. */
ct_file *cti_open_file(const char *path);
ct_status cti_save_file(const char *path, const char *const *names, ct_tensor *const *tensors,
                        int count, const ct_save_options *options);
ct_status cti_save_contents(const char *path, const cti_program_contents *contents);
ct_program *cti_program_in(const ct_file *file, int device);
ct_status cti_locate_failure(const char *function, const char *path);

/* NULL if there is none, which is no failure. */
const char *cti_file_metadata(const ct_file *file, const char *key);

/* A cti_entry_reader, whose context is the ct_file. */
ct_tensor *cti_read_entry(void *context, const char *name);

#endif
