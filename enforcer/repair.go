package enforcer

import "time"

// Fault is an attachment that was found missing, or no longer first on its link.
type Fault struct {
	// Sandbox is the number of the sandbox whose link it was on, or 0 if it served them all.
	Sandbox uint32
	// What says in words what was found.
	What string
	// Window is the longest that it can have been so: the time since it was last seen in order.
	// It is 0 if it never was by this Enforcer.
	Window time.Duration
	// Err is why it could not be put right; nil if it was.
	Err error
}
