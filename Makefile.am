AM_CPPFLAGS = -I$(top_srcdir) -include config.h $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -Wall -Wextra -Wformat=2 -Wmissing-prototypes -Wshadow \
	-Wstrict-prototypes -Wvla -Wno-unused-parameter $(CHECK_CFLAGS)
ARFLAGS = cr
LDADD = libfloe.a $(DEPS_LIBS)

bin_PROGRAMS = floefs
floefs_SOURCES = src/cli/main.c

# Everything but main, so that tests can link it too.
noinst_LIBRARIES = libfloe.a
libfloe_a_SOURCES = \
	base/crew.c base/crew.h \
	base/duration.c base/duration.h \
	base/error.c base/error.h \
	base/exposition.c base/exposition.h \
	base/fd.h \
	base/iso_time.h \
	base/json.c base/json.h \
	base/latch.h \
	base/log.c base/log.h \
	base/metrics.c base/metrics.h \
	base/output.c base/output.h \
	base/pool.c base/pool.h \
	base/span.h \
	base/text.h \
	base/thread.c base/thread.h \
	cache/ballast.c cache/ballast.h \
	cache/blocks.c \
	cache/cache.c cache/cache.h \
	cache/check.c \
	cache/descriptors.c \
	cache/flusher.c \
	cache/index.c cache/index.h \
	cache/internal.h \
	cache/ledger.c \
	cache/object.c cache/object.h \
	cache/object_id.c \
	cache/room.c cache/room.h \
	cache/writer.c cache/writer.h \
	fuse/internal.h \
	fuse/libfuse.h \
	fuse/ops.c \
	fuse/passthrough.c fuse/passthrough.h \
	fuse/server.c fuse/server.h \
	fuse/statx.c fuse/statx.h \
	fuse/tree.h \
	src/catalog/api.c src/catalog/api.h \
	src/catalog/api_refusal.c src/catalog/api_refusal.h \
	src/catalog/api_walk.c src/catalog/api_walk.h \
	src/catalog/auth.c src/catalog/auth.h \
	src/catalog/auth_aws.c src/catalog/auth_aws.h \
	src/catalog/auth_oauth.c src/catalog/auth_oauth.h \
	src/catalog/catalog.c src/catalog/catalog.h \
	src/catalog/filter.c src/catalog/filter.h \
	src/catalog/folder.c src/catalog/folder.h \
	src/catalog/glue.c src/catalog/glue.h \
	src/catalog/lookup.c src/catalog/lookup.h \
	src/catalog/nessie.c src/catalog/nessie.h \
	src/catalog/nessie_commit.c src/catalog/nessie_commit.h \
	src/catalog/nessie_heads.c src/catalog/nessie_heads.h \
	src/catalog/nessie_reply.c src/catalog/nessie_reply.h \
	src/catalog/nessie_store.c src/catalog/nessie_store.h \
	src/catalog/rest.c src/catalog/rest.h \
	src/catalog/rest_server.c src/catalog/rest_server.h \
	src/catalog/rest_tables.c src/catalog/rest_tables.h \
	src/catalog/rest_vending.c src/catalog/rest_vending.h \
	src/catalog/rest_walk.c src/catalog/rest_walk.h \
	src/catalog/rollback.h \
	src/catalog/source.c src/catalog/source.h \
	src/catalog/spelling.c src/catalog/spelling.h \
	src/catalog/sql.c src/catalog/sql.h \
	src/catalog/sql_database.h \
	src/catalog/sql_postgres.c \
	src/catalog/sql_sqlite.c \
	src/catalog/version_names.c src/catalog/version_names.h \
	src/cli/apply.c \
	src/cli/board.c src/cli/board.h \
	src/cli/check.c \
	src/cli/commands.h \
	src/cli/conceal.c src/cli/conceal.h \
	src/cli/config.c src/cli/config.h \
	src/cli/config_settings.c src/cli/config_settings.h \
	src/cli/config_text.c src/cli/config_text.h \
	src/cli/destinations.c src/cli/destinations.h \
	src/cli/fstab.c src/cli/fstab.h \
	src/cli/gc.c \
	src/cli/grid.c src/cli/grid.h \
	src/cli/mirror.c src/cli/mirror.h \
	src/cli/misspelling.c src/cli/misspelling.h \
	src/cli/mount.c \
	src/cli/mounts.c src/cli/mounts.h \
	src/cli/notify.c src/cli/notify.h \
	src/cli/option_table.c src/cli/option_table.h \
	src/cli/options.c src/cli/options.h \
	src/cli/overview.c src/cli/overview.h \
	src/cli/plan.c \
	src/cli/prefetch.c \
	src/cli/progress.c src/cli/progress.h \
	src/cli/push.c \
	src/cli/push_output.c src/cli/push_output.h \
	src/cli/reload.c src/cli/reload.h \
	src/cli/sender.c src/cli/sender.h \
	src/cli/sender_source.c src/cli/sender_source.h \
	src/cli/setup.c src/cli/setup.h \
	src/cli/signals.c src/cli/signals.h \
	src/cli/status.c src/cli/status.h \
	src/cli/suggest.c src/cli/suggest.h \
	src/cli/target.c src/cli/target.h \
	src/cli/terminal.c src/cli/terminal.h \
	src/cli/units.c src/cli/units.h \
	src/cli/unmount.c \
	src/cli/verify.c \
	src/cli/wait.c \
	src/cli/watch.c \
	src/format/avro.c src/format/avro.h \
	src/format/avro_container.c src/format/avro_container.h \
	src/format/avro_deletes.c src/format/avro_deletes.h \
	src/format/avro_schema.c src/format/avro_schema.h \
	src/format/codec.c src/format/codec.h \
	src/format/parquet_deletes.h \
	src/format/parquet_footer.c src/format/parquet_footer.h \
	src/format/parquet_format.h \
	src/format/parquet_packed.c src/format/parquet_packed.h \
	src/format/parquet_page.c src/format/parquet_page.h \
	src/format/parquet_reader.c \
	src/format/parquet_values.c src/format/parquet_values.h \
	src/format/parquet_writer.c \
	src/format/puffin.c src/format/puffin.h \
	src/format/thrift.c src/format/thrift.h \
	src/format/varint.h \
	src/iceberg/deletes.c src/iceberg/deletes.h \
	src/iceberg/file.c src/iceberg/file.h \
	src/iceberg/file_ends.c \
	src/iceberg/locator.c src/iceberg/locator.h \
	src/iceberg/manifest.c src/iceberg/manifest.h \
	src/iceberg/manifest_list.c src/iceberg/manifest_list.h \
	src/iceberg/metadata.c src/iceberg/metadata.h \
	src/iceberg/overrides.h \
	src/iceberg/partition.c src/iceberg/partition.h \
	src/iceberg/partition_value.c src/iceberg/partition_value.h \
	src/iceberg/path_field.c src/iceberg/path_field.h \
	src/iceberg/pathmap.c src/iceberg/pathmap.h \
	src/iceberg/pin.c src/iceberg/pin.h \
	src/iceberg/point.c src/iceberg/point.h \
	src/iceberg/properties.c src/iceberg/properties.h \
	src/iceberg/vectors.c src/iceberg/vectors.h \
	src/mirror/backfill.c src/mirror/backfill.h \
	src/mirror/backup.c src/mirror/backup.h \
	src/mirror/change.c src/mirror/change.h \
	src/mirror/compare.c src/mirror/compare.h \
	src/mirror/freight.c src/mirror/freight.h \
	src/mirror/heads.c src/mirror/heads.h \
	src/mirror/inspect.c src/mirror/inspect.h \
	src/mirror/layout.c src/mirror/layout.h \
	src/mirror/ledger.c src/mirror/ledger.h \
	src/mirror/mirror.c src/mirror/mirror.h \
	src/mirror/prune.c src/mirror/prune.h \
	src/mirror/replay.c src/mirror/replay.h \
	src/mirror/rest.c src/mirror/rest.h \
	src/mirror/stage.c src/mirror/stage.h \
	src/mirror/view.c src/mirror/view.h \
	src/plan/committer.c src/plan/committer.h \
	src/plan/comparison.c src/plan/comparison.h \
	src/plan/completion.c src/plan/completion.h \
	src/plan/drop.c src/plan/drop.h \
	src/plan/fetcher.c src/plan/fetcher.h \
	src/plan/keys.h \
	src/plan/marks.c src/plan/marks.h \
	src/plan/names.c src/plan/names.h \
	src/plan/node.c src/plan/node.h \
	src/plan/pack.c src/plan/pack.h \
	src/plan/place.c src/plan/place.h \
	src/plan/plan.c src/plan/plan.h \
	src/plan/replaced.c src/plan/replaced.h \
	src/plan/retained.c src/plan/retained.h \
	src/plan/retention.h \
	src/plan/reuse.c src/plan/reuse.h \
	src/plan/rewrite.c \
	src/plan/scan.c \
	src/plan/survey.c src/plan/survey.h \
	src/plan/sweep.c src/plan/sweep.h \
	src/plan/table.c src/plan/table.h \
	src/plan/task.c src/plan/task.h \
	src/plan/version.c src/plan/version.h \
	src/push/apart.c src/push/apart.h \
	src/push/cargo.c src/push/cargo.h \
	src/push/claim.c src/push/claim.h \
	src/push/clock.c src/push/clock.h \
	src/push/copy.c src/push/copy.h \
	src/push/courier.c src/push/courier.h \
	src/push/delivery.c src/push/delivery.h \
	src/push/depot.c src/push/depot.h \
	src/push/destination.h \
	src/push/figures.c src/push/figures.h \
	src/push/journal.c src/push/journal.h \
	src/push/losses.c src/push/losses.h \
	src/push/origin.c src/push/origin.h \
	src/push/primary.c src/push/primary.h \
	src/push/prune.c src/push/prune.h \
	src/push/push.c src/push/push.h \
	src/push/registry.c src/push/registry.h \
	src/push/release.c src/push/release.h \
	src/push/retention.c src/push/retention.h \
	src/push/roster.c src/push/roster.h \
	src/push/settle.c src/push/settle.h \
	src/push/ship.c src/push/ship.h \
	src/replica/audit.c \
	src/replica/bypass.c src/replica/bypass.h \
	src/replica/checker.c src/replica/checker.h \
	src/replica/collector.c src/replica/collector.h \
	src/replica/control.c src/replica/control.h \
	src/replica/copier.c src/replica/copier.h \
	src/replica/copy_pass.c src/replica/copy_pass.h \
	src/replica/estimate.c src/replica/estimate.h \
	src/replica/failures.c src/replica/failures.h \
	src/replica/figures.c src/replica/figures.h \
	src/replica/follower.c src/replica/follower.h \
	src/replica/forecast.c src/replica/forecast.h \
	src/replica/gc.c \
	src/replica/goal.c src/replica/goal.h \
	src/replica/health.c src/replica/health.h \
	src/replica/hold.c src/replica/hold.h \
	src/replica/holding.h \
	src/replica/lend.c src/replica/lend.h \
	src/replica/lend_line.c src/replica/lend_line.h \
	src/replica/lend_list.c \
	src/replica/lend_origin.c src/replica/lend_origin.h \
	src/replica/lend_sample.c src/replica/lend_sample.h \
	src/replica/pacer.c src/replica/pacer.h \
	src/replica/part.c src/replica/part.h \
	src/replica/part_copy.c \
	src/replica/prefetch.c \
	src/replica/publisher.c src/replica/publisher.h \
	src/replica/readahead.c src/replica/readahead.h \
	src/replica/reader.c src/replica/reader.h \
	src/replica/repair.c \
	src/replica/replica.c src/replica/replica.h \
	src/replica/retention.c src/replica/retention.h \
	src/replica/scrub.c src/replica/scrub.h \
	src/replica/service.c src/replica/service.h \
	src/replica/settings.c src/replica/settings.h \
	src/replica/stage.c src/replica/stage.h \
	src/replica/status.c \
	src/replica/trail.c src/replica/trail.h \
	src/replica/traversal.c src/replica/traversal.h \
	src/replica/tree.c src/replica/tree.h \
	src/replica/verify.c \
	src/replica/visibility.c src/replica/visibility.h \
	src/replica/wait.c \
	src/steps/mirror.c src/steps/mirror.h \
	src/steps/parts.c src/steps/parts.h \
	src/steps/plan.c src/steps/plan.h \
	src/steps/porter.c src/steps/porter.h \
	src/steps/step.c src/steps/step.h \
	src/steps/tables.c src/steps/tables.h \
	src/steps/version.c src/steps/version.h \
	src/store/attempt.c src/store/attempt.h \
	src/store/aws_chain.c src/store/aws_chain.h \
	src/store/aws_config.c src/store/aws_config.h \
	src/store/aws_files.c src/store/aws_files.h \
	src/store/aws_metadata.c src/store/aws_metadata.h \
	src/store/aws_process.c src/store/aws_process.h \
	src/store/aws_reply.c src/store/aws_reply.h \
	src/store/aws_search.c src/store/aws_search.h \
	src/store/aws_sts.c src/store/aws_sts.h \
	src/store/azure.c src/store/azure.h \
	src/store/azure_config.c src/store/azure_config.h \
	src/store/azure_page.c src/store/azure_page.h \
	src/store/azure_sink.c \
	src/store/backend.h \
	src/store/checksum.c src/store/checksum.h \
	src/store/checksum_headers.c src/store/checksum_headers.h \
	src/store/cloud.c src/store/cloud.h \
	src/store/cloud_sink.c src/store/cloud_sink.h \
	src/store/cloud_token.c src/store/cloud_token.h \
	src/store/crc32c.c src/store/crc32c.h \
	src/store/digest.c src/store/digest.h \
	src/store/drafts.c src/store/drafts.h \
	src/store/exchange.c src/store/exchange.h \
	src/store/file.c src/store/file.h \
	src/store/file_draft.c src/store/file_draft.h \
	src/store/file_sink.c src/store/file_sink.h \
	src/store/gcs.c src/store/gcs.h \
	src/store/gcs_assertion.c src/store/gcs_assertion.h \
	src/store/gcs_config.c src/store/gcs_config.h \
	src/store/gcs_sink.c \
	src/store/get.c src/store/get.h \
	src/store/grants.c src/store/grants.h \
	src/store/http.c src/store/http.h \
	src/store/keys.c src/store/keys.h \
	src/store/lease.c src/store/lease.h \
	src/store/overlap.c src/store/overlap.h \
	src/store/paging.c src/store/paging.h \
	src/store/parts.c src/store/parts.h \
	src/store/proxy.c src/store/proxy.h \
	src/store/range_header.c src/store/range_header.h \
	src/store/reactor.c src/store/reactor.h \
	src/store/remote.h \
	src/store/remote_get.c \
	src/store/remote_list.c \
	src/store/request.c src/store/request.h \
	src/store/s3.c src/store/s3.h \
	src/store/s3_call.c src/store/s3_call.h \
	src/store/s3_config.c src/store/s3_config.h \
	src/store/s3_copy.c src/store/s3_copy.h \
	src/store/s3_reply.c src/store/s3_reply.h \
	src/store/s3_sink.c src/store/s3_sink.h \
	src/store/s3_target.c src/store/s3_target.h \
	src/store/s3_upload.c src/store/s3_upload.h \
	src/store/setting.c src/store/setting.h \
	src/store/sigv4.c src/store/sigv4.h \
	src/store/sink.h \
	src/store/store.c src/store/store.h \
	src/store/traffic.c src/store/traffic.h \
	src/store/upload_window.c src/store/upload_window.h \
	src/store/uri.c src/store/uri.h \
	src/store/walked.c src/store/walked.h \
	src/store/watchdog.c src/store/watchdog.h \
	src/store/webhdfs.c src/store/webhdfs.h \
	src/store/webhdfs_call.c src/store/webhdfs_call.h \
	src/store/webhdfs_digest.c src/store/webhdfs_digest.h \
	src/store/webhdfs_draft.c src/store/webhdfs_draft.h \
	src/store/webhdfs_path.c src/store/webhdfs_path.h \
	src/store/webhdfs_read.c src/store/webhdfs_read.h \
	src/store/webhdfs_reply.c src/store/webhdfs_reply.h \
	src/store/webhdfs_sink.c src/store/webhdfs_sink.h \
	src/store/xml.c src/store/xml.h

UNIT_TESTS = \
	tests/unit/test_avro \
	tests/unit/test_avro_random \
	tests/unit/test_aws_config \
	tests/unit/test_aws_reply \
	tests/unit/test_azure \
	tests/unit/test_cache \
	tests/unit/test_check \
	tests/unit/test_checksum \
	tests/unit/test_cli_units \
	tests/unit/test_codec \
	tests/unit/test_committer \
	tests/unit/test_config \
	tests/unit/test_crc32c \
	tests/unit/test_fetcher \
	tests/unit/test_filter \
	tests/unit/test_flusher \
	tests/unit/test_forecast \
	tests/unit/test_grants \
	tests/unit/test_http \
	tests/unit/test_index \
	tests/unit/test_locator \
	tests/unit/test_object \
	tests/unit/test_overlap \
	tests/unit/test_pacer \
	tests/unit/test_parquet_reader \
	tests/unit/test_parquet_writer \
	tests/unit/test_pathmap \
	tests/unit/test_pin \
	tests/unit/test_point \
	tests/unit/test_pool \
	tests/unit/test_properties \
	tests/unit/test_puffin \
	tests/unit/test_room \
	tests/unit/test_s3_reply \
	tests/unit/test_sigv4 \
	tests/unit/test_task \
	tests/unit/test_thrift \
	tests/unit/test_uri \
	tests/unit/test_version_names

check_PROGRAMS = $(UNIT_TESTS) tests/bench/manifest tests/tools/parquet_deletes tests/tools/store
TESTS = $(UNIT_TESTS)

EXTRA_DIST = CHANGELOG.md README.md .clang-format .clang-tidy pyproject.toml docs examples packaging scripts tests

# Folders are taken whole, with whatever a build in the source tree has left in them.
dist-hook:
	chmod -R u+w "$(distdir)"
	cd "$(distdir)" && rm -f $(check_PROGRAMS) && find examples tests \( -name '*.o' -o \
		-name '*.log' -o -name '*.trs' -o -name .deps -o -name .dirstamp -o -name __pycache__ \) \
		-prune -exec rm -rf {} +

# The manual page takes its commands and options from the program's help.
if CAN_RUN_PROGRAMS
nodist_man1_MANS = floefs.1
endif
CLEANFILES = floefs.1 floefs_*.deb
floefs.1: floefs$(EXEEXT) packaging/floefs.1.in packaging/make-manual
	$(AM_V_GEN)$(srcdir)/packaging/make-manual ./floefs$(EXEEXT) $(srcdir)/packaging/floefs.1.in >$@.new
	$(AM_V_at)mv $@.new $@

completiondir = $(datadir)/bash-completion/completions
completion_DATA = packaging/completion/floefs
doc_DATA = CHANGELOG.md README.md packaging/example.conf
SYSTEMD_UNITS = floefs@.service floefs-push@.service

install-exec-hook:
	$(MKDIR_P) "$(DESTDIR)$(sbindir)"
	ln -sfr "$(DESTDIR)$(bindir)/floefs" "$(DESTDIR)$(sbindir)/mount.fuse.floefs"

# The units are filled in only now, so that `make install prefix=...` holds for them too.
install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(systemdunitdir)"
	for unit in $(SYSTEMD_UNITS); do \
		sed 's|[@]bindir@|$(bindir)|' "$(srcdir)/packaging/$$unit.in" \
			>"$(DESTDIR)$(systemdunitdir)/$$unit" && \
		chmod 644 "$(DESTDIR)$(systemdunitdir)/$$unit" || exit; \
	done
	(cd $(srcdir) && find docs -type f) | while read -r page; do \
		$(MKDIR_P) "$(DESTDIR)$(docdir)/$${page%/*}" && \
		$(INSTALL_DATA) "$(srcdir)/$$page" "$(DESTDIR)$(docdir)/$$page" || exit; \
	done

uninstall-local:
	rm -f "$(DESTDIR)$(sbindir)/mount.fuse.floefs"
	for unit in $(SYSTEMD_UNITS); do rm -f "$(DESTDIR)$(systemdunitdir)/$$unit"; done
	(cd $(srcdir) && find docs -type f) | while read -r page; do \
		rm -f "$(DESTDIR)$(docdir)/$$page"; \
	done

.PHONY: deb
deb: all
	MAKE='$(MAKE)' $(srcdir)/packaging/make-deb $(VERSION)

ALL_C = cd $(top_srcdir) && find base cache fuse src tests -name '*.[ch]' | sort

.PHONY: units format format-check tidy
# `all` runs a make of its own, which must not build the library beside this one.
units: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS)

format:
	$(ALL_C) | xargs clang-format -i

format-check:
	$(ALL_C) | xargs clang-format --dry-run --Werror

# Libraries count as system headers, so that only this project's code is judged.
tidy: config.h
	$(ALL_C) | grep '\.c$$' | xargs -P "$$(nproc)" -I FILE clang-tidy --quiet --header-filter='.*' \
		FILE -- -std=c11 -I. -include $(abs_builddir)/config.h $(patsubst -I%,-isystem %,$(DEPS_CFLAGS))
