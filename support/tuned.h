/* Where `kiln tune` writes, and the core reads, the settings of each model of GPU. */
#ifndef KILN_SUPPORT_TUNED_H
#define KILN_SUPPORT_TUNED_H

#include "files.h"

static inline path tuned_folder(void) {
    return path_join(os_config_home().text, "kiln" OS_SEPARATOR "tuned");
}

/* Adds "nvidia-geforce-rtx-5070.ini", or "cpu.ini" for NULL. */
static inline void text_add_tuned_name(text *to, const char *gpu_name) {
    char name[128];
    snprintf(name, sizeof name, "%s", gpu_name ? gpu_name : "cpu");
    lower_case(name);
    for (char *at = name; *at; at++)
        if (!strchr("abcdefghijklmnopqrstuvwxyz0123456789", *at))
            *at = '-';
    text_add(to, "%s.ini", name);
}

#endif
