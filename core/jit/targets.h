/* A kernel's own -arch options, which list the targets that it can be built for, such as sm_90a. */
#ifndef KILN_CORE_TARGETS_H
#define KILN_CORE_TARGETS_H

#include "cuda/discovery/libraries.h"
#include "jit/cache_key.h"
#include "jit/image.h"

/* What follows -arch or --gpu-architecture; NULL for another option. */
const char *target_in_option(const char *option);
/* If the kernel lists any, replaces `chosen` by the newest that runs on the key's architecture. */
kiln_status choose_listed_target(const cache_key *key, target *chosen);
bool target_runs_on(target code, int32_t architecture);
/* Such as "sm_90a". */
void text_add_target(text *to, target named);

static inline target image_target(const image *code) {
    return (target){code->architecture, code->is_ptx, {code->suffix}};
}

#endif
