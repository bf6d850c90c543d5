package policies_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

func vmmTable(t testing.TB, files table.VMMFiles) (*policies.Policy, table.Table) {
	t.Helper()
	p, err := policies.ForVMM(files)
	if err != nil {
		t.Fatal(err)
	}
	compiled, err := p.Compile(nil)
	if err != nil {
		t.Fatal(err)
	}
	return p, compiled
}

// rights spells what a table allows on a path: r, w and x.
func rights(compiled table.Table, path string) (letters string) {
	for access, letter := range "rwx" {
		if !compiled.Decide(path, table.Access(access)).Blocks() {
			letters += string(letter)
		}
	}
	return letters
}

func TestVMMPolicy(t *testing.T) {
	own := table.VMMFiles{
		Read: []string{"/vm/kernel", "/vm/odd*name"}, Write: []string{"/vm/disk", "/vm/snapshots/", "/usr/lib/vm/disk"},
		Prefixes: []string{"/run/vsock_", "/run/ports/"},
	}
	p, compiled := vmmTable(t, own)
	for path, want := range map[string]string{
		"/vm/kernel": "r", "/vm/odd*name": "r", "/vm/odd-name": "", "/vm/disk": "rw", "/vm/disk2": "", "/vm": "", "/vm/snapshots/a/b": "rw",
		"/run/vsock_52": "rw", "/run/vsock": "", "/run/ports/1": "rw", "/run/docker.sock": "",
		"/usr/lib/qemu/block-iscsi.so": "rx", "/usr/lib/vm/disk": "rw", "/usr/share/seabios/bios.bin": "r", "/usr/bin/sh": "", "/etc/passwd": "",
		"/dev/kvm": "rw", "/dev/net/tun": "rw", "/dev/vfio/vfio": "rw", "/dev/vfio/1": "", "/dev/sda": "", "/dev/pts/0": "",
		"/proc/42/maps": "r", "/proc/42/mem": "r", "/proc/42/task/43/comm": "rw", "/proc/42/net/tcp": "", "/proc/kallsyms": "",
		"/sys/devices/pci0000:00/0000:00:01.0/resource": "r", "/sys/devices/pci0000:00/0000:00:01.0/resource2_wc": "",
	} {
		if got := rights(compiled, path); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
	for operation, name := range table.OperationNames {
		if denied := compiled.Decision(table.CellOperations + uint32(operation)).Blocks(); denied == (name == "io_uring") {
			t.Errorf("%s is denied: %v", name, denied)
		}
	}
	if compiled.Flags() != table.JudgesFiles|table.JudgesExec || !compiled.Decision(table.CellMemoryExec).Blocks() || !compiled.Decision(table.CellFixedMounts).Blocks() {
		t.Errorf("the header is %x", compiled[:table.CellOperations])
	}

	jailed, compiled := vmmTable(t, table.VMMFiles{Jailed: true})
	for path, want := range map[string]string{"/firecracker": "rw", "/run/api.sock": "rw", "/usr/lib/libgcc_s.so.1": "rx"} {
		if got := rights(compiled, path); got != want {
			t.Errorf("%s in a jail: got %q, want %q", path, got, want)
		}
	}
	slices.Reverse(own.Write)
	if same, _ := vmmTable(t, own); p.Name() != "vmm" || same.Tag() != p.Tag() || jailed.Tag() == p.Tag() || jailed.Version() == p.Version() {
		t.Errorf("%s has the tag %d, %d in another order, and %d in a jail", p.Name(), p.Tag(), same.Tag(), jailed.Tag())
	}
}

func TestVMMPolicyRefusesBadPaths(t *testing.T) {
	long := "/" + strings.Repeat("a", 4000)
	for _, paths := range [][]string{{""}, {"disk"}, {"/a\x00b"}, {long + long}, slices.Repeat([]string{long}, 100)} {
		if _, err := policies.ForVMM(table.VMMFiles{Write: paths}); err == nil || !strings.Contains(err.Error(), "VMM's file") {
			t.Errorf("%.20q: %v", paths[0], err)
		}
	}
}

func TestVMMNeverWritesWhatItMayMap(t *testing.T) {
	r, names := rand.New(rand.NewPCG(3, 4)), []string{"/usr", "/lib", "/li", "/a", "/*", "/**", `/\`, "/é"}
	paths := func(n int) []string {
		list := make([]string, n)
		for i := range list {
			for range 1 + r.IntN(3) {
				list[i] += names[r.IntN(len(names))]
			}
		}
		return list
	}
	for range 60 {
		files := table.VMMFiles{Read: paths(r.IntN(4)), Write: paths(r.IntN(4)), Prefixes: paths(r.IntN(4)), Jailed: r.IntN(5) == 0}
		p, compiled := vmmTable(t, files)
		reference := p.Evaluator(nil)
		for _, tried := range slices.Concat(paths(40), files.Write, files.Prefixes) {
			if got := rights(compiled, tried); strings.Contains(got, "wx") || !files.Jailed && slices.Contains(files.Write, tried) && got != "rw" {
				t.Fatalf("%q has the rights %q under %+v", tried, got, files)
			}
			for access := range table.Access(table.RecordCells) {
				if got, want := compiled.Decide(tried, access), reference.Decide(tried, access); got != want {
					t.Fatalf("%q, access %d: got %+v, want %+v", tried, access, got, want)
				}
			}
		}
	}
}

func BenchmarkVMMPolicy(b *testing.B) {
	for b.Loop() {
		vmmTable(b, table.VMMFiles{Read: []string{"/srv/vm/kernel"}, Write: []string{"/srv/vm/1/disk", "/run/vm/1.sock"}, Prefixes: []string{"/run/vm/1.vsock_"}})
	}
}
