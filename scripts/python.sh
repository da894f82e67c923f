# shellcheck shell=bash
# Python environments under build/, holding pinned packages only.

# With --no-deps, a dependency that is not pinned fails the check instead of floating.
make_venv() {
    local pip=("$1/bin/python" -m pip --disable-pip-version-check)
    python3 -m venv --clear "$1" && "${pip[@]}" install --no-deps "${@:2}" && "${pip[@]}" check
}

# need_venv FOLDER REQUIREMENTS...: makes FOLDER hold what the files pin, and sets $python.
need_venv() {
    local venv=$1 file arguments=()
    shift
    python=$venv/bin/python
    if [ -x "$python" ] && cat "$@" | cmp -s - "$venv/pinned.txt"; then
        return 0
    fi

    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "Python 3.11 or later is needed as python3"
    for file; do
        arguments+=(-r "$file")
    done
    step "Installing with pip into ${venv#"$top"/}: the packages pinned in ${*#"$top"/}" \
        make_venv "$venv" "${arguments[@]}" || return
    cat "$@" >"$venv/pinned.txt"
}

need_test_venv() {
    need_venv "$top/build/venv" "$top/examples/requirements.txt" "$top/tests/requirements.txt"
}
