// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// An object with no programs: it defines the shared maps, and carries the shared types to Go.
#include "events.h"

const struct task_record *task_record_type __attribute__((unused));
const enum record_kind *record_kind_type __attribute__((unused));
const enum record_flag *record_flag_type __attribute__((unused));
const enum action *action_type __attribute__((unused));
const enum reason *reason_type __attribute__((unused));
const enum file_operation *file_operation_type __attribute__((unused));
const enum operation *operation_type __attribute__((unused));
const enum table_cell *table_cell_type __attribute__((unused));
const enum table_flag *table_flag_type __attribute__((unused));
const enum table_mark *table_mark_type __attribute__((unused));
const enum table_access *table_access_type __attribute__((unused));
