package exporters

import (
	"maps"
	"slices"

	"github.com/palisade-sandbox/palisade/api"
)

// maxSandboxes bounds the cache of sandboxParts.
const maxSandboxes = 4096

// sandboxParts is what all of a sandbox's events have in common, encoded. Each
// part is a run of attributes for one object, each with a comma before it.
type sandboxParts struct {
	policy, actor, metadata, unmapped string
}

func (o *ocsf) partsOf(event *api.Event) *sandboxParts {
	parts := o.sandboxes[event.Sandbox]
	if parts == nil {
		if len(o.sandboxes) == maxSandboxes {
			clear(o.sandboxes)
		}
		parts = encodeSandbox(event.Sandbox)
		o.sandboxes[event.Sandbox] = parts
	}
	if event.GetEnded() != nil {
		delete(o.sandboxes, event.Sandbox)
	}
	return parts
}

func encodeSandbox(sandbox *api.Sandbox) *sandboxParts {
	if sandbox == nil {
		return &sandboxParts{}
	}
	var policy, actor, metadata, unmapped line
	policy.text(`,"policy":{"name":`, sandbox.PolicyName)
	policy.text(`,"version":`, sandbox.PolicyVersion)
	policy.raw(`}`)
	unmapped.text(`,"sandbox":{"id":`, sandbox.Id)
	unmapped.optional(`,"instance":`, []byte(sandbox.Instance))
	unmapped.raw(`}`)

	label := func(to *line, key, before, after string) {
		if value := sandbox.Labels[key]; value != "" {
			to.text(before, value)
			to.raw(after)
		}
	}
	label(&actor, "agent", `,"app_uid":`, ``)
	label(&actor, "session", `,"session":{"uid":`, `}`)
	label(&actor, "user", `,"user":{"uid":`, `}`)
	label(&metadata, "tenant", `,"tenant_uid":`, ``)
	if len(sandbox.Labels) > 0 {
		metadata.raw(`,"labels":[`)
		for i, key := range slices.Sorted(maps.Keys(sandbox.Labels)) {
			metadata.text(comma(i), key+"="+sandbox.Labels[key])
		}
		metadata.raw(`]`)
	}
	return &sandboxParts{
		policy: string(policy.buf), actor: string(actor.buf),
		metadata: string(metadata.buf), unmapped: string(unmapped.buf),
	}
}
