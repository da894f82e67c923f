#include "src/catalog/rest/vending.h"
#include "src/store/vended.h"
#include "tests/unit/aws_support.h"

#define KEYS(id) "'s3.access-key-id':'" id "','s3.secret-access-key':'secret'"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(floe_grants, floe_grants_free)

/* `pairs` is "KEY=VALUE KEY=VALUE". */
static floe_grants *grants_with(const char *pairs)
{
    g_autoptr(GHashTable) settings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_auto(GStrv) words = g_strsplit_set(pairs, " =", -1);
    for (char **word = words; word[0] && word[1]; word += 2)
        g_hash_table_insert(settings, g_strdup(word[0]), g_strdup(word[1]));
    return floe_grants_new(settings);
}

/* Loads a table at s3://b/NAME whose result also has `members`, in single quotes.
 * Returns when its keys expire. */
static int64_t vend(floe_grants *grants, const char *name, const char *members)
{
    g_autofree char *text =
        g_strdup_printf("{'metadata':{'location':'s3a://b/%s'},%s}", name, members);
    g_autoptr(json_t) result =
        floe_json_parse(floe_span_of_string(g_strdelimit(text, "'", '"')), NULL);
    g_assert_nonnull(result);
    int64_t expiry_ms;
    g_autoptr(GHashTable) offers = floe_rest_offers(NULL, result, &expiry_ms);
    floe_grants_put(grants, name, offers);
    return expiry_ms;
}

static void assert_key(floe_grants *grants, const char *uri, const char *key_id)
{
    g_autoptr(floe_grant) grant = floe_grants_find(grants, uri, NULL, false);
    g_assert_cmpstr(grant->config.credentials.key_id, ==, key_id);
}

static void test_wide_prefix_does_not_take_over_other_tables(void)
{
    g_autoptr(floe_grants) grants = grants_with("");
    vend(grants, "t", "'storage-credentials':[{'prefix':'s3','config':{" KEYS("one") "}}]");
    vend(grants, "plain", "'config':{}");
    vend(grants, "t2", "'storage-credentials':[{'prefix':'s3','config':{" KEYS("two") "}}]");
    assert_key(grants, "s3://b/t/x", "one");
    assert_key(grants, "s3://b/t2/x", "two");
    assert_key(grants, "s3://b/plain/x", NULL);
    assert_key(grants, "s3://elsewhere/x", "two");
}

static void test_keys_come_whole_from_one_place(void)
{
    g_autoptr(floe_grants) grants = grants_with("");
    const char *members = "'config':{'s3.session-token':'t','s3.session-token-expires-at-ms':'5'},"
                          "'storage-credentials':[{'prefix':'s3://b','config':{" KEYS("new") "}}]";
    g_assert_cmpint(vend(grants, "t", members), ==, 0);
    g_autoptr(floe_grant) grant = floe_grants_find(grants, "s3://b/t/x", NULL, false);
    g_assert_cmpstr(grant->config.credentials.key_id, ==, "new");
    g_assert_null(grant->config.credentials.session_token);
}

static void test_users_endpoint_wins_over_the_catalogs(void)
{
    const char *cases[][2] = {{"", "http://theirs"}, {"s3.endpoint=http://ours", "http://ours"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(floe_grants) grants = grants_with(cases[i][0]);
        vend(grants, "t", "'config':{'s3.endpoint':'http://theirs','client.region':'north'}");
        g_autoptr(floe_grant) grant = floe_grants_find(grants, "s3://b/t/x", NULL, false);
        g_assert_cmpstr(grant->config.endpoint, ==, cases[i][1]);
        g_assert_cmpstr(grant->config.region, ==, "north");
    }
}

static void test_prefix_that_is_no_longer_vended_is_forgotten(void)
{
    g_autoptr(floe_grants) grants = grants_with("");
    vend(grants, "t", "'storage-credentials':[{'prefix':'s3://b/t/d','config':{" KEYS("a") "}}]");
    assert_key(grants, "s3://b/t/d/x", "a");
    vend(grants, "t", "'config':{" KEYS("b") "}");
    assert_key(grants, "s3://b/t/d/x", "b");
}

static void test_request_waits_only_for_keys_that_can_come(void)
{
    const char *uri = "s3://b/t/x";
    g_autoptr(floe_grants) grants = grants_with("");
    floe_grants_expect(grants, true);
    g_assert_null(floe_grants_find(grants, uri, NULL, false));
    vend(grants, "t", "'config':{" KEYS("a") "}");
    g_autoptr(floe_grant) first = floe_grants_find(grants, uri, NULL, false);

    g_assert_true(floe_grants_reject(grants, uri, first));
    g_assert_null(floe_grants_find(grants, uri, first, false));
    g_autoptr(floe_grant) late = floe_grants_find(grants, uri, first, true);
    g_assert_true(late == first);

    vend(grants, "t", "'config':{" KEYS("b") "}");
    g_assert_true(floe_grants_reject(grants, uri, first));
    g_assert_false(floe_grants_are_rejected(grants, "t"));

    floe_grants_retire(grants, "t");
    g_autoptr(floe_grant) second = floe_grants_find(grants, uri, first, false);
    g_assert_cmpstr(second->config.credentials.key_id, ==, "b");
    g_assert_false(floe_grants_reject(grants, uri, second));
}

int main(int argc, char **argv)
{
    isolate_from_aws();
    g_test_init(&argc, &argv, NULL);
    ADD_TEST("grants", wide_prefix_does_not_take_over_other_tables);
    ADD_TEST("grants", keys_come_whole_from_one_place);
    ADD_TEST("grants", users_endpoint_wins_over_the_catalogs);
    ADD_TEST("grants", prefix_that_is_no_longer_vended_is_forgotten);
    ADD_TEST("grants", request_waits_only_for_keys_that_can_come);
    return g_test_run();
}
