package fleet

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/lab/siem"
	"github.com/palisade-sandbox/palisade/internal/statedir"
)

// unhook takes off the program that judges what the sandbox sends.
func (b *box) unhook() {
	b.world.t.Helper()
	harness.Must(b.world.t, b.world.Net.Do(func() error {
		device, err := netlink.LinkByName(b.Link)
		if err != nil {
			return err
		}
		// Before Linux 6.6 it is a filter.
		if filters, _ := netlink.FilterList(device, netlink.HANDLE_MIN_INGRESS); len(filters) > 0 {
			return netlink.FilterDel(filters[0])
		}
		chain, err := link.QueryPrograms(link.QueryOptions{Target: device.Attrs().Index, Attach: ebpf.AttachTCXIngress})
		if err != nil || len(chain.Programs) != 1 {
			return errors.Join(errors.New("the link doesn't have one program"), err)
		}
		id, _ := chain.Programs[0].LinkID()
		attachment, err := link.NewFromID(id)
		if err != nil {
			return err
		}
		defer attachment.Close()
		return attachment.Detach()
	}))
}

func TestARemovedAttachmentIsReportedAndRepaired(t *testing.T) {
	w := start(t)
	watched, unwatched, unplugged := w.attach("watched", "base"), w.attach("unwatched", "base"), w.attach("unplugged", "base")
	harness.Must(t, w.Net.Do(func() error {
		return netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: unplugged.Link}})
	}))
	kept := watched.connect(open)
	watched.unhook()
	holds(t, w.AwaitEvent("finding.tampering", "watched").Message, "was missing", "put right")
	watched.reaches(open)
	kept.goesOn()

	w.KillAgent()
	unwatched.unhook()
	w.StartAgent()
	unwatched.reaches(open)
	holds(t, w.AwaitEvent("finding.tampering", "unwatched").Message, "was missing")
	// A link that was deleted can't be repaired, and what replaces it is not guarded.
	holds(t, w.AwaitEvent("finding.degraded", "unplugged").Message, "deleted")
	holds(t, w.Do("inspect", "unplugged"), "degraded")
	unplugged.Attach("base").Fails("deleted")
	if tampering := daemon.WithCode(w.Events("unplugged"), "finding.tampering"); len(tampering) > 0 || strings.Contains(w.Do("inspect", "watched"), "degraded") {
		t.Errorf("want neither tampering nor another sandbox degraded: %s", tampering)
	}
}

func TestPinsThatWereRemovedAreReported(t *testing.T) {
	w := start(t)
	b := w.attach("job", "base")
	w.KillAgent()
	harness.Must(t, statedir.RemovePins(filepath.Join(w.StateDir, statedir.PinsName)))
	w.StartAgent()
	holds(t, w.only("finding.tampering", "job").Message, "attach it again")
	w.ended("job", "lost")
	b.Attach("base").Succeeds()
	b.reaches(open)
}

// deny has it refused count ports, from first on.
func (b *box) deny(first, count int) {
	b.world.t.Helper()
	for port := first; port < first+count; port++ {
		if !b.refused(port) {
			b.world.t.Fatalf("%s was not refused port %d", b.ID, port)
		}
	}
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	harness.Must(t, errors.Join(os.Mkdir(w.StateDir, 0o700), syscall.Mount("small", w.StateDir, "tmpfs", 0, "size=1m,mode=0700")))
	w.StartAgent()
	b := w.attach("job", "base")
	filler := filepath.Join(w.StateDir, "filler")
	if err := os.WriteFile(filler, make([]byte, 2<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}

	const count = 100
	b.deny(1000, count)
	equal(t, "denials in memory", []int{len(w.Events("job", "--denied"))}, count)
	late := w.attach("late", "base")
	w.Do("isolate", "late", "later", "--hold")
	are(isolated, late)
	w.Agent().Await("no space left")

	// What was only in memory goes with the agent. The next starts on the full disk.
	w.KillAgent()
	b.deny(2000, count)
	w.StartAgent()
	equal(t, "live", w.live(), "job", "late")
	are(isolated, late, w.attach("later", "base"))
	b.deny(3000, count)

	harness.Must(t, os.Remove(filler))
	loss := w.AwaitEvent("finding.loss", "job")
	siem.Detects(t, "events-lost", loss)
	lost := int(loss.Unmapped.Lost)
	w.Until("the holds' file", func() bool { _, err := os.Stat(filepath.Join(w.StateDir, "holds.json")); return err == nil })
	w.StopAgent()
	stored := deniedPorts(w.Events("job"))
	first := slices.Index(stored, 2000)
	if len(stored)-first != 2*count || first+lost != count || len(slices.Compact(slices.Sorted(slices.Values(stored)))) != len(stored) {
		t.Errorf("%d were reported as lost, and these were stored: %v", lost, stored)
	}
}

func TestADamagedSpool(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"torn":    func(data []byte) []byte { return data[:len(data)-150] },
		"corrupt": func(data []byte) []byte { clear(data[len(data)/2:][:150]); return data },
	} {
		t.Run(name, func(t *testing.T) {
			w := start(t)
			b := w.attach("job", "base")
			const count = 30
			b.deny(1000, count)
			equal(t, "denials", []int{len(w.Events("job", "--denied"))}, count)
			w.KillAgent()
			files, err := filepath.Glob(filepath.Join(w.StateDir, "spool", "*-*.v1"))
			harness.Must(t, err)
			data, err := os.ReadFile(files[len(files)-1])
			harness.Must(t, err)
			harness.Must(t, errors.Join(os.WriteFile(files[len(files)-1], damage(data), 0o600),
				os.WriteFile(filepath.Join(w.StateDir, "checkpoint.json"), []byte(`{"version":1,"cont`), 0o600)))
			left := len(w.Events("job", "--denied"))
			if left == count || left < count-5 {
				t.Fatalf("%d of %d denials can be read", left, count)
			}

			b.deny(2000, count)
			w.StartAgent()
			w.Until("the report of the damage", func() bool { return strings.Contains(w.Do("events"), "a spool file was damaged") })
			b.reaches(open)
			w.Do("stop", "job")
			equal(t, "denials", []int{len(w.Events("job", "--denied"))}, left+count+2)
			w.only("sandbox.started", "job")
			equal(t, "lost", []int{int(w.only("sandbox.ended", "job").Unmapped.Totals.Lost)}, count-left)
		})
	}
}
