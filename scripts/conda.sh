# shellcheck shell=bash
# Servers, peer tools and a recent libfuse from conda-forge, each in a folder of its own under build/tools/.

declare -A conda_packages=(
    [libfuse]=libfuse3=3.18.2
    [minio]=minio-server=2025.01.20.14.49.07
    [rclone]=rclone=1.73.3
    [s5cmd]=s5cmd=2.3.0
)

# conda_install NAME FILE: sets $prefix to a folder with NAME's package, of which FILE is part.
conda_install() {
    local package=${conda_packages[$1]} installer
    prefix=$top/build/tools/${package//=/-}
    [ ! -e "$prefix/$2" ] || return 0

    installer=$(command -v micromamba || command -v conda) || return 1
    rm -rf "$prefix"
    step "Installing with ${installer##*/} into ${prefix#"$top"/}: $package" \
        "$installer" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$package"
}

# find_tool PROGRAM: puts PROGRAM on PATH, installing it if need be. Fails if that is impossible.
find_tool() {
    local prefix
    command -v "$1" >/dev/null && return 0
    conda_install "$1" "bin/$1" || return 1
    export PATH=$PATH:$prefix/bin
}

need_tool() {
    find_tool "$1" || die "$1 is needed: put it on PATH, or install micromamba or conda"
}
