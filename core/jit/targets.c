#include "jit/targets.h"

#include "base/error.h"

const char *target_in_option(const char *option) {
    static const char *const flags[] = {"--gpu-architecture", "-arch"};
    option += strspn(option, " ");
    for (int32_t i = 0; i < COUNT_OF(flags); i++)
        if (starts_with(option, flags[i]))
            return option + strlen(flags[i]) + strspn(option + strlen(flags[i]), "= ");
    return NULL;
}

void text_add_target(text *to, target named) {
    text_add(to, "%s_%d%s", named.is_ptx ? "compute" : "sm", named.architecture, named.suffix);
}

static bool parse_target(const char *name, target *parsed) {
    const bool is_ptx = starts_with(name, "compute_");
    const char *digits = is_ptx || starts_with(name, "sm_") ? strchr(name, '_') + 1 : "";
    const word number = {digits, (int)strspn(digits, "0123456789")};
    const char *suffix = digits + number.length;
    int64_t architecture;
    if (number.length > 3 || !word_to_integer(number, &architecture) ||
        (suffix[0] && (suffix[1] || !strchr("af", suffix[0]))))
        return false;
    *parsed = (target){(int32_t)architecture, is_ptx, {suffix[0]}};
    return true;
}

bool target_runs_on(target code, int32_t architecture) {
    if (code.suffix[0] == 'a')
        return code.architecture == architecture;
    return code.architecture <= architecture &&
           ((code.is_ptx && !code.suffix[0]) || code.architecture / 10 == architecture / 10);
}

kiln_status choose_listed_target(const cache_key *key, target *chosen) {
    const char *const *const lists[] = {key->kernel->options, key->kernel->link_options};
    text listed = TEXT_OF(256);
    target best = {0};
    for (int32_t i = 0; i < COUNT_OF(lists); i++) {
        for (const char *const *option = lists[i]; option && *option; option++) {
            const char *name = target_in_option(*option);
            target each;
            if (!name)
                continue;
            if (!parse_target(name, &each))
                return FAIL(KILN_INVALID, "expected a target in the option, as in -arch=sm_90a, not \"%s\"",
                            *option);
            text_add(&listed, " %s", name);
            if (target_runs_on(each, key->architecture) && each.architecture > best.architecture)
                best = each;
        }
    }
    if (!listed.length)
        return KILN_OK;
    if (!best.architecture)
        return FAIL(KILN_UNSUPPORTED, "%s cannot run on sm_%d: its -arch options allow only%s",
                    key->kernel->entry, key->architecture, listed.start);
    *chosen = best;
    return KILN_OK;
}
