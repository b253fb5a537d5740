/* `kiln cache` */
#include "output.h"

#include <inttypes.h>

int run_cache(const options *given) {
    const char *action = given->words.count ? given->words.items[0] : "show";
    const bool clears = strcmp(action, "clear") == 0;
    if (given->words.count > 1 || (!clears && strcmp(action, "show") != 0))
        fail_usage("expected `kiln cache show` or `kiln cache clear`");
    const engine kiln = open_session(given);
    const table before = report_of(kiln, "cache");
    if (clears)
        require_api(kiln.api->clear_cache(kiln.runtime));
    const table after = clears ? report_of(kiln, "cache") : before;
    const int64_t removed = integer_of(before.rows[0], "entries") - integer_of(after.rows[0], "entries");

    if (given->json) {
        json_open(NULL, '{');
        json_fields(after.rows[0]);
        if (clears)
            json_value("removed", kiln_int(removed));
        json_close('}');
    } else if (clears) {
        printf("Removed %" PRId64 " compiled kernels from %s\n", removed, string_of(after.rows[0], "folder"));
    } else {
        print_table(after, "folder entries bytes limit_bytes writable");
    }
    return 0;
}
