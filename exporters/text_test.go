package exporters_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
)

func TestTextLines(t *testing.T) {
	audited := sample.Deny()
	audited.Audited = true
	noRule := &api.Verdict{Action: api.Action_ACTION_DENY, Reason: api.Reason_REASON_NO_RULE, Rule: "default"}
	protected := &api.Verdict{Action: api.Action_ACTION_DENY, Reason: api.Reason_REASON_SELF_PROTECTION, Rule: "default"}
	inbound := sample.Connection(api.ConnectionState_CONNECTION_STATE_REFUSED)
	inbound.GetConnection().Inbound = true

	var out strings.Builder
	export(t, exporters.NewText(&out),
		sample.Judged(sample.Started(), nil),
		sample.Judged(sample.Read("/allowed"), sample.Verdict(api.Action_ACTION_ALLOW, api.Reason_REASON_RULE)),
		sample.Judged(sample.Read("/etc/shadow"), sample.Deny()),
		sample.Judged(sample.Read("/secret"), sample.Verdict(api.Action_ACTION_KILL, api.Reason_REASON_RULE)),
		sample.Judged(sample.Exec(), audited),
		sample.Judged(sample.Syscall("bpf"), protected),
		sample.Judged(sample.Connection(api.ConnectionState_CONNECTION_STATE_REFUSED), noRule),
		sample.Judged(sample.Connection(api.ConnectionState_CONNECTION_STATE_CLOSED), audited),
		sample.Judged(inbound, sample.Verdict(api.Action_ACTION_DENY, api.Reason_REASON_WRONG_PORT)),
		sample.Judged(sample.Read("/a by /bin/sh\n\x1b[2J\u202e\xff"), noRule),
		sample.Judged(sample.Read("/"+strings.Repeat("a", 4000)+"z"), noRule),
		sample.Judged(sample.Finding(api.FindingKind_FINDING_KIND_GUEST_STREAM, "it said \"\a\""), nil),
	)
	equal(t, "lines", out.String(), `palisade: denied read /etc/shadow by /usr/bin/cat (rule agent.yaml:7)
palisade: killed /usr/bin/cat for read /secret (rule agent.yaml:7)
palisade: would deny exec /usr/bin/cat by sh [/usr/bin/dash] (rule agent.yaml:7)
palisade: denied syscall bpf by /usr/bin/cat (self protection)
palisade: denied tcp to 192.0.2.1:443 (no rule allows it)
palisade: denied tcp from 10.0.0.2 to 192.0.2.1:443 (wrong port, rule agent.yaml:7)
palisade: denied read "/a by /bin/sh\n\x1b[2J\u202e\xff" by /usr/bin/cat (no rule allows it)
palisade: denied read /`+strings.Repeat("a", 79)+"..."+strings.Repeat("a", 79)+`z by /usr/bin/cat (no rule allows it)
palisade: finding (guest stream): it said "\a"
`)
}

func TestTextFoldsRepeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		text, event := exporters.NewText(&out, exporters.WithCRLF()), sample.Judged(sample.Read("/a"), sample.Deny())
		for range 101 {
			export(t, text, event) // flushes each time
		}
		time.Sleep(time.Second)
		export(t, text)
		export(t, text, event)
		time.Sleep(5 * time.Second)
		export(t, text, event, event, event, sample.Judged(sample.Ended(), nil))

		const line = "palisade: denied read /a by /usr/bin/cat (rule agent.yaml:7)"
		equal(t, "lines", strings.Split(out.String(), "\r\n"),
			[]string{line, line + " [1 more]", line + " [99 more]", line + " [1 more]", line, line + " [2 more]", ""})
	})
}

func TestTextShowsAKillInAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events []*api.Event
		for i := range 1000 {
			events = append(events, sample.Judged(sample.Read(fmt.Sprint("/", i)), sample.Deny()))
		}
		var out strings.Builder
		export(t, exporters.NewText(&out), append(events, sample.Judged(sample.Read("/k"), sample.Verdict(api.Action_ACTION_KILL, api.Reason_REASON_RULE)))...)
		equal(t, "lines after the first 20", strings.Split(out.String(), "\n")[20:], []string{
			"palisade: killed /usr/bin/cat for read /k (rule agent.yaml:7)",
			"palisade: 980 more not shown; --events FILE records every one",
			"",
		})
	})
}
