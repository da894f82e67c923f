"""Tables that real Spark writes, with the rows that it reads from every snapshot."""

from dataclasses import dataclass

MERGE_ON_READ = {f"write.{verb}.mode": "merge-on-read" for verb in ("delete", "update", "merge")}


@dataclass
class Written:
    """`snapshots` maps ids to rows, oldest first. The last is the current one."""

    name: str
    snapshots: dict

    @property
    def rows(self):
        return list(self.snapshots.values())[-1]


class Writer:
    """One new table, db.NAME, with the columns id, part and note, partitioned by part."""

    def __init__(self, spark, catalog, name, properties):
        self.spark, self.catalog, self.name = spark, catalog, name
        self.table = f"{catalog}.db.{name}"
        pairs = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        self.sql(
            "CREATE TABLE {table} (id int, part string, note string) USING iceberg"
            f" PARTITIONED BY (part) TBLPROPERTIES ({pairs})"
        )

    def sql(self, statement):
        return self.spark.sql(statement.format(table=self.table))

    def call(self, procedure, *arguments):
        listed = ", ".join([f"table => 'db.{self.name}'", *arguments])
        return self.sql(f"CALL {self.catalog}.system.{procedure}({listed})")

    def insert(self, first, *more_columns, into="{table}"):
        """Twelve rows, in one file for each of the partitions a and b."""
        columns = ", ".join(["int(id)", "if(id % 2 = 0, 'a', 'b')", "'new'", *more_columns])
        self.sql(f"INSERT INTO {into} SELECT {columns} FROM range({first}, {first + 12})")

    def delete(self):
        self.sql("DELETE FROM {table} WHERE id % 5 = 0")

    def change_rows(self):
        self.delete()
        self.sql("UPDATE {table} SET note = 'updated' WHERE id % 7 = 1")
        self.sql(
            "MERGE INTO {table} t USING (SELECT explode(array(2, 3, 8, 13, 101)) AS id) s"
            " ON t.id = s.id"
            " WHEN MATCHED AND t.id < 4 THEN DELETE"
            " WHEN MATCHED THEN UPDATE SET note = 'merged'"
            " WHEN NOT MATCHED THEN INSERT (id, part, note) VALUES (s.id, 'b', 'inserted')"
        )

    def compact(self):
        """Partition a only, so that b's deletes live on."""
        self.call(
            "rewrite_data_files", "where => 'part = \"a\"'", "options => map('rewrite-all', 'true')"
        )

    def expire(self, keep):
        (result,) = self.call(
            "expire_snapshots", "older_than => TIMESTAMP '2999-01-01'", f"retain_last => {keep}"
        )
        assert result["deleted_manifest_lists_count"] > 0

    def finish(self):
        found = self.sql("SELECT committed_at, snapshot_id FROM {table}.snapshots")
        ids = [row["snapshot_id"] for row in sorted(found, key=lambda row: row["committed_at"])]
        return Written(self.name, {id_: self.spark.read(self.table, id_) for id_ in ids})


def whole_life(writer):
    """Expiry takes only the first snapshot, whose files are still live."""
    writer.insert(0)
    writer.insert(12)
    writer.change_rows()
    writer.compact()
    writer.call("rewrite_manifests")
    writer.expire(keep=6)


def changed(writer):
    writer.insert(0)
    writer.change_rows()


def expired(writer):
    """The one snapshot left has DELETED entries for files that expiry has removed."""
    writer.insert(0)
    writer.delete()
    writer.compact()
    writer.expire(keep=1)


def evolved(writer):
    writer.insert(0)
    writer.sql("ALTER TABLE {table} CREATE TAG first")
    writer.sql("ALTER TABLE {table} CREATE BRANCH side")
    writer.insert(100, into="{table}.branch_side")
    writer.sql("ALTER TABLE {table} RENAME COLUMN note TO remark")
    writer.sql("ALTER TABLE {table} ADD COLUMN score bigint")
    writer.sql("ALTER TABLE {table} REPLACE PARTITION FIELD part WITH bucket(2, id)")
    writer.insert(12, "id * 10")
    writer.delete()
    writer.call("compute_table_stats")
    writer.call("compute_partition_stats")


def overwritten(writer):
    writer.insert(0)
    writer.delete()


def version(number, manifest_codec):
    return {"format-version": number, "write.manifest.compression-codec": manifest_codec}


V2 = version(2, "gzip") | MERGE_ON_READ
BY_FILE = {"write.delete.granularity": "file"}
RECIPES = {
    "v2_by_file": (whole_life, V2 | BY_FILE),
    "v2_by_partition": (whole_life, V2 | {"write.delete.granularity": "partition"}),
    "v2_avro_deletes": (changed, V2 | BY_FILE | {"write.delete.format.default": "avro"}),
    "v3": (whole_life, version(3, "gzip") | MERGE_ON_READ),
    "expired": (expired, version(2, "zstd") | MERGE_ON_READ | BY_FILE),
    "evolved": (evolved, version(2, "uncompressed") | MERGE_ON_READ | BY_FILE),
    "v1_gzipped": (
        overwritten,
        version(1, "snappy") | {"write.metadata.compression-codec": "gzip"},
    ),
}


def write(spark, catalog, name):
    """Writes CATALOG.db.NAME by its recipe."""
    steps, properties = RECIPES[name]
    writer = Writer(spark, catalog, name, properties)
    steps(writer)
    return writer.finish()
