#include "runtime.h"

static OS_THREAD_LOCAL char last_error[MESSAGE_BYTES];

void error_set(const char *format, ...) {
    text message = TEXT_OF(MESSAGE_BYTES);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    memcpy(last_error, message.start, message.length + 1);
}

const char *error_text(void) {
    return last_error;
}

void tell(kiln_runtime *runtime, int32_t level, const char *format, ...) {
    if (!runtime->message)
        return;
    text message = TEXT_OF(MESSAGE_BYTES);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    runtime->message(runtime->listener, level, message.start);
}
