#include "src/auth/aws/reply.h"
#include "tests/unit/aws_support.h"

#define EXPIRY "2030-01-01T00:00:00Z"
#define EXPIRY_MS 1893456000000
#define XML_KEYS "<AccessKeyId>id</AccessKeyId><SecretAccessKey>hush</SecretAccessKey>"
#define JSON_KEYS "\"AccessKeyId\": \"id\", \"SecretAccessKey\": \"hush\""

static void test_sts_answer_counts_only_when_whole(void)
{
    struct floe_span whole =
        floe_span_of_string("<Result><Credentials>" XML_KEYS "<Expiration>" EXPIRY "</Expiration>"
                            "<SessionToken>token</SessionToken></Credentials></Result>");
    g_autoptr(floe_credentials) credentials = floe_aws_credentials_from_xml(whole, NULL);
    g_assert_cmpstr(credentials->access_key.session_token, ==, "token");
    g_assert_cmpint(credentials->expiry_ms, ==, EXPIRY_MS);
    for (struct floe_span cut = {whole.data, 0}; cut.size < whole.size; cut.size++)
        ASSERT_FAILS(floe_aws_credentials_from_xml(cut, &error), EBADMSG, "not a whole document");
}

static void test_sts_keys_must_expire(void)
{
    struct floe_span text = floe_span_of_string("<Credentials>" XML_KEYS "</Credentials>");
    ASSERT_FAILS(floe_aws_credentials_from_xml(text, &error), EBADMSG, "keys that expire");
}

static void test_json_expiry_is_a_time_or_absent(void)
{
    struct floe_span text = floe_span_of_string("{" JSON_KEYS ", \"Expiration\": null}");
    g_autoptr(floe_credentials) credentials = floe_aws_credentials_from_json(text, NULL);
    g_assert_cmpint(credentials->expiry_ms, ==, FLOE_NEVER);
    text = floe_span_of_string("{" JSON_KEYS ", \"Expiration\": 1893456000}");
    ASSERT_FAILS(floe_aws_credentials_from_json(text, &error), EBADMSG, "ISO 8601");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("aws_reply", sts_answer_counts_only_when_whole);
    ADD_TEST("aws_reply", sts_keys_must_expire);
    ADD_TEST("aws_reply", json_expiry_is_a_time_or_absent);
    return g_test_run();
}
