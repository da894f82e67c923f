"""Command lines for other copy tools and mounts, each tuned."""

from harness.s3 import BUCKET, REGION

S5CMD_TUNING = {"wide": "cp -c 8 -p 16", "many": "--numworkers 64 cp"}
RCLONE_TUNING = {
    "wide": "--transfers 8 --multi-thread-streams 4 --multi-thread-cutoff 32M "
    "--multi-thread-chunk-size 16M --ignore-checksum",
    "many": "--transfers 128 --checkers 64",
}
RCLONE_MOUNT_TUNING = (
    "--read-only --vfs-cache-mode full --use-server-modtime --vfs-fast-fingerprint "
    "--dir-cache-time 1000h --attr-timeout 1000h"
)
RCLONE_LEAN = "--buffer-size 0 --vfs-read-chunk-size 1M"
S3FS_TUNING = "ro,kernel_cache,parallel_count=16,max_background=64"


def s5cmd_copy(endpoint, dataset, target):
    options = ["--endpoint-url", endpoint, "--log", "error", *S5CMD_TUNING[dataset.name].split()]
    return ["s5cmd", *options, f"{dataset.uri}/*", f"{target}/"]


def rclone_store(endpoint):
    return f"--s3-provider Minio --s3-env-auth --s3-endpoint {endpoint} --s3-region {REGION}"


def rclone_copy(endpoint, dataset, target):
    tuning = f"--fast-list --use-server-modtime {RCLONE_TUNING[dataset.name]}"
    options = f"--quiet {tuning} {rclone_store(endpoint)}".split()
    return ["rclone", "copy", *options, dataset.uri.replace("s3://", ":s3:"), target]


def rclone_mount(endpoint, mountpoint, cache, tuning=""):
    options = f"--quiet {RCLONE_MOUNT_TUNING} {tuning} {rclone_store(endpoint)}".split()
    return ["rclone", "mount", *options, "--cache-dir", cache, f":s3:{BUCKET}", mountpoint]


def lean_rclone_mount(endpoint, mountpoint, cache):
    return rclone_mount(endpoint, mountpoint, cache, RCLONE_LEAN)


def s3fs_mount(endpoint, mountpoint, cache):
    store = f"url={endpoint},endpoint={REGION},use_path_request_style"
    return ["s3fs", BUCKET, mountpoint, "-f", "-o", f"{S3FS_TUNING},use_cache={cache},{store}"]


# Each mounts the whole bucket, and stays in the foreground.
MOUNTS = {"rclone": rclone_mount, "lean rclone": lean_rclone_mount, "s3fs": s3fs_mount}
