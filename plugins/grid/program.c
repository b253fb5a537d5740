#include "program.h"

#include <stdlib.h>

enum { BUCKETS = 1024, MAX_TEXT = 1 << 20 };

/* Programs are only ever added, so finding one takes no lock. */
typedef struct program_store {
    os_mutex lock;
    os_shared buckets[BUCKETS];
    const program *linked; /* the shared texts that the host has compiled too; under the lock */
} program_store;

kiln_status start_programs(const kiln_host *host, kiln_runtime *runtime, void **state) {
    (void)runtime;
    *state = calloc(1, sizeof(program_store));
    return *state ? KILN_OK : host->fail(NULL, KILN_FAILED, "out of memory");
}

static void discard(program *unwanted) {
    free(unwanted->source);
    free(unwanted);
}

void stop_programs(void *state) {
    program_store *store = state;
    for (int32_t bucket = 0; bucket < BUCKETS; bucket++) {
        for (program *each = os_load_acquire(&store->buckets[bucket]), *next; each; each = next) {
            next = each->next;
            discard(each);
        }
    }
    free(store);
}

kiln_status fail_in(const kiln_call *call, const program *code, kiln_status status, const char *format, ...) {
    text message = TEXT_OF(1024);
    text_add(&message, "%s:%d: %s: ", code->key.text.file, code->key.text.line, code->key.name);
    va_list values;
    va_start(values, format);
    text_add_list(&message, format, values);
    va_end(values);
    call->host->fail(call, status, message.start);
    return status;
}

/* Hashing all of a text would cost more than comparing it, so this takes its length and 16 of its letters. */
static uint32_t bucket_of(const program_key *key) {
    const size_t length = strlen(key->text.text);
    uint32_t hash = (uint32_t)length * 31 + (key->shared ? (uint32_t)key->text.line : 0);
    for (size_t n = 0; n < 16; n++)
        hash = hash * 33 + (uint8_t)key->text.text[n * length / 16];
    return (hash * 0x9e3779b1u >> 16) % BUCKETS;
}

/* A shared text is the same wherever it comes from, so that all who include it have the same globals. */
static bool is_same(const program_key *a, const program_key *b) {
    if (a->shared != b->shared || strcmp(a->text.text, b->text.text) != 0)
        return false;
    return !a->shared || (a->text.line == b->text.line && strcmp(a->text.file, b->text.file) == 0 &&
                          strcmp(a->name, b->name) == 0 && strcmp(a->captures, b->captures) == 0);
}

static const program *find_in(os_shared *bucket, const program_key *key) {
    const program *each = os_load_acquire(bucket);
    while (each && !is_same(&each->key, key))
        each = each->next;
    return each;
}

static kiln_status add_to(const kiln_call *call, os_shared *bucket, program_key key, const program **found) {
    const char **strings[] = {&key.name, &key.captures, &key.text.text, &key.text.file};
    size_t bytes = 0;
    for (int32_t n = 0; n < COUNT_OF(strings); n++)
        bytes += strlen(*strings[n]) + 1;
    if (bytes > MAX_TEXT)
        return kiln_fail(call, KILN_UNSUPPORTED, "a body or a shared text may have at most 1 MiB");
    program *added = calloc(1, sizeof *added + bytes);
    if (!added)
        return out_of_memory(call);
    char *kept = added->strings;
    for (int32_t n = 0; n < COUNT_OF(strings); n++) {
        const size_t size = strlen(*strings[n]) + 1;
        *strings[n] = memcpy(kept, *strings[n], size);
        kept += size;
    }
    added->key = key;
    kiln_status status = parse_program(call, added);
    if (status == KILN_OK)
        status = write_program(call, added);
    if (status != KILN_OK) {
        discard(added);
        return status;
    }
    added->next = os_load_acquire(bucket);
    os_store_release(bucket, added);
    *found = added;
    return KILN_OK;
}

static kiln_status find_or_add(const kiln_call *call, program_key key, const program **found) {
    program_store *store = call->state;
    key.text.file = key.text.file && key.text.file[0] ? key.text.file : "string";
    key.text.line = key.text.line > 0 ? key.text.line : 1;
    os_shared *bucket = &store->buckets[bucket_of(&key)];
    if ((*found = find_in(bucket, &key)) != NULL)
        return KILN_OK;
    os_lock(&store->lock);
    const kiln_status status = (*found = find_in(bucket, &key)) ? KILN_OK : add_to(call, bucket, key, found);
    os_unlock(&store->lock);
    return status;
}

static kiln_status check_names(const kiln_call *call, const program *shared, const program *other) {
    for (int32_t n = 0; n < shared->global_count; n++)
        for (int32_t m = 0; m < other->global_count; m++)
            if (strcmp(shared->globals[n], other->globals[m]) == 0)
                return fail_in(call, shared, KILN_INVALID,
                               "another text, at %s:%d, has a global named %s too", other->key.text.file,
                               other->key.text.line, global_name(shared, n));
    return KILN_OK;
}

/* The host's linker merges globals by name, and a GPU keeps those of each text apart. They would disagree. */
static kiln_status note_as_linked(const kiln_call *call, program *shared) {
    program_store *store = call->state;
    if (os_load_acquire(&shared->is_linked))
        return KILN_OK;
    for (const program *other = store->linked; other; other = other->next_linked)
        KILN_TRY(check_names(call, shared, other));
    shared->next_linked = store->linked;
    store->linked = shared;
    os_store_release(&shared->is_linked, shared);
    return KILN_OK;
}

kiln_status find_shared(const kiln_call *call, kiln_text shared, bool is_linked, const program **found) {
    program_store *store = call->state;
    KILN_TRY(find_or_add(call, (program_key){"shared", "", shared, NULL}, found));
    program *ours = (program *)*found;
    if (!is_linked || os_load_acquire(&ours->is_linked))
        return KILN_OK;
    os_lock(&store->lock);
    const kiln_status status = note_as_linked(call, ours);
    os_unlock(&store->lock);
    return status;
}

kiln_status find_loop(const kiln_call *call, const kiln_loop *loop, const program **found) {
    const program *shared;
    KILN_TRY(find_shared(call, *loop->shared, loop->function != NULL, &shared));
    return find_or_add(call, (program_key){loop->name, loop->captures, loop->body, shared}, found);
}

kiln_text text_of(const char *source, const char *file, int64_t line) {
    return (kiln_text){source ? source : "", file, (int32_t)clamped(line, 1, INT32_MAX - 2 * MAX_TEXT)};
}
