package denials

import (
	"time"

	"github.com/palisade-sandbox/palisade/api"
)

// Counter counts the distinct targets that one sandbox was denied, for
// limits.denials. Its memory is bounded, and an event that is added again
// changes nothing. The zero value is ready. It isn't safe for concurrent use.
type Counter struct {
	// Allows, if set, reports whether the sandbox's policy lets it look a name
	// up. Without it, the misses on the way to an allowed name count as one
	// target until that name is asked for.
	Allows func(name string) bool

	targets set
	search  search
}

// Add takes the sandbox's next event. It needs the allowed lookups too.
func (c *Counter) Add(e *api.Event) {
	c.Settle(time.Unix(0, e.GetTimeUnixNano()))
	key, denied := Target(e)
	switch {
	case denied && !isOwnDoing(e):
	case len(e.GetLookup().GetName()) > 0:
		c.addLookup(e, denied)
	case denied:
		c.targets.add(key)
	}
}

// Count returns the number of targets. It is exact up to 16,384, and within a
// few percent beyond. It can fall, when a lookup explains earlier misses.
func (c *Counter) Count() uint64 { return c.targets.count() + uint64(len(c.search.walks)) }

// Settle counts one by one the denied names that no search has explained in
// time. Add does so too; this is for a sandbox that has gone quiet.
func (c *Counter) Settle(now time.Time) {
	for _, name := range c.search.expire(now.UnixNano()) {
		c.targets.add(lookupTarget(name))
	}
}

func (c *Counter) addLookup(e *api.Event, denied bool) {
	name := string(e.GetLookup().GetName())
	if len(name) > maxName {
		name = name[:maxName]
	}
	counted := func(name string) bool { return c.targets.has(lookupTarget(name)) }
	c.search.asked(name, denied)
	if !denied || counted(name) || c.search.isMiss(name, counted) {
		return
	}
	// Under a wide grant such as "**", a name that a rule denies has an allowed start too.
	expected := c.Allows != nil && e.GetVerdict().GetReason() != api.Reason_REASON_RULE && startsWith(name, c.Allows)
	c.search.hold(suspect{name, e.GetTimeUnixNano(), expected})
	c.Settle(time.Unix(0, e.GetTimeUnixNano()))
}

// isOwnDoing reports whether a denial comes from what the sandbox chose to try.
func isOwnDoing(e *api.Event) bool {
	switch e.GetVerdict().GetReason() {
	case api.Reason_REASON_ISOLATED, api.Reason_REASON_BYTE_LIMIT, api.Reason_REASON_DEADLINE, api.Reason_REASON_PROCESS_LIMIT,
		api.Reason_REASON_TOO_MANY_TASKS, api.Reason_REASON_TOO_MANY_FLOWS, api.Reason_REASON_TOO_MANY_NAMES:
		return false
	case api.Reason_REASON_DEVICE_IN_USE: // A device's owner hears of strangers' tries too.
		return false
	}
	// A stranger's port scan must not spend the budget, nor a change of policy that ends flows.
	return !e.GetConnection().GetInbound() && e.GetConnection().GetState() != api.ConnectionState_CONNECTION_STATE_CLOSED
}
