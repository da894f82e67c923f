/* The commands, a file each. One reports its own errors, and returns the exit code. */
#pragma once

#include "src/cli/setup.h"

enum floe_exit floe_command_mount(const floe_options *options);
enum floe_exit floe_command_unmount(const floe_options *options);
enum floe_exit floe_command_prefetch(const floe_options *options);
enum floe_exit floe_command_status(const floe_options *options);
enum floe_exit floe_command_wait(const floe_options *options);
enum floe_exit floe_command_verify(const floe_options *options);
enum floe_exit floe_command_gc(const floe_options *options);
enum floe_exit floe_command_push(const floe_options *options);
enum floe_exit floe_command_plan(const floe_options *options);
enum floe_exit floe_command_apply(const floe_options *options);

/* Prints the error, and returns FLOE_EXIT_FAILED. */
enum floe_exit floe_command_fail(const GError *error);
