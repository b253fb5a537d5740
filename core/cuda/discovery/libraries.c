/* Chooses among the candidates, remembers the choice, and explains it. */
#include "cuda/discovery/libraries.h"

#include "base/error.h"
#include "base/log.h"
#include "base/report.h"
#include "base/runtime.h"
#include "base/settings.h"
#include "cuda/discovery/fitness.h"
#include "cuda/discovery/header_folders.h"
#include "cuda/discovery/open.h"
#include "cuda/discovery/search.h"
#include "files.h"

/* Its winner never changes once it is listed, and neither does a candidate that is in use. */
typedef struct library_choice {
    struct library_choice *next;
    library_id library;
    machine on;
    library_candidate *winner; /* NULL if none can serve */
    fitness fit;
    target best;
    const header_set *headers; /* of an NVRTC, once they have been asked for; under the lock */
} library_choice;

/* ---- Choosing, with the lock held ---- */

static library_choice rank(library_set *set, library_id library, machine on);

static const library_choice *remembered(const library_set *set, library_id library, machine on) {
    for (const library_choice *choice = set->choices; choice; choice = choice->next)
        if (choice->library == library && choice->on.architecture == on.architecture &&
            choice->on.driver_version == on.driver_version)
            return choice;
    return NULL;
}

static library_id partner_of(library_id library) {
    return library == NVJITLINK || is_headers(library) ? NVRTC : library == CUBLAS ? CUBLASLT : library;
}

/* nvJitLink reads what NVRTC writes, and cuBLAS calls into the cuBLASLt of its own build. */
static bool goes_with(const library_candidate *candidate, const library_candidate *partner) {
    if (!partner)
        return false;
    if (is_headers(candidate->library))
        return candidate->major == partner->major &&
               (candidate->minor < 0 || candidate->minor == partner->minor);
    if (candidate->library == NVJITLINK)
        return candidate->major == partner->major &&
               (candidate->minor < 0 || candidate->minor >= partner->minor);
    return strcmp(path_parent(candidate->real_file).text, path_parent(partner->real_file).text) == 0;
}

static const library_candidate *partner_for(library_set *set, library_id library, machine on) {
    if (partner_of(library) == library)
        return NULL;
    const library_choice *known = remembered(set, partner_of(library), on);
    return known ? known->winner : rank(set, partner_of(library), on).winner;
}

/* Headers use the built-in names of their own major release. */
static bool suits_compiler(const library_candidate *candidate, const library_candidate *partner) {
    return !is_headers(candidate->library) || candidate->is_bound || !partner || candidate->major < 0 ||
           candidate->major == partner->major;
}

/* The winner by what is known so far. Among equals, the first found is the nearest to the program. */
static library_choice rank(library_set *set, library_id library, machine on) {
    const library_candidate *partner = partner_for(set, library, on);
    library_choice choice = {.library = library, .on = on};
    for (library_candidate *candidate = set->candidates; candidate; candidate = candidate->next) {
        target best;
        fitness fit = candidate->library == library && suits_compiler(candidate, partner)
                          ? candidate_fitness(candidate, on, &best, &TEXT_OF(8))
                          : UNFIT;
        if (fit > choice.fit || (fit != UNFIT && fit == choice.fit && goes_with(candidate, partner) &&
                                 !goes_with(choice.winner, partner)))
            choice = (library_choice){NULL, library, on, candidate, fit, best, NULL};
    }
    return choice;
}

static kiln_status search_once(kiln_runtime *runtime, library_id library) {
    if (!(runtime->libraries->searched & 1U << library))
        KILN_TRY(candidates_search(runtime, library));
    runtime->libraries->searched |= 1U << library;
    return KILN_OK;
}

/* Loading is slow, so only the leader is opened. What that shows may hand the lead to another. */
static kiln_status choose_anew(kiln_runtime *runtime, library_id library, machine on,
                               const library_choice **result) {
    library_set *set = runtime->libraries;
    KILN_TRY(search_once(runtime, partner_of(library)));
    KILN_TRY(search_once(runtime, library));
    library_choice *choice = arena_take(&runtime->memory, sizeof *choice);
    if (!choice)
        return OUT_OF_MEMORY();
    *choice = rank(set, library, on);
    while (!is_headers(library) && choice->winner && !choice->winner->in_use) {
        library_candidate *leader = choice->winner;
        if (leader->handle)
            candidate_adopt(runtime, leader);
        else
            candidate_open(runtime, leader);
        *choice = rank(set, library, on);
        if (choice->winner != leader)
            candidate_close(leader);
    }
    choice->next = set->choices;
    *result = set->choices = choice;
    return KILN_OK;
}

/* ---- Explaining, with the lock held ---- */

static void add_version(text *to, const library_candidate *candidate) {
    if (candidate->major >= 0)
        text_add(to, "%d", candidate->major);
    if (candidate->minor >= 0)
        text_add(to, ".%d", candidate->minor);
}

static void add_reason(text *to, library_set *set, const library_candidate *candidate,
                       const library_choice *choice) {
    target best;
    size_t start = to->length;
    fitness fit = candidate_fitness(candidate, choice->on, &best, to);
    const library_candidate *partner = partner_for(set, choice->library, choice->on);
    if (to->length > start)
        return;
    if (candidate == choice->winner)
        text_add(to, candidate->is_bound ? "the configuration names it" : "it is the nearest that fits");
    else if (!suits_compiler(candidate, partner) ||
             (choice->winner && fit == choice->fit && goes_with(choice->winner, partner) &&
              !goes_with(candidate, partner)))
        text_add(to, "it does not match the chosen %s", library_kinds[partner->library].title);
    else
        text_add(to, "a nearer one fits");
}

/* "NVRTC 12.4 (FILE): it does not know sm_120" */
static void add_verdict(text *to, library_set *set, const library_candidate *candidate,
                        const library_choice *choice) {
    text_add(to, "%s%s", library_kinds[choice->library].title, candidate->major >= 0 ? " " : "");
    add_version(to, candidate);
    text_add(to, " (%s): ", candidate->file);
    add_reason(to, set, candidate, choice);
}

static void add_absence(text *to, kiln_runtime *runtime, library_id library) {
    const library_kind *kind = &library_kinds[library];
    const setting *binding = settings_find(runtime, "libraries", kind->key);
    const bool is_plural = is_headers(library);
    if (!binding)
        text_add(to, "%s %s not found", kind->title, is_plural ? "were" : "was");
    else if (strcmp(binding->value, "none") == 0)
        text_add(to, "%s %s turned off", kind->title, is_plural ? "are" : "is");
    else
        text_add(to, is_plural ? "%s are not in %s" : "there is no %s at %s", kind->title, binding->value);
}

static void add_remedy(text *to, kiln_runtime *runtime, const library_choice *choice) {
    const setting *binding = settings_find(runtime, "libraries", library_kinds[choice->library].key);
    const library_candidate *partner = partner_for(runtime->libraries, choice->library, choice->on);
    const bool must_match = partner_of(choice->library) == NVRTC && partner && partner->minor >= 0;
    bool is_damaged = false;
    for (const library_candidate *each = runtime->libraries->candidates; each; each = each->next)
        is_damaged |= each->library == choice->library && each->fault && strstr(each->file, "site-packages");
    if (binding)
        text_add(to, "change or remove \"%s\" in [libraries] (%s)", binding->key, binding->origin);
    else
        add_library_remedy(to, choice->library, choice->on, must_match ? candidate_version(partner) : 0,
                           is_damaged);
}

static void add_problem(text *to, kiln_runtime *runtime, const library_choice *choice) {
    enum { MAX_LISTED = 6 };
    int32_t listed = 0;
    for (const library_candidate *each = runtime->libraries->candidates; each; each = each->next) {
        if (each->library != choice->library || (choice->winner && each != choice->winner) ||
            listed == MAX_LISTED)
            continue;
        text_add(to, "%s", listed++ ? ". " : "");
        add_verdict(to, runtime->libraries, each, choice);
    }
    if (!listed)
        add_absence(to, runtime, choice->library);
    text_add(to, ". To mend this: ");
    add_remedy(to, runtime, choice);
}

/* ---- The interface. The host's callbacks may wait for a lock of theirs, so they run without ours. ---- */

static kiln_status choose(kiln_runtime *runtime, library_id library, machine on,
                          const library_choice **choice) {
    text problem = TEXT_OF(MESSAGE_BYTES);
    os_lock(&runtime->libraries->lock);
    *choice = remembered(runtime->libraries, library, on);
    bool is_new = !*choice;
    kiln_status status = is_new ? choose_anew(runtime, library, on, choice) : KILN_OK;
    if (status == KILN_OK && (*choice)->fit <= (is_new ? FITS_THROUGH_PTX : UNFIT))
        add_problem(&problem, runtime, *choice);
    os_unlock(&runtime->libraries->lock);
    KILN_TRY(status);
    if (!(*choice)->winner)
        return FAIL(KILN_MISSING, "%s", problem.start);
    if (problem.length)
        log_message(runtime, KILN_WARNING, "%s", problem.start);
    return KILN_OK;
}

kiln_status libraries_compiler(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                               const compiler **found, target *best) {
    const library_choice *choice;
    KILN_TRY(choose(runtime, NVRTC, (machine){architecture, driver_version}, &choice));
    *found = &choice->winner->nvrtc;
    *best = choice->best;
    return KILN_OK;
}

/* With the lock held. A setting also rules out NVRTC's own headers. */
static kiln_status gather_headers(kiln_runtime *runtime, library_choice *nvrtc) {
    text advice = TEXT_OF(MESSAGE_BYTES);
    header_set *set = arena_take(&runtime->memory, sizeof *set);
    if (!set)
        return OUT_OF_MEMORY();
    for (library_id id = RUNTIME_HEADERS; id < LIBRARY_COUNT; id++) {
        const library_choice *choice = remembered(runtime->libraries, id, nvrtc->on);
        if (!choice)
            KILN_TRY(choose_anew(runtime, id, nvrtc->on, &choice));
        if (choice->winner) {
            KILN_TRY(headers_add(&runtime->memory, choice->winner, set));
        } else {
            add_problem(&advice, runtime, choice);
            text_add(&advice, "\n");
        }
    }
    if (advice.length && !settings_find(runtime, "libraries", "headers") &&
        headers_unpack_bundled(&runtime->memory, &nvrtc->winner->nvrtc, set))
        set->advice = "";
    else if ((set->advice = arena_copy(&runtime->memory, advice.start)) == NULL)
        return OUT_OF_MEMORY();
    nvrtc->headers = set;
    return KILN_OK;
}

kiln_status libraries_headers(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                              const header_set **found) {
    const library_choice *choice;
    KILN_TRY(choose(runtime, NVRTC, (machine){architecture, driver_version}, &choice));
    os_lock(&runtime->libraries->lock);
    const kiln_status status = choice->headers ? KILN_OK : gather_headers(runtime, (library_choice *)choice);
    *found = choice->headers;
    os_unlock(&runtime->libraries->lock);
    return status;
}

kiln_status libraries_function(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                               const char *library, const char *name, os_function *function) {
    library_id id = NVJITLINK;
    while (!is_headers(id) && strcmp(library_kinds[id].name, library) != 0)
        id++;
    if (is_headers(id))
        return FAIL(KILN_INVALID, "unknown library \"%s\": expected cublas, cublasLt or nvJitLink", library);
    const library_choice *choice;
    KILN_TRY(choose(runtime, id, (machine){architecture, driver_version}, &choice));
    const library_candidate *winner = choice->winner;
    *function = os_library_function(winner->handle, name);
    if (!*function && id == NVJITLINK) { /* its early releases export no plain names */
        text versioned = TEXT_OF(256);
        text_add(&versioned, "__%s_%d_0", name, winner->major);
        *function = os_library_function(winner->handle, versioned.start);
    }
    if (!*function)
        return FAIL(KILN_MISSING, "%s %d.%d (%s) has no function %s. A later release may have it",
                    library_kinds[id].title, winner->major, winner->minor, winner->file, name);
    return KILN_OK;
}

/* A NULL candidate stands for a library of which there is no copy. */
static void report_candidate(kiln_runtime *runtime, const library_candidate *candidate,
                             const library_choice *choice, kiln_row_fn row, void *user) {
    text version = TEXT_OF(32), reason = TEXT_OF(PATH_BYTES), remedy = TEXT_OF(PATH_BYTES);
    os_lock(&runtime->libraries->lock);
    if (candidate) {
        add_version(&version, candidate);
        add_reason(&reason, runtime->libraries, candidate, choice);
    } else {
        add_absence(&reason, runtime, choice->library);
    }
    const library_candidate *partner = partner_for(runtime->libraries, choice->library, choice->on);
    if (is_headers(choice->library) && !choice->winner && partner && has_bundled_headers(&partner->nvrtc) &&
        !settings_find(runtime, "libraries", "headers"))
        text_add(&reason, ", so NVRTC's own are used");
    else if (choice->fit <= FITS_THROUGH_PTX)
        add_remedy(&remedy, runtime, choice);
    os_unlock(&runtime->libraries->lock);
    SEND_ROW(row, user, {"library", kiln_string(library_kinds[choice->library].name)},
             {"path", kiln_string(candidate ? candidate->file : "")}, {"version", kiln_string(version.start)},
             {"source", kiln_string(candidate ? candidate->source : "")},
             {"chosen", kiln_bool(candidate && candidate == choice->winner)},
             {"reason", kiln_string(reason.start)}, {"remedy", kiln_string(remedy.start)});
}

kiln_status libraries_report(kiln_runtime *runtime, int32_t architecture, int32_t driver_version,
                             kiln_row_fn row, void *user) {
    const library_choice *choices[LIBRARY_COUNT];
    for (library_id id = NVRTC; id < LIBRARY_COUNT; id++)
        if (choose(runtime, id, (machine){architecture, driver_version}, &choices[id]) == KILN_FAILED)
            return KILN_FAILED;
    /* Every library has been searched for by now, so the list no longer grows. */
    for (library_id id = NVRTC; id < LIBRARY_COUNT; id++) {
        bool any = false;
        for (const library_candidate *each = runtime->libraries->candidates; each; each = each->next) {
            if (each->library == id)
                report_candidate(runtime, each, choices[id], row, user);
            any |= each->library == id;
        }
        if (!any)
            report_candidate(runtime, NULL, choices[id], row, user);
    }
    return KILN_OK;
}
