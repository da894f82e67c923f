# shellcheck shell=bash
# The entry point for scripts that install and build: sourcing it sets $top and loads the rest.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() {
    printf '==> %s\n' "$*" >&2
}

# step WORDS COMMAND...: says what is about to happen, and shows the command's output only if it fails.
step() {
    local log status=0
    say "$1"
    shift
    log=$(mktemp)
    "$@" >"$log" 2>&1 || status=$?
    [ $status -eq 0 ] || cat "$log" >&2
    rm -f "$log"
    return $status
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

. "$top/scripts/debian.sh"
. "$top/scripts/python.sh"
. "$top/scripts/conda.sh"
. "$top/scripts/build.sh"
