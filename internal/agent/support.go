package agent

import (
	"fmt"
	"net/netip"

	"github.com/palisade-sandbox/palisade/policies"
)

// supports returns why the sandbox can't be held to all of p, if it can't.
func (r *record) supports(p *policies.Policy) error {
	if keys := keysAmong(p, "files", "exec", "syscalls", "trace", "limits.processes"); r.NoLSM != "" && len(keys) > 0 {
		kernel, remedy := "this host's kernel", ""
		switch {
		case r.Guest != "" && r.Launch != nil:
			kernel, remedy = "the guest's kernel", "; or give --kernel one that has it"
		case r.Guest != "":
			kernel = "the guest's kernel"
		case r.Launch != nil:
			remedy = "; or use --boundary vm, which enforces them in a kernel of its own"
		}
		return fmt.Errorf("%s can't enforce %s: %s%s", kernel, describeKeys(keys), r.NoLSM, remedy)
	}
	if r.NoLink != "" {
		keys := keysAmong(p, "egress", "ingress", "limits.egressBytes")
		if p.OnBreach() == "isolate" {
			keys = append(keys, keysAmong(p, "onBreach")...)
		}
		if len(keys) > 0 {
			return fmt.Errorf("the sandbox has no link on which to enforce %s: %s; give it a link of its own, or name one with --link", describeKeys(keys), r.NoLink)
		}
	} else if err := requireResolver(p, r.workingResolvers()); err != nil {
		return err
	}
	if shortfall, remedy := riskShortfall(p, r.Boundary); shortfall != "" && !r.AcceptWeaker {
		return fmt.Errorf("%s; %s, or pass --accept-weaker-boundary", shortfall, remedy)
	}
	return nil
}

func (r *record) workingResolvers() []netip.Addr {
	if r.NoResolver {
		return nil
	}
	return r.Resolvers
}
