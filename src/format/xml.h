/* The XML that stores answer in: elements and their text. Bytes in, no I/O. */
#pragma once

#include "src/base/span.h"

/* Is given each element's path, such as "/Error/Code", and its text. */
typedef void floe_xml_fn(void *data, const char *path, const char *text);

/* False if the document is not whole and well formed. */
bool floe_xml_read(struct floe_span xml, floe_xml_fn *element, void *data);
bool floe_xml_is_whole(struct floe_span xml);

/* The text of the first element whose path has this ending, or NULL. The document may
 * be broken after that element, as error documents that echo a name can be. */
char *floe_xml_find(struct floe_span xml, const char *ending);
