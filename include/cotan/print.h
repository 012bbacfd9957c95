/* Tensors as text. */
#ifndef COTAN_PRINT_H
#define COTAN_PRINT_H

#include <cotan/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ct_format_options {
    size_t size;
    int precision;     /* 4 digits after the point */
    int line_width;    /* 80 */
    int64_t threshold; /* 1000; with more elements than this, only the edges of each axis show */
    int edge_items;    /* 3 */
    int scientific;    /* 1 always, 0 never, and by default -1: where the values call for it */
} ct_format_options;

/* Fills in the defaults, which ct_set_format_options changes for the process. */
CT_API void ct_format_options_init(ct_format_options *options, size_t size);
CT_API ct_status ct_set_format_options(const ct_format_options *options);

/* Writes text such as "tensor([1., 2.], requires_grad=True)", as snprintf would: it returns the
 * whole length, and stores what fits in `capacity` with a closing NUL. -1 on failure. */
CT_API int64_t ct_format(ct_tensor *x, char *text, size_t capacity,
                         const ct_format_options *options);

/* Writes one line: `format`, with each "{}" replaced by the next tensor. "{{" and "}}" stand for
 * single braces. */
CT_API ct_status ct_print(const char *format, ct_tensor *const *tensors, int count);

/* Makes ct_print append to a file, which is created now if need be. NULL goes back to the sink. */
CT_API ct_status ct_set_print_file(const char *path);

/* Takes each line, with its newline, while no file is set. NULL means standard output. */
typedef ct_status ct_print_sink(void *context, const char *line, size_t length);
CT_API void ct_set_print_sink(ct_print_sink *sink, void *context);

#ifdef __cplusplus
}
#endif
#endif
