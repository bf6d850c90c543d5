package agent

import (
	"fmt"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/policies"
)

// riskShortfall says why the sandbox's boundary doesn't serve p's risk, and what would. It returns nothing if it does.
func (r *record) riskShortfall(p *policies.Policy) (shortfall, remedy string) {
	served, hardware := []string{"low"}, r.Boundary == "microvm" || r.Boundary == "microvm-iommu"
	if hardware || slices.Contains([]string{"container", "userspace-kernel", "emulated-vm"}, r.Boundary) {
		served = append(served, "medium")
	}
	if hardware && r.VM.Unconfined == "" || slices.Contains(served, p.Risk()) {
		return "", ""
	}
	shortfall = fmt.Sprintf("policy %s has risk %s, and the boundary (%s) serves only %s", p.Name(), p.Risk(), r.Boundary, strings.Join(served, " and "))
	for _, d := range r.Devices {
		if problems := d.GetProblems(); len(problems) > 0 && r.VM != nil {
			return shortfall, fmt.Sprintf("device %s is not safe: %s", d.GetAddress(), problems[0])
		}
	}
	switch {
	case hardware:
		return shortfall, "high needs a confined VMM, and " + r.VM.Unconfined + "; put that right"
	case p.Risk() == "high":
		return shortfall, "high needs a KVM microVM with a confined VMM: use a host where KVM works"
	}
	return shortfall, "use a container or a VM, such as run's --boundary vm"
}
