#include "tokens.h"

void *workspace_take(workspace *room, size_t size) {
    void *memory = room->lacks_memory ? NULL : arena_take(&room->memory, size);
    room->lacks_memory = !memory;
    return memory;
}

static uint32_t bucket_of(word name) {
    return word_hash(name) % SYMBOL_BUCKETS;
}

symbol *find_symbol(const workspace *room, word name) {
    symbol *each = room->buckets[bucket_of(name)];
    while (each && !is_same_word(each->name, name))
        each = each->next;
    return each;
}

static symbol *intern(workspace *room, word name) {
    symbol *found = find_symbol(room, name), **bucket = &room->buckets[bucket_of(name)];
    if (!found && (found = workspace_take(room, sizeof *found)) != NULL) {
        *found = (symbol){.next = *bucket, .name = name};
        *bucket = found;
    }
    return found;
}

bool token_is_among(const token *subject, const char *spellings) {
    for (word each; subject->kind != LITERAL && next_word(&spellings, &each);)
        if (is_same_word(each, subject->text))
            return true;
    return false;
}

token *after_directive(token *at) {
    do
        at++;
    while (at->is_in_directive && !at->starts_directive);
    return at;
}

/* ---- Scanning ---- */

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static bool is_name_part(char character) {
    return is_digit(character) || (character >= 'a' && character <= 'z') ||
           (character >= 'A' && character <= 'Z') || character == '_' || character == '$' || character & 0x80;
}

/* The length of a backslash that joins two lines, or 0. Compilers allow blanks after it. */
static size_t splice_at(const char *at) {
    const size_t length = *at == '\\' ? 1 + strspn(at + 1, " \t") : 0;
    return length && at[length] == '\n' ? length + 1 : 0;
}

/* Past blanks and comments. `starts_line` is set if a line ends among them. */
static const char *skip_space(const char *at, bool *starts_line) {
    for (;;) {
        if (splice_at(at)) {
            at += splice_at(at);
        } else if (*at && strchr(" \t\n\r\f\v", *at)) {
            *starts_line |= *at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            while (*at && *at != '\n')
                at += splice_at(at) ? splice_at(at) : 1;
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            at = end ? end + 2 : at + strlen(at);
        } else {
            return at;
        }
    }
}

/* One that is never closed ends with its line, as in the text of an #error. */
static const char *skip_quoted(const char *at) {
    const char quote = *at++;
    while (*at && *at != quote && *at != '\n')
        at += *at == '\\' && at[1] ? 2 : 1;
    return at + (*at == quote);
}

/* `at` is the quote of R"DELIMITER(...)DELIMITER". */
static const char *skip_raw_string(const char *at) {
    const size_t length = strcspn(++at, "(\n");
    for (const char *end = strchr(at + length, ')'); end; end = strchr(end + 1, ')'))
        if (strncmp(end + 1, at, length) == 0 && end[length + 1] == '"')
            return end + length + 2;
    return at + length;
}

static const char *skip_token(const char *at, token_kind *kind) {
    static const char *const long_ones[] = {"::", "->", "##"};
    const char *start = at;
    *kind = LITERAL;
    if (*at == '"' || *at == '\'')
        return skip_quoted(at);
    if (is_digit(*at)) {
        while (is_name_part(*at) || *at == '.' || (*at == '\'' && is_name_part(at[1])))
            at++;
        return at;
    }
    while (is_name_part(*at))
        at++;
    if (*at == '"' && token_is_among(&(token){.text = {start, (int)(at - start)}}, "R LR uR UR u8R"))
        return skip_raw_string(at);
    *kind = at > start ? NAME : PUNCTUATOR;
    for (int32_t i = 0; *kind == PUNCTUATOR && i < COUNT_OF(long_ones); i++)
        if (starts_with(at, long_ones[i]))
            return at + strlen(long_ones[i]);
    return at + (at == start);
}

/* With `tokens` NULL, it only counts. */
static size_t scan(workspace *room, const char *at, token *tokens) {
    size_t count = 0;
    for (bool starts_line = true, is_in_directive = false; *(at = skip_space(at, &starts_line));
         starts_line = false, count++) {
        token found = {.starts_directive = starts_line && *at == '#'};
        const char *end = skip_token(at, &found.kind);
        found.text = (word){at, (int)(end - at)};
        found.is_in_directive = is_in_directive = starts_line ? found.starts_directive : is_in_directive;
        if (tokens && found.kind == NAME)
            found.symbol = intern(room, found.text);
        if (tokens)
            tokens[count] = found;
        at = end;
    }
    if (tokens)
        tokens[count].text = (word){at, 0};
    return count;
}

token *tokenize(workspace *room, const char *source) {
    token *tokens = workspace_take(room, (scan(room, source, NULL) + 1) * sizeof *tokens);
    if (tokens)
        scan(room, source, tokens);
    return room->lacks_memory ? NULL : tokens;
}
