/* The cache's hash, against the examples of FIPS 180. The core does not export it. */
#include "probe.h"

#include "base/sha256.c" /* NOLINT(bugprone-suspicious-include) */

static void check_digest(const char *piece, int32_t repeats, const char *expected) {
    sha256 hash = sha256_start();
    text digits = TEXT_OF(65);
    for (int32_t i = 0; i < repeats; i++)
        sha256_add(&hash, piece, strlen(piece));
    const digest result = sha256_finish(&hash);
    for (int32_t i = 0; i < COUNT_OF(result.bytes); i++)
        text_add(&digits, "%02x", result.bytes[i]);
    CHECK_CONTAINS(digits.start, expected);
}

static void gives_the_standard_digests(void) {
    check_digest("", 1, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    check_digest("abc", 1, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    check_digest("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", 1,
                 "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
    check_digest("aaaaaaaaaa", 100000, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

const test sha256_tests[] = {TEST(gives_the_standard_digests), {0}};
