package launcher

import (
	"errors"
	"os"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/network"
	"github.com/palisade-sandbox/palisade/vmm"
)

// Spec describes a sandbox to launch.
type Spec struct {
	Policy *api.PolicySource
	Labels map[string]string
	// AcceptWeakerBoundary lets the sandbox start in a boundary that doesn't
	// serve the policy's risk, at the price of a finding.
	AcceptWeakerBoundary bool
	// Resolvers are the sandbox's DNS servers; by default, the agent's.
	Resolvers []string
	// Ports are the host's ports that lead to the sandbox.
	Ports []network.Port

	// Machine is the boundary to build. Its link, resolvers, cgroups, host name,
	// devices and sensor's socket are Run's to fill in.
	Machine vmm.Spec
	// Command is the workload. Its terminal is Run's to fill in.
	Command vmm.Command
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
