#include "cuda/discovery/fitness.h"

/* NVRTC gives its own list once it is open. This one serves until then, and for the other libraries. */
static const struct {
    int32_t architecture, since, until;
} releases[] = {
    {50, 12000, 13000}, {52, 12000, 13000},  {53, 12000, 13000}, {60, 12000, 13000}, {61, 12000, 13000},
    {62, 12000, 13000}, {70, 12000, 13000},  {72, 12000, 13000}, {75, 12000, 0},     {80, 12000, 0},
    {86, 12000, 0},     {87, 12000, 0},      {88, 13000, 0},     {89, 12000, 0},     {90, 12000, 0},
    {100, 12080, 0},    {101, 12080, 13000}, {103, 12090, 0},    {110, 13000, 0},    {120, 12080, 0},
    {121, 12090, 0},
};
enum { NEWEST_LISTED = 13000, NEWEST_ARCHITECTURE = 121 };

static bool knows(const library_candidate *candidate, int32_t architecture) {
    for (int i = 0; i < candidate->architecture_count; i++)
        if (candidate->architectures[i] == architecture)
            return true;
    if (candidate->architecture_count)
        return false;
    int32_t version = candidate_version(candidate);
    for (int32_t i = 0; i < COUNT_OF(releases); i++)
        if (releases[i].architecture == architecture)
            return version >= releases[i].since && (!releases[i].until || version < releases[i].until);
    return version > NEWEST_LISTED && architecture > 100;
}

/* Machine code for an embedded chip runs on no other. */
static bool is_embedded(int32_t architecture) {
    return architecture == 53 || architecture == 62 || architecture == 72 || architecture == 87 ||
           architecture == 88 || architecture == 101 || architecture == 110;
}

static fitness fitness_for_gpu(const library_candidate *candidate, machine on, target *best, text *why) {
    if (!on.architecture || knows(candidate, on.architecture))
        return FITS;
    text_add(why, "it does not know sm_%d", on.architecture);
    int32_t older = on.architecture < 10000 ? on.architecture : 0;
    while (older > 0 && (is_embedded(older) || !knows(candidate, older)))
        older--;
    if (older <= 0)
        return UNFIT;
    *best = (target){older, older / 10 != on.architecture / 10 || is_embedded(on.architecture), ""};
    if (!best->is_ptx) {
        text_add(why, ", only its relative sm_%d", older);
        return FITS_AS_RELATIVE;
    }
    if (candidate->library != NVRTC) {
        text_add(why, ", so it may be slow or fail");
        return FITS_THROUGH_PTX;
    }
    if (on.driver_version && candidate->minor >= 0 && on.driver_version < candidate_version(candidate)) {
        text_add(why, ", and its PTX is too new for the driver");
        return UNFIT;
    }
    text_add(why, ", so the driver has to translate PTX for compute_%d", older);
    return FITS_THROUGH_PTX;
}

fitness candidate_fitness(const library_candidate *candidate, machine on, target *best, text *why) {
    int32_t oldest = library_kinds[candidate->library].oldest;
    *best = (target){on.architecture, false, ""};
    if (candidate->fault)
        text_add(why, "%s", candidate->fault);
    else if (candidate->major < 0)
        return FITS; /* until opening it shows otherwise */
    else if (candidate_version(candidate) < oldest)
        text_add(why, "it is too old: Kiln needs %d.%d or later", oldest / 1000, oldest % 1000 / 10);
    else if (on.driver_version && on.driver_version / 1000 < candidate->major)
        text_add(why, "it needs a driver for CUDA %d, and this one is for %d.%d", candidate->major,
                 on.driver_version / 1000, on.driver_version % 1000 / 10);
    else
        return is_headers(candidate->library) ? FITS : fitness_for_gpu(candidate, on, best, why);
    return UNFIT;
}

void add_library_remedy(text *to, library_id library, machine on, int32_t partner, bool is_damaged) {
    const library_kind *kind = &library_kinds[library];
    int32_t since = on.architecture > NEWEST_ARCHITECTURE ? NEWEST_LISTED : kind->oldest;
    bool in_13 = true;
    for (int32_t i = 0; i < COUNT_OF(releases); i++) {
        if (releases[i].architecture == on.architecture) {
            since = releases[i].since > since ? releases[i].since : since;
            in_13 = !releases[i].until;
        }
    }
    since = partner > since ? partner : since;
    if (on.driver_version && on.driver_version / 1000 < since / 1000) {
        text_add(to, "install an NVIDIA driver for CUDA %d or later", since / 1000);
        return;
    }
    /* Without these options, pip would find that it has the package, and do nothing. */
    const char *option = is_damaged                              ? " --force-reinstall"
                         : on.architecture > NEWEST_ARCHITECTURE ? " --upgrade"
                                                                 : "";
    /* Headers go with their NVRTC's release. */
    if (is_headers(library) && partner)
        text_add(to, "pip install \"%s%s==%d.%d.*\"", partner < 13000 ? kind->package_12 : kind->package,
                 partner < 13000 ? "-cu12" : "", partner / 1000, partner % 1000 / 10);
    /* CUDA 12's wheels suit most drivers. Those of 13 have other names, so they upset no pinned version. */
    else if (since >= 13000 || (in_13 && !partner && on.driver_version >= 13000))
        text_add(to, "pip install%s \"%s==13.*\"", option, kind->package);
    else
        text_add(to, "pip install%s \"%s-cu12>=12.%d\"", option, kind->package_12, since % 1000 / 10);
}
