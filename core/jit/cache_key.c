#include "jit/cache_key.h"

#include "base/sized.h"
#include "jit/headers.h"
#include "jit/nvrtc.h"

void cache_key_add_stem(const cache_key *key, const digest *hash, text *to) {
    text_add(to, "%.48s-sm_%d-", key->kernel->entry, key->architecture);
    for (int i = 0; i < 10; i++)
        text_add(to, "%02x", hash->bytes[i]);
}

static void add_constants(const cache_key *key, bool names_dtypes, text *to) {
    const char *cursor = key->kernel->constants;
    word name;
    for (int32_t i = 0; next_word(&cursor, &name); i++) {
        const char *dtype = names_dtypes ? kiln_dtype_name((kiln_dtype)key->constants[i]) : NULL;
        text_add(to, "%s%.*s=", i ? " " : "", name.length, name.start);
        if (dtype)
            text_add(to, "%s", dtype);
        else
            text_add(to, "%d", key->constants[i]);
    }
}

void cache_key_add_constants(const cache_key *key, text *to) {
    add_constants(key, false, to);
}

void cache_key_add_name(const cache_key *key, text *to) {
    text constants = TEXT_OF(2048);
    add_constants(key, true, &constants);
    text_add(to, constants.length ? "%s (%s)" : "%s%s", key->kernel->entry, constants.start);
}

static void hash_string(sha256 *hash, const char *string) {
    sha256_add(hash, string, strlen(string) + 1);
}

static void hash_constants(sha256 *hash, const cache_key *key) {
    const char *cursor = key->kernel->constants;
    word name;
    hash_string(hash, cursor ? cursor : "");
    for (int32_t i = 0; next_word(&cursor, &name); i++)
        sha256_add(hash, &key->constants[i], sizeof *key->constants);
}

static void hash_sources(sha256 *hash, const kiln_source *sources) {
    for (; sources && sources->name; sources++) {
        hash_string(hash, sources->name);
        hash_string(hash, sources->text);
    }
    hash_string(hash, "");
}

static void hash_options(sha256 *hash, const char *const *options) {
    for (; options && *options; options++)
        hash_string(hash, *options);
}

size_t size_of_part(const kiln_part *part) {
    return part->bytes || !part->data ? (size_t)part->bytes : strlen(part->data);
}

static void hash_parts(sha256 *hash, const kiln_kernel *kernel) {
    FOR_EACH_SIZED (kiln_part, part, kernel->parts) {
        const uint64_t heading[] = {0, (uint64_t)part->format, part->data ? size_of_part(part) : 0};
        sha256_add(hash, heading, sizeof heading);
        sha256_add(hash, part->data, (size_t)heading[2]);
    }
    hash_options(hash, kernel->link_options);
}

digest cache_key_digest(const cache_key *key) {
    sha256 hash = sha256_start();
    text heading = TEXT_OF(64);
    text_add(&heading, LANGUAGE " %d %d%s", key->architecture, key->wants_ptx,
             key->has_line_info ? " -lineinfo" : "");
    hash_string(&hash, heading.start);
    hash_constants(&hash, key);
    hash_string(&hash, key->kernel->entry);
    hash_string(&hash, key->kernel->file ? key->kernel->file : "");
    hash_sources(&hash, kiln_sources);
    hash_sources(&hash, key->kernel->sources);
    hash_options(&hash, key->kernel->options);
    hash_parts(&hash, key->kernel);
    hash_options(&hash, key->kernel->names);
    if (kernel_needs_headers(key->kernel))
        hash_sources(&hash, stand_ins_sources);
    return sha256_finish(&hash);
}
