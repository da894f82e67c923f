#include "src/auth/aws/search.h"

#include "src/base/fd.h"

#include <fcntl.h>

#define MAX_TOKEN_BYTES (64 << 10)

floe_buffered_request *floe_aws_request_new(const struct floe_aws_search *search,
                                            const char *server, const char *cure)
{
    floe_buffered_request *request =
        floe_buffered_request_new(server, cure, search->config->ca_file);
    request->ca_cure = FLOE_AWS_CA_CURE;
    return request;
}

bool floe_aws_ask(const struct floe_aws_search *search, floe_buffered_request *request,
                  GError **error)
{
    return floe_buffered_request_ask_for_credentials(request, search->deadline_ms, search->stopping,
                                                     error);
}

char *floe_aws_read_token(const struct floe_aws_search *search, const char *path, GError **error)
{
    g_autofree char *absolute = floe_aws_path(search->config, path);
    g_autofree char *token = g_malloc0(MAX_TOKEN_BYTES + 1);
    g_auto(floe_fd) fd = open(absolute, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd >= 0 ? read(fd, token, MAX_TOKEN_BYTES) : -1;
    if (size < 0)
        floe_fail_errno(error, "cannot read the token file");
    else if (size == MAX_TOKEN_BYTES || !*g_strstrip(token))
        floe_fail(error, EINVAL, "the token file is empty, or too large for a token");
    else
        return g_steal_pointer(&token);
    return NULL;
}
