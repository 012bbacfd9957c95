/* Parsing JSON when memory may run out. */
#ifndef COTAN_IO_PARSE_JSON_H
#define COTAN_IO_PARSE_JSON_H

#include <cotan/base.h>
#include <jansson.h>

/* A reference. NULL comes with CT_ERROR_MEMORY, or else with CT_ERROR_VALUE and Jansson's words. */
json_t *cti_parse_json(const char *text, size_t length);

#endif
