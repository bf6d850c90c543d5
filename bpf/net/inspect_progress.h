// SPDX-License-Identifier: (BSD-2-Clause OR GPL-2.0-only)
// How far the inspection of a flow has got.
#pragma once

#include "../events.h"

enum phase {
	PHASE_NEW,
	PHASE_CALLING,	      // the SYN has gone out
	PHASE_ESTABLISHED,    // the server has answered it
	PHASE_READING,	      // the flow has a struct opening
	PHASE_PASSED,	      // and all of that has gone out
	PHASE_AWAITING_PROXY, // a proxy has acknowledged a CONNECT
};

struct progress {
	__u32 phase;
	__u32 status_matched; // bytes of a proxy's status line
	// Sequence numbers.
	__u32 start;	    // of the opening
	__u32 end;	    // after it, once it has passed
	__u32 server_start; // of the server's data
	__u32 server_next;  // after all that the server has sent
	__u32 status;	    // of a proxy's status line
	__u32 reserved;
};

static __always_inline bool holds_opening(const struct progress *progress)
{
	return progress->phase == PHASE_READING || progress->phase == PHASE_PASSED;
}
