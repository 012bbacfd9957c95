/* A profile's rows as text. */
#ifndef COTAN_IO_PROFILE_TABLE_H
#define COTAN_IO_PROFILE_TABLE_H

#include "base/text.h"
#include <cotan/profile.h>

/* Adds a table of the rows, in the order given. Shares are of the self time of `total`. */
void cti_format_profile(cti_buffer *buffer, const ct_profile_entry *rows, int64_t count,
                        const ct_profile_entry *total);

#endif
