/* The table of a safetensors file: what its header says of each tensor, apart from the JSON. */
#ifndef COTAN_IO_TABLE_H
#define COTAN_IO_TABLE_H

#include "tensor/tensor.h"

enum { CTI_FORMAT_VERSION = 1, CTI_MAX_HEADER_BYTES = 100000000 };

#define CTI_METADATA_NAME "__metadata__"
#define CTI_VERSION_KEY "cotan.version"

/* The strings are borrowed. */
typedef struct cti_entry {
    const char *name;
    const char *type; /* "F32" and so on; it may be one that Cotan lacks */
    int64_t rank;     /* as the file claims: `shape` has the first CT_MAX_RANK sizes */
    int64_t shape[CT_MAX_RANK];
    int64_t begin, end; /* in bytes, from the end of the header */
} cti_entry;

typedef struct cti_contents {
    cti_entry *entries;
    size_t count;
    cti_entry **by_name; /* set by a check or a plan */
} cti_contents;

/* `count` entries of zeros. Free the table after a failure too. */
ct_status cti_contents_init(cti_contents *table, size_t count);
void cti_contents_free(cti_contents *table);

/* Checks a table that came from a file: the entries must fill `data_bytes` exactly. `version` is
 * the metadata's CTI_VERSION_KEY, or NULL. */
ct_status cti_contents_check(cti_contents *table, int64_t data_bytes, const char *version);

/* Fills in a table, of which only the names are set, for one tensor each. */
ct_status cti_contents_plan(cti_contents *table, ct_tensor *const *tensors);

/* It fails if there is none. */
const cti_entry *cti_find_entry(const cti_contents *table, const char *name);

/* It fails for a type that Cotan lacks. */
ct_status cti_entry_dtype(const cti_entry *entry, ct_dtype *dtype);

/* For a JSON step that finds an entry of the wrong form. */
ct_status cti_refuse_entry(const char *name);

/* A file's text for a message: in quotes, shortened, and with control characters escaped. */
cti_text cti_quoted(const char *text);

#endif
