/* Loads and saves programs. That needs the JSON step, so only the C libraries have it. */
#include "io/file_json.h"
#include "tensor/device.h"

ct_program *cti_program_in(const ct_file *file, int device) {
    const char *metadata[CTI_PROGRAM_KEY_COUNT];
    for (int key = 0; key < CTI_PROGRAM_KEY_COUNT; key++)
        metadata[key] = cti_file_metadata(file, cti_program_keys[key]);
    return cti_open_program(metadata, cti_read_entry, (void *)file, device);
}

ct_program *ct_program_load_on(const char *path, ct_device *device) {
    if (cti_check_device("program_load", device) != CT_OK)
        return NULL;
    ct_file *file = cti_open_file(path);
    ct_program *program = file ? cti_program_in(file, device->id) : NULL;
    ct_file_close(file);
    if (!program)
        cti_locate_failure("program_load", path);
    return program;
}

ct_program *ct_program_load(const char *path) {
    return ct_program_load_on(path, ct_get_default_device());
}

ct_status ct_program_save(ct_program *program, const char *path) {
    if (!program)
        return cti_failed();
    cti_program_contents contents;
    ct_status status = cti_begin_saving(program, &contents);
    if (status == CT_OK) {
        status = cti_save_contents(path, &contents);
        cti_end_saving(program, &contents);
    }
    return status == CT_OK ? CT_OK : cti_locate_failure("program_save", path);
}
