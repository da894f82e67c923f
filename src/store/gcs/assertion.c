#include "src/store/gcs/assertion.h"

#include "src/base/thread.h"
#include "src/http/buffered_request.h"

#include <openssl/pem.h>

#define SCOPE "https://www.googleapis.com/auth/devstorage.read_write"
#define ASSERTION_LIFE_S 3600

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

static void append_base64url(GString *text, const void *bytes, size_t size)
{
    g_autofree char *encoded = g_base64_encode(bytes, size);
    g_strdelimit(g_strdelimit(encoded, "+", '-'), "/", '_');
    g_string_append_len(text, encoded, (gssize)strcspn(encoded, "="));
}

static void append_json(GString *text, const json_t *json)
{
    g_autofree char *formatted = floe_json_format(json);
    append_base64url(text, formatted, strlen(formatted));
}

/* Adds the RS256 signature of all that `jwt` holds. The empty password forbids a prompt. */
static bool append_signature(GString *jwt, const char *pem)
{
    g_autoptr(BIO) input = BIO_new_mem_buf(pem, -1);
    g_autoptr(EVP_PKEY) key = PEM_read_bio_PrivateKey(input, NULL, NULL, "");
    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    if (!key || EVP_PKEY_base_id(key) != EVP_PKEY_RSA)
        return false;
    size_t size = (size_t)EVP_PKEY_size(key);
    g_autofree uint8_t *signature = g_malloc(size);
    if (EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) != 1 ||
        EVP_DigestSign(context, signature, &size, (const uint8_t *)jwt->str, jwt->len) != 1)
        return false;
    g_string_append_c(jwt, '.');
    append_base64url(jwt, signature, size);
    return true;
}

bool floe_gcs_add_assertion(const json_t *file, const char *url, GString *form)
{
    const char *email = floe_json_string(file, "client_email");
    const char *pem = floe_json_string(file, "private_key");
    if (!email || !pem)
        return false;
    json_int_t now_s = floe_wall_ms() / 1000;
    g_autoptr(json_t) header = json_pack("{ss ss ss*}", "alg", "RS256", "typ", "JWT", "kid",
                                         floe_json_string(file, "private_key_id"));
    g_autoptr(json_t) claims = json_pack("{ss ss ss sI sI}", "iss", email, "scope", SCOPE, "aud",
                                         url, "iat", now_s, "exp", now_s + ASSERTION_LIFE_S);
    g_autoptr(GString) jwt = g_string_new(NULL);
    append_json(jwt, header);
    g_string_append_c(jwt, '.');
    append_json(jwt, claims);
    if (!append_signature(jwt, pem))
        return false;
    g_string_append(form, "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer");
    floe_form_add(form, "assertion", jwt->str);
    return true;
}
