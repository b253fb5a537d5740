/* Errors, and memory whose lack is one. */
#include "output.h"

#include <stdlib.h>

static bool copies_messages;

void copy_messages_to_output(void) {
    copies_messages = true;
}

static void print_message(const char *message) {
    if (copies_messages)
        printf("kiln: %s\n", message);
    fflush(stdout);
    progress_hide();
    fprintf(stderr, "kiln: %s\n", message);
}

static void say(const char *format, va_list values) {
    text line = TEXT_OF(3 * PATH_BYTES);
    text_add_list(&line, format, values);
    for (char *at = line.start; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
    print_message(line.start);
}

#define SAY(format)                                                                                          \
    do {                                                                                                     \
        va_list values;                                                                                      \
        va_start(values, format);                                                                            \
        say(format, values);                                                                                 \
        va_end(values);                                                                                      \
    } while (0)

void warn(const char *format, ...) {
    SAY(format);
}

void fail(const char *format, ...) {
    SAY(format);
    exit(EXIT_PROBLEM);
}

void fail_usage(const char *format, ...) {
    SAY(format);
    exit(EXIT_USAGE);
}

void require(kiln_status status, const char *why) {
    if (status == KILN_FAILED) {
        print_message(why); /* a compiler's log needs its lines */
        exit(EXIT_PROBLEM);
    }
    if (status)
        fail("%s", why);
}

/* Blocks are linked so that a leak checker sees them as held. */
void *lasting(size_t count, size_t size) {
    static struct block {
        struct block *next;
        double alignment;
    } * blocks;
    static os_mutex mutex;
    struct block *added = calloc(1, sizeof *added + count * size);
    if (!added)
        fail("out of memory");
    os_lock(&mutex);
    added->next = blocks;
    blocks = added;
    os_unlock(&mutex);
    return added + 1;
}

void *kept(const void *data, size_t size) {
    return memcpy(lasting(size + 1, 1), data, size);
}

char *formatted(const char *format, ...) {
    va_list values;
    va_start(values, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);
    char *result = lasting(size, 1);
    va_start(values, format);
    vsnprintf(result, size, format, values);
    va_end(values);
    return result;
}

const char *lowered(const char *string) {
    char *copy = formatted("%s", string);
    lower_case(copy);
    return copy;
}

void *grown(void *items, int32_t count, size_t size) {
    if (count & (count - 1))
        return items;
    void *larger = lasting(2 * (size_t)count + 1, size);
    return count ? memcpy(larger, items, (size_t)count * size) : larger;
}
