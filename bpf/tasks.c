// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// The programs that confine and trace a sandbox's tasks. They are one object, as they share maps and functions.
#include "tasks/exec.h"
#include "tasks/files.h"
#include "tasks/lifecycle.h"
#include "tasks/metadata.h"
#include "tasks/operations.h"
#include "tasks/outsiders.h"
