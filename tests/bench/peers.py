"""Command lines for other copy tools, tuned for each table."""

from harness.s3 import REGION

S5CMD_TUNING = {"wide": "cp -c 8 -p 16", "many": "--numworkers 64 cp"}
RCLONE_TUNING = {
    "wide": "--transfers 8 --multi-thread-streams 4 --multi-thread-cutoff 32M "
    "--multi-thread-chunk-size 16M --ignore-checksum",
    "many": "--transfers 128 --checkers 64",
}


def s5cmd_copy(endpoint, dataset, target):
    options = ["--endpoint-url", endpoint, "--log", "error", *S5CMD_TUNING[dataset.name].split()]
    return ["s5cmd", *options, f"{dataset.uri}/*", f"{target}/"]


def rclone_copy(endpoint, dataset, target):
    store = f"--s3-provider Minio --s3-env-auth --s3-endpoint {endpoint} --s3-region {REGION}"
    options = f"--quiet --fast-list --use-server-modtime {RCLONE_TUNING[dataset.name]} {store}"
    return ["rclone", "copy", *options.split(), dataset.uri.replace("s3://", ":s3:"), target]
