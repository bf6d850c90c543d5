package sinks

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters"
	"github.com/palisade-sandbox/palisade/exporters/internal/sample"
	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/config"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
)

// largest returns an event with as much as the sensor lets through, of the bytes that take the most room in JSON.
func largest() *api.Event {
	event, odd := sample.Exec(), func(n int) []byte { return bytes.Repeat([]byte{1}, n) }
	exec := event.GetExec()
	exec.Path, exec.Cwd, exec.Argv = odd(4096), odd(4096), [][]byte{odd(64<<10 - 1)}
	exec.Process.Path, exec.Process.Cwd, exec.Process.Argv = exec.Path, exec.Cwd, exec.Argv
	for p, depth := exec.Process, 0; depth < 16; p, depth = p.Parent, depth+1 {
		p.Parent = &api.Process{Pid: 1, Path: exec.Path, Argv: exec.Argv}
	}
	event.Process = exec.Process.Parent
	return event
}

// fill gives the spool every kind of event, every byte, text that looks like each protocol's framing, and the largest event.
func (r *rig) fill() (events []*api.Event) {
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(i)
	}
	events = sample.All()
	for _, text := range []string{string(every), "a\nb\r\n", "\\x41 \u2028\uFEFF\U0001F600", "\n{\"delete\":{\"_id\":\"1\"}}\n", `"}{"event":"forged`, "\n9 <0>1 - x"} {
		events = append(events, sample.Judged(sample.Read("/"+text), sample.Deny()))
	}
	events = append(events, sample.Judged(largest(), nil), sample.Judged(sample.Ended(), nil))
	for i, event := range events {
		event.Uid, event.TimeUnixNano = fmt.Sprint("e", i), time.Now().UnixNano()
		r.Spool.Append(event)
	}
	must(r.t, r.Spool.Flush())
	return events
}

// sameJSON doesn't mind the order of keys, which a receiver that parses events may change.
func sameJSON(a, b string) bool {
	var x, y any
	return a == b || json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

// roundTrip checks that a sink's receiver has each event, and nothing else. One that is over the sink's limit must be cut to it, and say so.
func roundTrip(t *testing.T, c config.Sink, readBack func(count int) []string) (cut int) {
	t.Helper()
	r := newRig(t, spool.Options{})
	events := r.fill()
	sink := r.run(c)
	if status := sink.settles(uint64(len(events))); status.Notices.Delivered != uint64(len(events)) {
		t.Fatalf("of %d events: %v", len(events), status)
	}
	lines := map[string]string{}
	for _, line := range readBack(len(events)) {
		var e ocsftest.Event
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Fatalf("%v: %.300q", err, line)
		}
		lines[e.Metadata.UID] = line
	}
	if len(lines) != len(events) {
		t.Errorf("it has %d events of %d", len(lines), len(events))
	}
	for _, event := range events {
		got, want := lines[event.Uid], strings.TrimSuffix(string(exporters.NewEncoder().Append(nil, event)), "\n")
		if len(want) > sink.config.MaxEventBytes {
			cut++
			if e := ocsftest.Read(t, []byte(got+"\n"))[0]; !e.Metadata.IsTruncated || len(got) > sink.config.MaxEventBytes || e.Process.CmdLine == "" {
				t.Errorf("%d bytes became %d: %.300s", len(want), len(got), got)
			}
		} else if !sameJSON(got, want) {
			t.Errorf("\n got %.2000s\nwant %.2000s", got, want)
		}
	}
	return cut
}

func wantCut(t *testing.T, got, want int) {
	t.Helper()
	if got != want {
		t.Errorf("%d events were cut, want %d", got, want)
	}
}

func clientTLS(certificates string) *config.TLS {
	return &config.TLS{CAFile: certificates + "/ca.pem", CertFile: certificates + "/client.pem", KeyFile: certificates + "/client.key"}
}

func splitLines(text string) []string { return strings.Split(strings.TrimSuffix(text, "\n"), "\n") }

func readFile(name string) string {
	data, _ := os.ReadFile(name) // one that is missing has no lines
	return string(data)
}

func TestFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "new", "events.jsonl")
	wantCut(t, roundTrip(t, config.Sink{Type: "file", Path: path}, func(int) []string { return splitLines(readFile(path)) }), 0)
}

// receive starts one of tools/receivers.
func receive(t *testing.T, args ...string) (address, certificates string, printed *output) {
	address, port := freeAddress()
	certificates = siem.Certificates(t)
	args = append([]string{"-port", port, "-certificates", certificates}, args...)
	return address, certificates, serve(t, address, exec.Command(os.Getenv(receiversVariable), args...))
}

// collected returns the bodies of the records that the collector has, once it has so many, and checks that each has its event's time.
func collected(t *testing.T, printed *output, resource string) func(int) []string {
	return func(count int) (bodies []string) {
		until(t, "the records", func() bool { return strings.Count(printed.String(), "\n") > count })
		for _, line := range splitLines(printed.String())[1:] {
			var record struct {
				Body, Resource string
				UnixNano       int64
			}
			var event ocsftest.Event
			must(t, json.Unmarshal([]byte(line), &record))
			must(t, json.Unmarshal([]byte(record.Body), &event))
			if off := time.Unix(0, record.UnixNano).Sub(time.UnixMilli(event.Time)); off.Abs() > time.Millisecond || !strings.Contains(record.Resource, resource) {
				t.Fatalf("got %.500s", line)
			}
			bodies = append(bodies, record.Body)
		}
		return bodies
	}
}

func TestOTLP(t *testing.T) {
	t.Parallel()
	address, certificates, printed := receive(t, "otlp")
	c := config.Sink{Type: "otlp", URL: "https://" + address, TLS: clientTLS(certificates)}
	wantCut(t, roundTrip(t, c, collected(t, printed, "service.name:palisade")), 0)

	for cause, files := range map[string]*config.TLS{"unknown authority": nil, "certificate required": {CAFile: c.TLS.CAFile}} {
		r := newRig(t, spool.Options{})
		r.deny("a", "/a")
		c.TLS = files
		r.run(c)
		r.failed(cause)
	}
}

func TestSplunk(t *testing.T) {
	t.Parallel()
	address, certificates, printed := receive(t, "splunk")
	c := config.Sink{Type: "splunk", URL: "https://" + address, TokenFile: secretFile(t, "t"), Index: "sec", TLS: clientTLS(certificates), MaxEventBytes: 2 << 20}
	wantCut(t, roundTrip(t, c, collected(t, printed, "com.splunk.index:sec com.splunk.source:palisade com.splunk.sourcetype:palisade:ocsf")), 0)
}

func TestKafka(t *testing.T) {
	t.Parallel()
	address, certificates, _ := receive(t, "kafka")
	c := config.Sink{Type: "kafka", Brokers: []string{address}, Topic: "events", TLS: clientTLS(certificates), MaxEventBytes: 2 << 20}
	wantCut(t, roundTrip(t, c, func(count int) (values []string) {
		kcat := exec.Command("kcat", "-C", "-q", "-c", fmt.Sprint(count), "-b", address, "-t", "events", "-f", "%k %s\n")
		for _, setting := range []string{
			"security.protocol=ssl", "ssl.ca.location=" + c.TLS.CAFile, "ssl.certificate.location=" + c.TLS.CertFile, "ssl.key.location=" + c.TLS.KeyFile,
		} {
			kcat.Args = append(kcat.Args, "-X", setting)
		}
		var complaints bytes.Buffer
		kcat.Stderr = &complaints
		defer time.AfterFunc(time.Minute, func() { _ = kcat.Process.Kill() }).Stop()
		printed, err := kcat.Output()
		if err != nil {
			t.Fatalf("kcat: %v: %s", err, &complaints)
		}
		for _, line := range splitLines(string(printed)) {
			values = append(values, strings.TrimPrefix(line, sample.Sandbox.Id+" "))
		}
		return values
	}), 0)
}

func TestKafkaLogin(t *testing.T) {
	t.Parallel()
	address, certificates, _ := receive(t, "-password", "pw", "kafka")
	c := config.Sink{Type: "kafka", Brokers: []string{address}, Topic: "events", Username: "palisade", PasswordFile: secretFile(t, "wrong"), TLS: clientTLS(certificates)}
	r := newRig(t, spool.Options{})
	r.deny("a", "/a")
	sink := r.run(c)
	r.failed("")
	must(t, os.WriteFile(c.PasswordFile, []byte("pw"), 0o600))
	if status := sink.settles(1); status.Actions.Delivered != 1 {
		t.Errorf("once it has the right password: %v", status)
	}
}

// rsyslog starts one, which writes each message's text to the file that is returned, if its header is as it should be.
func rsyslog(t *testing.T, address, port, certificates, settings string) string {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/conf", fmt.Appendf(nil, `
		global(workDirectory=%[1]q defaultNetstreamDriverCAFile="%[2]s/ca.pem"
			defaultNetstreamDriverCertFile="%[2]s/server.pem" defaultNetstreamDriverKeyFile="%[2]s/server.key" %[4]s)
		module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="x509/certvalid" maxFrameSize="4194304")
		input(type="imtcp" address="127.0.0.1" port=%[3]q)
		template(name="text" type="string" string="%%msg%%\n")
		if $app-name == "palisade" and $protocol-version == "1" and $syslogfacility-text == "local0" and $msg contains $msgid
		then action(type="omfile" file="%[1]s/out" template="text")`, dir, certificates, port, settings), 0o600))
	modules, err := filepath.Glob(siem.Unpacked(t, "usr/lib") + "/*/rsyslog")
	must(t, err)
	serve(t, address, exec.Command(siem.Unpacked(t, "usr/sbin/rsyslogd"), "-n", "-iNONE", "-f", dir+"/conf", "-M", modules[0]+"/"))
	return dir + "/out"
}

func TestSyslog(t *testing.T) {
	t.Parallel()
	certificates := siem.Certificates(t)
	for _, limit := range []struct {
		bytes, cut int
		settings   string
	}{{0, 1, ""}, {2 << 20, 0, `maxMessageSize="3m"`}} {
		address, port := freeAddress()
		out := rsyslog(t, address, port, certificates, limit.settings)
		c := config.Sink{Type: "syslog", Address: address, TLS: clientTLS(certificates), MaxEventBytes: limit.bytes}
		wantCut(t, roundTrip(t, c, func(count int) []string {
			until(t, "the messages", func() bool { return strings.Count(readFile(out), "\n") >= count })
			return splitLines(readFile(out))
		}), limit.cut)
	}
}

// A receiver that turns a client away does so after the handshake, so the writes succeed.
func TestSyslogThatRefusesTheClientGetsEverythingLater(t *testing.T) {
	t.Parallel()
	address, port := freeAddress()
	certificates, strangers := siem.Certificates(t), siem.Certificates(t)
	out, files := rsyslog(t, address, port, certificates, ""), clientTLS(strangers)
	files.CAFile = certificates + "/ca.pem"
	r := newRig(t, spool.Options{})
	r.deny("a", "/a", "/b")
	sink := r.run(config.Sink{Type: "syslog", Address: address, TLS: files})
	until(t, "an attempt", func() bool { status := sink.Status(); return status.Failure != "" || status.Actions.Delivered > 0 })
	for _, name := range []string{"/client.pem", "/client.key"} {
		must(t, os.Rename(certificates+name, strangers+name))
	}
	if status := sink.Status(); status.Failure == "" && readFile(out) == "" {
		t.Fatalf("it takes events for delivered that were refused: %v", status)
	}
	until(t, "the messages", func() bool { return strings.Count(readFile(out), "\n") == 2 })
}
