/* The metadata of a saved program: its version and its checksums. */
#include "io/saved/contents.h"

#include "backend/placed.h"
#include "io/saved/checksum.h"
#include "io/saved/words.h"
#include "io/table.h"
#include <stdio.h>
#include <string.h>

const char *const cti_program_keys[] = {"cotan.program.version", "cotan.program.checksums",
                                        "cotan.program"};

uint32_t cti_add_to_checksum(uint32_t checksum, const ct_tensor *tensor) {
    return cti_crc32(checksum, cti_data(tensor),
                     (size_t)tensor->numel * cti_itemsize(tensor->layout.dtype));
}

static const char *keep_text(cti_program_contents *contents, const char *text) {
    return cti_pool_copy(&contents->pool, text, strlen(text) + 1);
}

ct_status cti_add_contents(cti_program_contents *contents, const char *name, ct_tensor *tensor) {
    name = keep_text(contents, name);
    CTI_TRY(name ? CTI_PUSH(&contents->pool, contents->names, name) : CT_ERROR_MEMORY);
    ct_tensor *here = cti_brought_to(CTI_CPU, tensor);
    ct_tensor *packed = here ? cti_packed(here, tensor->layout.dtype) : NULL;
    cti_unref(here);
    if (packed && CTI_PUSH(&contents->pool, contents->tensors, packed) == CT_OK)
        return CT_OK;
    cti_unref(packed);
    return cti_failed();
}

ct_status cti_seal_contents(cti_program_contents *contents, const char *text) {
    uint32_t data = 0;
    for (int i = 0; i < contents->tensors.count; i++)
        data = cti_add_to_checksum(data, contents->tensors.items[i]);
    char words[32];
    (void)snprintf(words, sizeof words, "%d", CTI_PROGRAM_VERSION);
    const char **metadata = contents->metadata;
    metadata[CTI_KEY_VERSION] = keep_text(contents, words);
    (void)snprintf(words, sizeof words, "%08x %08x", cti_crc32(0, text, strlen(text)), data);
    metadata[CTI_KEY_CHECKSUMS] = keep_text(contents, words);
    metadata[CTI_KEY_TEXT] = keep_text(contents, text);
    return metadata[CTI_KEY_VERSION] && metadata[CTI_KEY_CHECKSUMS] && metadata[CTI_KEY_TEXT]
               ? CT_OK
               : CT_ERROR_MEMORY;
}

void cti_program_contents_free(cti_program_contents *contents) {
    for (int i = 0; i < contents->tensors.count; i++)
        cti_unref(contents->tensors.items[i]);
    cti_pool_free(&contents->pool);
    *contents = (cti_program_contents){0};
}

static ct_status refuse_key(int key) {
    return CTI_INVALID("the file is damaged: its %s is missing or malformed",
                       cti_program_keys[key]);
}

ct_status cti_check_metadata(const char *const *metadata, uint32_t *data_checksum) {
    const char *text = metadata[CTI_KEY_TEXT];
    if (!text && !metadata[CTI_KEY_VERSION] && !metadata[CTI_KEY_CHECKSUMS])
        return CTI_INVALID("the file holds tensors but no program; a compiled function's save "
                           "writes one");
    cti_scanner scanner = {.at = metadata[CTI_KEY_VERSION]};
    int64_t version;
    if (!scanner.at || cti_scan_int(&scanner, 1, INT32_MAX, &version) != CT_OK || *scanner.at)
        return refuse_key(CTI_KEY_VERSION);
    if (version > CTI_PROGRAM_VERSION)
        return cti_fail(CT_ERROR_UNSUPPORTED,
                        "the program has version %d of the format, but this Cotan reads up to "
                        "version %d; use a newer Cotan",
                        (int)version, CTI_PROGRAM_VERSION);
    uint32_t of_text;
    scanner.at = metadata[CTI_KEY_CHECKSUMS];
    if (!scanner.at || cti_scan_bits(&scanner, &of_text, sizeof of_text) != CT_OK ||
        cti_scan_bits(&scanner, data_checksum, sizeof *data_checksum) != CT_OK || *scanner.at)
        return refuse_key(CTI_KEY_CHECKSUMS);
    if (!text)
        return refuse_key(CTI_KEY_TEXT);
    if (cti_crc32(0, text, strlen(text)) != of_text)
        return CTI_INVALID("the file is damaged: the program's text does not match its checksum");
    return CT_OK;
}
