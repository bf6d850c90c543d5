package enforcer

import (
	"github.com/palisade-sandbox/palisade/internal/bpf"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// maxOpenings is a sandbox's quota of ClientHellos and request heads that are
// begun and not yet acknowledged. Each takes 16 KiB while it lasts.
const maxOpenings = 1024

// prepareInspection readies the stages that read a flow's first message, if the policy has any read.
func (s *Sandbox) prepareInspection(policy table.Network) error {
	if !policy.Inspects() {
		return nil
	}
	objects, err := loadStage(s, "inspection", bpf.LoadInspect, func(o *bpf.InspectObjects) stagePrograms {
		return stagePrograms{bpf.NetworkStageSTAGE_INSPECT_OUT: o.InspectOut, bpf.NetworkStageSTAGE_INSPECT_IN: o.InspectIn}
	})
	if err != nil {
		return err
	}
	return s.addTable("opening_tables", objects.OpeningTables, maxOpenings)
}
