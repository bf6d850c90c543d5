package summary

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
)

// maxNotices holds for findings, and again for the rest.
const maxNotices = 64

// Notice is something other than a denial that can explain a failure.
type Notice struct {
	Sandbox string `json:"sandbox,omitempty"`
	Text    string `json:"text"`
	Count   uint64 `json:"count"`
}

// notices keeps the latest of each sort, the newest first.
type notices struct{ findings, others []Notice }

func (n *notices) add(e *api.Event) {
	list, text := &n.others, ""
	switch body := e.Body.(type) {
	case *api.Event_Finding:
		// Losses are summed up instead.
		if kind := body.Finding.GetKind(); kind != api.FindingKind_FINDING_KIND_LOSS {
			list, text = &n.findings, strings.ReplaceAll(word(kind, "FINDING_KIND_"), "_", " ")+": "+body.Finding.GetDetail()
		}
	case *api.Event_Change:
		if e.Sandbox != nil {
			text = describeChange(body.Change)
		}
	case *api.Event_Ended:
		text = "ended: " + word(body.Ended.GetCause(), "END_CAUSE_")
		if body.Ended != nil && body.Ended.ExitCode != nil {
			text += fmt.Sprint(", exit code ", body.Ended.GetExitCode())
		}
	}
	if text == "" {
		return
	}
	added := Notice{e.Sandbox.GetId(), text, 1}
	if i := slices.IndexFunc(*list, func(old Notice) bool { return old.Sandbox == added.Sandbox && old.Text == text }); i >= 0 {
		added.Count += (*list)[i].Count
		*list = slices.Delete(*list, i, i+1)
	}
	*list = slices.Insert((*list)[:min(len(*list), maxNotices-1)], 0, added)
}

func describeChange(c *api.Change) string {
	who := "the agent"
	if caller := c.GetCaller(); caller != nil {
		who = cmp.Or(caller.LoginUser, caller.User, fmt.Sprint("uid ", caller.Uid))
	}
	text := word(c.GetKind(), "CHANGE_KIND_") + " by " + who
	if c.GetDetail() != "" {
		text += ": " + c.Detail
	}
	if c.GetReason() != "" {
		text += " (" + c.Reason + ")"
	}
	return text
}
