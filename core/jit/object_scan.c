#include "jit/object_scan.h"

#include "base/error.h"
#include "formats.h"

/* A little-endian field, or 0 if it lies past the end. */
static uint64_t field(const kiln_part *part, uint64_t at, size_t size) {
    uint64_t value = 0;
    if (at <= part->bytes && size <= part->bytes - at)
        memcpy(&value, (const char *)part->data + at, size);
    return value;
}

static bool holds(const kiln_part *part, uint64_t at, uint64_t size) {
    return at <= part->bytes && size <= part->bytes - at;
}

static bool contains(const kiln_part *part, const char *string) {
    const size_t length = strlen(string);
    for (uint64_t at = 0; holds(part, at, length); at++)
        if (((const char *)part->data)[at] == string[0] &&
            memcmp((const char *)part->data + at, string, length) == 0)
            return true;
    return false;
}

/* ---- ELF ---- */

enum { ELF_MAGIC = 0x464c457f, ELF_HEADER_BYTES = 64, SECTION_BYTES = 64, SYMBOL_BYTES = 24 };
enum { RELOCATABLE = 1, SYMBOL_TABLE = 2, LAST_STORED_TYPE = 4, GLOBAL = 1, FIRST_SPECIAL_SECTION = 0xff00 };

typedef struct section {
    uint64_t type, offset, bytes, link;
} section;

static uint64_t section_count(const kiln_part *elf) {
    return field(elf, 60, 2);
}

static section section_at(const kiln_part *elf, uint64_t index) {
    const uint64_t at = field(elf, 40, 8) + index * SECTION_BYTES;
    return (section){field(elf, at + 4, 4), field(elf, at + 24, 8), field(elf, at + 32, 8),
                     field(elf, at + 40, 4)};
}

static bool is_whole_elf(const kiln_part *elf) {
    bool is_whole =
        holds(elf, 0, ELF_HEADER_BYTES) && holds(elf, field(elf, 40, 8), section_count(elf) * SECTION_BYTES);
    for (uint64_t i = 0; is_whole && i < section_count(elf); i++) {
        const section each = section_at(elf, i);
        is_whole = !each.type || each.type > LAST_STORED_TYPE || holds(elf, each.offset, each.bytes);
    }
    return is_whole;
}

static kiln_status visit_symbols(const kiln_part *elf, section table,
                                 kiln_status (*visit)(void *user, word name), void *user) {
    const section names = section_at(elf, table.link);
    if (!holds(elf, table.offset, table.bytes) || !holds(elf, names.offset, names.bytes))
        return KILN_OK;
    for (uint64_t at = table.offset; at + SYMBOL_BYTES <= table.offset + table.bytes; at += SYMBOL_BYTES) {
        const uint64_t name = field(elf, at, 4), home = field(elf, at + 6, 2);
        if (field(elf, at + 4, 1) >> 4 != GLOBAL || !home || home >= FIRST_SPECIAL_SECTION ||
            name >= names.bytes)
            continue;
        const char *start = (const char *)elf->data + names.offset + name;
        if (memchr(start, 0, (size_t)(names.bytes - name)) && start[0] && start[0] != '.')
            KILN_TRY(visit(user, whole(start)));
    }
    return KILN_OK;
}

/* ---- PTX ---- */

static word take_ptx_token(const char **cursor, const char *end) {
    static const char letters[] = NAME_LETTERS "$%";
    const char *start = skip_comments(*cursor, end);
    *cursor = start + (start < end);
    if (start < end && *start == '"') {
        *cursor += strcspn(*cursor, "\"\n");
        *cursor += *cursor < end;
    } else if (start < end && (*start == '.' || strchr(letters, *start))) {
        *cursor += strspn(*cursor, letters);
    }
    return (word){start, (int)(*cursor - start)};
}

/* As in ".visible .func (.param .b32 result) NAME" and ".visible .global .align 4 .f32 NAME". */
static kiln_status visit_visible(const char *cursor, kiln_status (*visit)(void *user, word name),
                                 void *user) {
    const char *end = cursor + strlen(cursor);
    bool wants_name = false;
    int32_t depth = 0;
    for (word token; (token = take_ptx_token(&cursor, end)).length;) {
        depth += word_is(token, "(") - word_is(token, ")");
        wants_name |= word_is(token, ".visible");
        if (wants_name && !depth && !strchr(".)0123456789", token.start[0])) {
            wants_name = false;
            KILN_TRY(visit(user, token));
        }
    }
    return KILN_OK;
}

kiln_status part_definitions(const kiln_part *part, kiln_status (*visit)(void *user, word name), void *user) {
    if (part->format == KILN_PTX)
        return visit_visible(part->data, visit, user);
    for (uint64_t i = 0; part->format == KILN_CUBIN && i < section_count(part); i++)
        if (section_at(part, i).type == SYMBOL_TABLE)
            KILN_TRY(visit_symbols(part, section_at(part, i), visit, user));
    return KILN_OK;
}

/* ---- Checks ---- */

#define REBUILD "Compile it with -rdc=true"
/* The sections in which nvcc leaves a fatbin, cut to the length that COFF allows. */
#define RELOCATABLE_SECTION "__nv_rel"
#define FINISHED_SECTION ".nv_fatb"

static kiln_status refuse_damaged(const kiln_part *part) {
    return FAIL(KILN_INVALID, "%s is %s, but is cut short or damaged", part->name, format_name(part->format));
}

kiln_status part_refuse_unrelocatable(const kiln_part *part) {
    return FAIL(KILN_INVALID,
                "%s is not relocatable, so nvJitLink would drop its code without a word. " REBUILD,
                part->name);
}

static kiln_status require_relocatable_section(const kiln_part *part) {
    return contains(part, RELOCATABLE_SECTION) ? KILN_OK
           : contains(part, FINISHED_SECTION)  ? part_refuse_unrelocatable(part)
                                               : FAIL(KILN_INVALID, "%s holds no device code", part->name);
}

static kiln_status check_archive(const kiln_part *archive, text *warning) {
    enum { MAGIC_BYTES = 8, HEADER_BYTES = 60, NAME_BYTES = 16, SIZE_AT = 48, SIZE_BYTES = 10 };
    for (uint64_t at = MAGIC_BYTES; at < archive->bytes; at += at % 2) {
        const char *header = (const char *)archive->data + at;
        int64_t size;
        if (!holds(archive, at, HEADER_BYTES))
            return refuse_damaged(archive);
        const int digits = (int)strspn(header + SIZE_AT, "0123456789"),
                  name = (int)strcspn(header + 1, "/ ") + 1;
        if (digits > SIZE_BYTES || !word_to_integer((word){header + SIZE_AT, digits}, &size) ||
            !holds(archive, at + HEADER_BYTES, (uint64_t)size))
            return refuse_damaged(archive);
        const kiln_part member = {.data = header + HEADER_BYTES, .bytes = (uint64_t)size};
        if (contains(&member, FINISHED_SECTION) && !contains(&member, RELOCATABLE_SECTION))
            text_add(warning, "warning: %s(%.*s) is not relocatable, so its code is left out. " REBUILD "\n",
                     archive->name, name < NAME_BYTES ? name : NAME_BYTES, header);
        at += HEADER_BYTES + member.bytes;
    }
    return require_relocatable_section(archive);
}

kiln_status part_check(const kiln_part *part, text *warning) {
    if (field(part, 0, 4) == ELF_MAGIC && !is_whole_elf(part))
        return refuse_damaged(part);
    switch (part->format) {
    case KILN_CUBIN:
        return field(part, 16, 2) == RELOCATABLE ? KILN_OK : part_refuse_unrelocatable(part);
    case KILN_FATBIN:
        return holds(part, 0, 16) && holds(part, field(part, 6, 2), field(part, 8, 8)) ? KILN_OK
                                                                                       : refuse_damaged(part);
    case KILN_OBJECT:
        return require_relocatable_section(part);
    case KILN_ARCHIVE:
        return check_archive(part, warning);
    default:
        return KILN_OK;
    }
}
