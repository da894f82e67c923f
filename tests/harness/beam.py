"""Runs examples/beam/pipeline.py on the Direct runner, or on a local Spark.

A test that uses it needs a timeout of downloads.INSTALL_TIMEOUT_S.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

from harness import downloads, maven
from harness.loopback import HOST, free_port, is_listening
from harness.server_process import ServerProcess
from harness.waiting import wait_until

PIPELINE = downloads.TOP / "examples/beam/pipeline.py"
JOB_TIMEOUT_S = 140
SPARK = "3.5.10"
JOB_SERVER = (
    "org.apache.beam:beam-runners-spark-3:2.77.0",
    *(
        f"org.apache.spark:spark-{part}_2.12:{SPARK}"
        for part in ("core", "streaming", "common-utils", "sql-api")
    ),
)
OPENED = ("sun.nio.ch", "java.nio", "java.util", "java.lang.invoke")


class Pipeline:
    """One run of the file, with the binary and the environment of a driver."""

    def __init__(self, floefs, options, arguments):
        self._log = floefs.folder / f"pipeline-{uuid.uuid4().hex}.log"
        guard = Path(__file__).with_name("beam_guard.py")
        command = [sys.executable, "-B", "-S", "-P", guard, PIPELINE, "--floefs", floefs.binary]
        if floefs.guesses_version and arguments:
            arguments = [*arguments, "--guess-version"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *options, "--", *arguments],
                env=floefs.env | {"PYTHONPATH": str(downloads.python_packages("beam"))},
                cwd=floefs.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.output())

    def output(self):
        return self._log.read_text(errors="replace")

    def wait(self):
        return self.process.wait(timeout=JOB_TIMEOUT_S)

    def wait_until(self, probe, what):
        def has_come():
            is_running = self.process.poll() is None
            found = probe()
            assert found or is_running, f"the pipeline ended before {what}"
            return found

        return wait_until(has_come, what, timeout_s=JOB_TIMEOUT_S)


@contextlib.contextmanager
def spark_job_server(folder):
    """Yields the options that lead a pipeline to Beam's job server, which holds a local Spark."""
    classpath = maven.classpath(*JOB_SERVER, transitive=True)
    port = free_port()
    # Google's client is among the jars, and would look for a metadata server.
    environment = {"NO_GCE_CHECK": "true", "GCE_METADATA_HOST": f"{HOST}:{port}"}
    environment |= {"SPARK_LOCAL_IP": HOST, "SPARK_LOCAL_HOSTNAME": HOST}
    (folder / "hosts").write_text(f"{HOST} localhost {socket.gethostname()}\n")
    command = [
        *(maven.java(17, 17), "-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED),
        *("-XX:-UsePerfData", f"-Djava.io.tmpdir={folder}", "-Dspark.ui.enabled=false"),
        f"-Djdk.net.hosts.file={folder}/hosts",
        *("-cp", classpath, "org.apache.beam.runners.spark.SparkJobServerDriver"),
        *(f"--job-host={HOST}", f"--job-port={port}", "--artifact-port=0", "--expansion-port=-1"),
        *(f"--artifacts-dir={folder}/artifacts", "--spark-master-url=local[2]"),
    ]
    with ServerProcess(
        "the job server", command, folder, lambda: is_listening(port), variables=environment
    ):
        yield ("--runner=SparkRunner", f"--job_endpoint={HOST}:{port}")
