package policies

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// maxVMMPathBytes bounds a VMM's own paths together, as the VMM has a say in them.
const maxVMMPathBytes = 256 << 10

// What every VMM gets, whatever its own files are.
var (
	// vmmLibraries may be mapped as code. The kernel lets a VMM run nothing.
	vmmLibraries = strings.Fields(`/lib/** /lib64/** /usr/lib/** /usr/lib64/** /usr/local/lib/** /usr/local/lib64/**`)
	vmmReads     = strings.Fields(`
		/usr/share/** /usr/local/share/** /etc/ld.so.cache /etc/localtime /etc/timezone /etc/qemu/** /etc/gnutls/* /etc/gcrypt/*
		/dev/random /dev/urandom
		/proc/cpuinfo /proc/meminfo /proc/stat /proc/filesystems /proc/sys/vm/* /proc/sys/crypto/* /proc/sys/kernel/osrelease
		/sys/bus/** /sys/class/** /sys/dev/** /sys/devices/** /sys/kernel/mm/** /sys/kernel/iommu_groups/** /sys/fs/cgroup/**/cpu.*
		/sys/module/kvm*/parameters/* /sys/module/vhost*/parameters/* /sys/module/vfio*/parameters/*`)
	vmmWrites = strings.Fields(`
		/dev/null /dev/zero /dev/ptmx /dev/pts/ptmx /dev/kvm /dev/mshv /dev/sev /dev/userfaultfd /dev/net/tun
		/dev/vhost-net /dev/vhost-vsock /dev/vhost-scsi /dev/vfio/vfio /dev/iommu /proc/*/task/*/comm`)
	// vmmProcessReads follow /proc/PID. The kernel refuses those of other processes.
	vmmProcessReads = []string{"", "/*", "/fdinfo/*", "/task/*/*"}
)

// ForVMM returns the policy that confines a VMM on the host, for a scope that says it is one.
// It reports no allowed action. Its paths are resolved already, so Compile takes nil.
func ForVMM(files table.VMMFiles) (*Policy, error) {
	enforced := SectionState{Present: true, Allowlist: true}
	p := &Policy{
		name: "vmm", rules: []string{"default"},
		sections: map[string]SectionState{
			"files": enforced, "exec": enforced, "syscalls": {Present: true}, "egress": {Allowlist: true}, "ingress": {Allowlist: true},
		},
		settings: settings{Risk: "low", OnBreach: "stop", OnSilence: "isolate", TraceFiles: "denied"},
	}
	if err := p.addVMMRules(files.Jailed); err != nil {
		return nil, err
	}
	if err := p.addOwnFiles(files); err != nil {
		return nil, err
	}
	var err error
	if p.version, err = p.digest(); err != nil {
		return nil, err
	}
	p.tag = p.deriveTag()
	return p, nil
}

// nextVMMRule numbers a rule that no file has.
func (p *Policy) nextVMMRule() uint32 {
	p.rules = append(p.rules, fmt.Sprint("vmm:", len(p.rules)))
	return uint32(len(p.rules) - 1)
}

func (p *Policy) addVMMPath(kind pathKind, g glob.Glob) {
	p.paths = append(p.paths, pathRule{index: p.nextVMMRule(), kind: kind, text: g.String(), glob: g, asWritten: true})
}

func (p *Policy) addVMMRules(jailed bool) error {
	for operation := range table.Operation(len(table.OperationNames)) {
		if operation != table.OpIOUring {
			p.operations = append(p.operations, operationRule{index: p.nextVMMRule(), operation: operation, action: table.Deny})
		}
	}
	// QEMU looks up the name of whoever signals it. The kernel refuses an ignored file of another process without a report.
	lists := [pathKinds][]string{execAllow: vmmLibraries, traceIgnore: {"/proc/*/cmdline"}}
	// These map a PCI device's registers.
	for bar := range 6 {
		lists[filesDeny] = append(lists[filesDeny], fmt.Sprintf("/sys/devices/**/resource%d*", bar))
	}
	if jailed {
		lists[filesWrite], lists[filesReadOnly] = []string{"/**"}, vmmLibraries
	} else {
		lists[filesWrite], lists[filesRead] = vmmWrites, slices.Clone(vmmReads)
		for digit := 1; digit <= 9; digit++ {
			for _, rest := range vmmProcessReads {
				lists[filesRead] = append(lists[filesRead], fmt.Sprintf("/proc/%d*%s", digit, rest))
			}
		}
	}
	for kind, list := range lists {
		for _, text := range list {
			g, err := glob.Parse(text)
			if err != nil {
				return fmt.Errorf("the VMM's rule %q %w", text, err)
			}
			p.addVMMPath(pathKind(kind), g)
		}
	}
	return nil
}

func (p *Policy) addOwnFiles(files table.VMMFiles) error {
	size := 0
	for _, name := range slices.Concat(files.Read, files.Write, files.Prefixes) {
		if !path.IsAbs(name) || len(name) > table.MaxPath || strings.Contains(name, "\x00") {
			return fmt.Errorf("%.120q can't be a VMM's file; give an absolute path of at most %d bytes", name, table.MaxPath)
		}
		if size += len(name); size > maxVMMPathBytes {
			return fmt.Errorf("the paths of the VMM's files are longer than the limit of %d KiB; name their directories instead", maxVMMPathBytes>>10)
		}
	}
	if files.Jailed {
		return nil
	}
	tree := func(name string) glob.Glob { return append(glob.Literal(path.Clean(name)), glob.Component{Deep: true}) }
	for _, name := range sortedSet(files.Read) {
		p.addVMMPath(filesRead, tree(name))
	}
	var writable []glob.Glob
	for _, name := range sortedSet(files.Write) {
		writable = append(writable, tree(name))
	}
	for _, prefix := range sortedSet(files.Prefixes) {
		dir, start := path.Split(prefix)
		writable = append(writable, append(glob.Literal(path.Clean(dir)), glob.Component{Pieces: []string{start, ""}}))
	}
	libraries := slices.DeleteFunc(slices.Clone(p.paths), func(r pathRule) bool { return r.kind != execAllow })
	for _, g := range writable {
		p.addVMMPath(filesWrite, g)
		// What it can write is never code.
		if slices.ContainsFunc(libraries, func(r pathRule) bool { return glob.MayOverlap(r.glob, g) }) {
			p.addVMMPath(execDeny, g)
		}
	}
	return nil
}
