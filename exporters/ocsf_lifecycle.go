package exporters

import "github.com/palisade-sandbox/palisade/api"

// app writes what an Application Lifecycle event is about.
func (o *ocsf) app(sandbox *api.Sandbox) {
	if sandbox == nil {
		o.raw(`,"app":{"name":"agent"}`)
		return
	}
	o.text(`,"app":{"name":"sandbox","uid":`, sandbox.Id)
	o.raw(`}`)
}

// caller writes a caller as a process.
func (o *ocsf) caller(c *api.Caller) {
	o.int(`{"pid":`, int64(c.Pid))
	if len(c.Program) > 0 {
		o.bytes(`,"name":`, baseName(c.Program))
		o.file(`,"file":`, c.Program, regularFile)
	}
	o.int(`,"user":{"uid":"`, int64(c.Uid))
	o.raw(`"`)
	o.optional(`,"name":`, []byte(c.User))
	o.raw(`}}`)
}

func (o *ocsf) ended(ended *api.Ended) {
	if ended != nil && ended.ExitCode != nil {
		o.int(`,"exit_code":`, int64(*ended.ExitCode))
	}
	if cause := ended.GetCause(); cause != api.EndCause_END_CAUSE_UNSPECIFIED {
		o.word(`,"cause":`, endCauses.of(cause))
	}
	totals := ended.GetTotals()
	o.uint(`,"totals":{"events":`, totals.GetEvents())
	o.uint(`,"denied":`, totals.GetDenied())
	o.uint(`,"killed":`, totals.GetKilled())
	o.uint(`,"audited":`, totals.GetAudited())
	o.uint(`,"findings":`, totals.GetFindings())
	o.uint(`,"lost":`, totals.GetLost())
	if totals != nil && totals.EgressBytes != nil {
		o.uint(`,"egress_bytes":`, *totals.EgressBytes)
	}
	o.raw(`}`)
}

func (o *ocsf) manifest(m *api.Manifest) {
	o.text(`,"manifest":{"boundary":`, m.GetBoundary())
	o.text(`,"kernel":`, m.GetKernel())
	o.optional(`,"vmm":`, []byte(m.GetVmm()))
	if devices := m.GetDevices(); len(devices) > 0 {
		o.raw(`,"devices":[`)
		for i, device := range devices {
			o.pciDevice(comma(i), device)
		}
		o.raw(`]`)
	}
	o.raw(`,"controls":[`)
	for i, control := range m.GetControls() {
		o.raw(comma(i))
		o.text(`{"name":`, control.GetName())
		if where := control.GetWhere(); where != api.Source_SOURCE_UNSPECIFIED {
			o.word(`,"where":`, sources.of(where))
		}
		o.word(`,"state":`, spaced(controlStates.of(control.GetState())))
		o.optional(`,"reason":`, []byte(control.GetReason()))
		o.raw(`}`)
	}
	o.raw(`],"uncovered":[`)
	for i, channel := range m.GetUncovered() {
		o.text(comma(i), channel)
	}
	o.raw(`]}`)
}
