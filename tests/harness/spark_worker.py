"""The process behind spark.py: it answers pickled calls on stdin until that closes."""

import os
import pickle
import sys
import traceback

from pyspark.sql import SparkSession


def session():
    return SparkSession.builder.getOrCreate()


def start(settings):
    SparkSession.builder.config(map=settings).getOrCreate().sparkContext.setLogLevel("ERROR")


def configure(settings):
    for name, value in settings.items():
        session().conf.set(name, value)


def rows_of(frame):
    return sorted((row.asDict(recursive=True) for row in frame.collect()), key=repr)


def sql(statement):
    return rows_of(session().sql(statement))


def read(table, version):
    reader = session().read.format("iceberg")
    return rows_of((reader.option("versionAsOf", version) if version else reader).load(table))


def run_python(code, variables):
    exec(code, variables)
    return rows_of(variables["rows"])


def serve(requests, replies):
    while requests.peek(1):
        function, arguments = pickle.load(requests)
        try:
            reply = True, globals()[function](*arguments)
        except Exception:
            reply = False, traceback.format_exc()[-6000:]
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    # The JVM inherits stdout and writes to it, so replies take a copy of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    serve(sys.stdin.buffer, replies)
