/* A saved program apart from its container, whose JSON step the C library and the Python module
 * each have their own form of. */
#ifndef COTAN_IO_SAVED_CONTENTS_H
#define COTAN_IO_SAVED_CONTENTS_H

#include "compiler/program.h"
#include "io/saved/text.h"

enum { CTI_PROGRAM_VERSION = 1 };

/* The metadata that a program adds. */
enum { CTI_KEY_VERSION, CTI_KEY_CHECKSUMS, CTI_KEY_TEXT, CTI_PROGRAM_KEY_COUNT };
extern const char *const cti_program_keys[CTI_PROGRAM_KEY_COUNT];

/* ---- contents.c ---- */

/* What goes into a file. All zeros is empty. */
typedef struct cti_program_contents {
    cti_pool pool;
    const char *metadata[CTI_PROGRAM_KEY_COUNT];
    CTI_LIST(const char *) names;
    CTI_LIST(ct_tensor *) tensors; /* references, row-major and on the CPU */
} cti_program_contents;

/* Adds the values of `tensor`, which may stay in its memory. */
ct_status cti_add_contents(cti_program_contents *contents, const char *name, ct_tensor *tensor);

/* Sets the metadata, once all the tensors are there. */
ct_status cti_seal_contents(cti_program_contents *contents, const char *text);

void cti_program_contents_free(cti_program_contents *contents);

/* Checks the version and the text's checksum, and gives the checksum that the data must have. Any
 * of `metadata` may be NULL. */
ct_status cti_check_metadata(const char *const *metadata, uint32_t *data_checksum);

/* For a tensor that is row-major and on the CPU. */
uint32_t cti_add_to_checksum(uint32_t checksum, const ct_tensor *tensor);

/* ---- program.c ---- */

/* Gives the file's tensor of this name: row-major, on the CPU, as a reference that no scope owns
 * and in memory that nothing else uses. NULL on failure. */
typedef ct_tensor *cti_entry_reader(void *context, const char *name);

ct_program *cti_open_program(const char *const *metadata, cti_entry_reader *read, void *context,
                             int device);

/* Between these the program serves no other call, so the contents stay as they are. Call the
 * second only if the first succeeds. */
ct_status cti_begin_saving(ct_program *program, cti_program_contents *contents);
void cti_end_saving(ct_program *program, cti_program_contents *contents);

/* What the front end that saved the program has to say to its own kind, or NULL. */
const char *cti_program_note(const ct_program *program);

/* ---- export.c ---- */

typedef struct cti_export cti_export;

/* Traces a function for saving, perhaps several times. NULL on failure. */
cti_export *cti_export_new(cti_traced_function *function, void *context, ct_tensor *const *args,
                           int count, bool decomposes);
void cti_export_free(cti_export *export);

int cti_export_output_count(const cti_export *export);

/* Names a tensor that the function may have reached; others are ignored. Of several names for the
 * same memory, the first that covers it gets the data. */
ct_status cti_name_state(cti_export *export, const char *name, ct_tensor *tensor, bool is_rate);

/* The first name that the tensor was given, or NULL. */
const char *cti_state_name_of(const cti_export *export, const ct_tensor *tensor);

/* Either list of names may be NULL, as may `note`. Free the contents after a failure too. */
ct_status cti_export_contents(cti_export *export, const char *const *input_names,
                              const char *const *output_names, const char *note,
                              cti_program_contents *contents);

#endif
