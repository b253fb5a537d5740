#include "base/error.h"

static OS_THREAD_LOCAL char last_error[MESSAGE_BYTES];
static OS_THREAD_LOCAL uint32_t errors_set;

void error_set(const char *format, ...) {
    text message = TEXT_OF(MESSAGE_BYTES);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    memcpy(last_error, message.start, message.length + 1);
    errors_set++;
}

const char *error_text(void) {
    return last_error;
}

uint32_t error_count(void) {
    return errors_set;
}

kiln_status error_explained(kiln_status status, uint32_t count_before) {
    return status != KILN_OK && errors_set == count_before ? FAIL(status, "the plugin gave no reason")
                                                           : status;
}
