# shellcheck shell=bash
# The entry point for scripts that install and build: sourcing it sets $top and loads the rest.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

. "$top/scripts/debian.sh"
. "$top/scripts/python.sh"
. "$top/scripts/conda.sh"
. "$top/scripts/build.sh"
