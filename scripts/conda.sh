# shellcheck shell=bash
# Servers and peer tools from conda-forge, each in a folder of its own under build/tools/.

declare -A conda_packages=(
    [minio]=minio-server=2025.01.20.14.49.07
    [rclone]=rclone=1.73.3
    [s5cmd]=s5cmd=2.3.0
)

# find_tool PROGRAM: puts PROGRAM on PATH, installing it if need be. Fails if that is impossible.
find_tool() {
    local package=${conda_packages[$1]} installer
    local prefix=$top/build/tools/${package//=/-}
    command -v "$1" >/dev/null && return 0

    if [ ! -x "$prefix/bin/$1" ]; then
        installer=$(command -v micromamba || command -v conda) || return 1
        say "Installing with ${installer##*/} into ${prefix#"$top"/}: $package"
        rm -rf "$prefix"
        "$installer" create --quiet --yes --prefix "$prefix" \
            --override-channels --channel conda-forge "$package" >&2 || return 1
    fi
    export PATH=$PATH:$prefix/bin
}

need_tool() {
    find_tool "$1" || die "$1 is needed: put it on PATH, or install micromamba or conda"
}
