// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The programs that confine and trace a sandbox's tasks. They are one object, as they share maps and functions.
#include "tasks/census.h"
#include "tasks/exec.h"
#include "tasks/files.h"
#include "tasks/lifecycle.h"
#include "tasks/metadata.h"
#include "tasks/operations.h"
#include "tasks/outsiders.h"
#include "tasks/recount.h"

// These carry types to Go.
const enum sandbox_state *sandbox_state_type __attribute__((unused));
const enum obstacle *obstacle_type __attribute__((unused));
const enum scope_kind *scope_kind_type __attribute__((unused));
const enum protection_kind *protection_kind_type __attribute__((unused));
const enum device_fact *device_fact_type __attribute__((unused));
const enum device_group *device_group_type __attribute__((unused));
const struct listed_member *listed_member_type __attribute__((unused));
