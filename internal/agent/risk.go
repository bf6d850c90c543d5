package agent

import (
	"fmt"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies"
)

// riskShortfall says why a boundary of the given class doesn't serve p's risk,
// and what would. It returns nothing if it does.
func riskShortfall(p *policies.Policy, class string) (shortfall, remedy string) {
	// A microVM would serve high if its VMM were confined, which it isn't here.
	served := []string{"low"}
	if slices.Contains([]string{"container", "userspace-kernel", "emulated-vm", "microvm", "microvm-iommu"}, class) {
		served = append(served, "medium")
	}
	if slices.Contains(served, p.Risk()) {
		return "", ""
	}
	shortfall = fmt.Sprintf("policy %s has risk %s, and the boundary (%s) serves only %s", p.Name(), p.Risk(), class, strings.Join(served, " and "))
	if p.Risk() == "high" {
		return shortfall, "high needs a KVM microVM with a confined VMM, which this build doesn't provide: lower the risk"
	}
	return shortfall, "use a container or a VM, such as run's --boundary vm"
}
