package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/policies"
	"github.com/palisade-sandbox/palisade/vmm"
)

// Limits on labels, which every event repeats.
const (
	maxLabels     = 64
	maxLabelBytes = 1024
)

// Spec describes a sandbox to launch.
type Spec struct {
	Policy *policies.Policy
	Labels map[string]string
	// AcceptWeakerBoundary lets the sandbox start in a boundary that doesn't
	// serve the policy's risk, at the price of a finding.
	AcceptWeakerBoundary bool
	// Resolvers are the sandbox's DNS servers; by default, the host's upstream ones.
	Resolvers []netip.Addr
	// Ports are the host's ports that lead to the sandbox.
	Ports []network.Port

	// Machine is the boundary to build. Its link, resolvers, cgroups, host name
	// and callbacks are the agent's to fill in.
	Machine vmm.Spec
	// Command is the workload. Its terminal is the agent's to fill in.
	Command vmm.Command
}

// ParseLabels turns a list of KEY=VALUE into labels.
func ParseLabels(pairs []string) (map[string]string, error) {
	if len(pairs) > maxLabels {
		return nil, fmt.Errorf("%d labels were given, and the limit is %d", len(pairs), maxLabels)
	}
	labels := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		_, repeated := labels[key]
		switch {
		case len(pair) > maxLabelBytes:
			return nil, fmt.Errorf("label %.20q... is longer than %d bytes", pair, maxLabelBytes)
		case !ok || key == "":
			return nil, fmt.Errorf("label %q is not KEY=VALUE", pair)
		case !utf8.ValidString(pair) || strings.ContainsFunc(pair, unicode.IsControl):
			return nil, fmt.Errorf("label %q must be UTF-8 text without control characters", pair)
		case repeated:
			return nil, fmt.Errorf("label %q is given twice", key)
		}
		labels[key] = value
	}
	return labels, nil
}

// ParseEnvironment turns a list of NAME=VALUE and NAME into an environment. A
// bare name takes this process's value, and is left out if there is none. Of
// two settings of a name, the later wins.
func ParseEnvironment(settings []string) ([]string, error) {
	var env []string
	places := map[string]int{}
	for _, setting := range settings {
		name, value, ok := strings.Cut(setting, "=")
		if name == "" {
			// The value may be a secret, so it isn't quoted.
			return nil, errors.New("an environment variable has no name; give NAME=VALUE or NAME")
		}
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				continue
			}
		}
		if _, seen := places[name]; !seen {
			places[name] = len(env)
			env = append(env, "")
		}
		env[places[name]] = name + "=" + value
	}
	return env, nil
}
