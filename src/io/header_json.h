/* The step between a table and its JSON, through Jansson. The Python module has its own. */
#ifndef COTAN_IO_HEADER_JSON_H
#define COTAN_IO_HEADER_JSON_H

#include "base/text.h"
#include "io/table.h"
#include <cotan/file.h>

typedef struct cti_header {
    cti_contents table;
    struct json_t *json; /* owns the table's strings */
} cti_header;

/* Parses and checks. Free the header after a failure too. */
ct_status cti_header_parse(cti_header *header, const char *text, size_t length, int64_t data_bytes);
void cti_header_free(cti_header *header);

/* NULL if there is none, which is no failure. */
const char *cti_header_metadata(const cti_header *header, const char *key);

/* Fails for text that no header could hold. */
ct_status cti_check_utf8(const char *text);

ct_status cti_print_json(cti_buffer *text, const struct json_t *json);

/* Adds the format's version to the metadata in `options`. */
ct_status cti_header_print(cti_buffer *text, const cti_contents *table,
                           const ct_save_options *options);

#endif
