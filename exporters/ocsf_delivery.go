package exporters

import "github.com/palisade-sandbox/palisade/api"

func (o *ocsf) loss(finding *api.Finding) {
	o.uint(`,"lost":`, finding.Lost)
	o.word(`,"loss":{"stage":`, lossStages.of(finding.Stage))
	o.optional(`,"sink":`, []byte(finding.Sink))
	if finding.OfNotices {
		o.raw(`,"of_notices":true`)
	}
	o.raw(`}`)
}

func (o *ocsf) heartbeat(beat *api.Heartbeat) {
	o.int(`,"sandboxes":`, int64(beat.Sandboxes))
	o.raw(`,"sinks":[`)
	for i, sink := range beat.Sinks {
		o.raw(comma(i))
		o.text(`{"name":`, sink.GetName())
		o.optional(`,"failure":`, []byte(sink.GetFailure()))
		o.outcomes(`,"actions":`, sink.GetActions())
		o.outcomes(`,"notices":`, sink.GetNotices())
		o.raw(`}`)
	}
	o.raw(`]`)
}

func (o *ocsf) outcomes(lead string, counts *api.Outcomes) {
	o.raw(lead)
	o.uint(`{"delivered":`, counts.GetDelivered())
	o.uint(`,"filtered":`, counts.GetFiltered())
	o.uint(`,"lost":`, counts.GetLost())
	o.raw(`}`)
}
