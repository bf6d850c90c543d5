package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/resolve"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// judgePath answers --read, --write and --exec.
func (a *answer) judgePath(root string) error {
	switch {
	case !path.IsAbs(a.Target):
		return fmt.Errorf("--%s %q is relative; give the absolute path inside the sandbox", a.Question, a.Target)
	case len(a.Target) > table.MaxPath:
		return fmt.Errorf("--%s is longer than the longest path, %d bytes", a.Question, table.MaxPath)
	}
	name, prefixes, err := a.resolve(root)
	if err != nil {
		return err
	}
	if name != a.Target {
		a.Resolved = name
	}
	// A policy that is too large to compile decides nothing.
	if _, err := a.policy.Compile(prefixes); err != nil {
		return err
	}
	access := map[string]table.Access{"read": table.Read, "write": table.Write, "exec": table.Exec}[a.Question]
	d := a.policy.Evaluator(prefixes).Decide(name, access)
	a.decide(d, api.Reason_REASON_NO_RULE)
	if d.Action != table.Allow && d.Rule == 0 {
		// Without an exec allowlist, adding exec.allow would deny every other program.
		form := "files: {read: [%q]}"
		if access == table.Write {
			form = "files: {write: [%q]}"
		} else if access == table.Exec && a.policy.Section("exec").Allowlist {
			form = "exec: {allow: [%q]}"
		}
		a.AllowBy = fmt.Sprintf(form, policies.GlobFor(name))
	}
	if access == table.Exec && a.Outcome == "allow" {
		a.note("a script also needs its interpreter allowed, and a dynamic program its loader and libraries readable")
	}
	a.protectPath(root, name, d)
	return nil
}

// resolve returns the path that is judged, and where the rules' prefixes lead.
func (a *answer) resolve(root string) (string, map[string]string, error) {
	if root == "" {
		if a.policy.Section("files").Present || a.policy.Section("exec").Present {
			a.note("symbolic links weren't followed; --root DIR follows them")
		}
		return path.Clean(a.Target), a.resolved, nil
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return "", nil, fmt.Errorf("--root %q isn't a directory that can be read", root)
	}
	hidden := func(name string) bool {
		_, err := os.Lstat(path.Join(root, name))
		return errors.Is(err, fs.ErrPermission)
	}
	found, err := resolve.In(root, append([]string{a.Target}, a.policy.Prefixes()...))
	if err != nil {
		return "", nil, err
	}
	prefixes := map[string]string{}
	var unseen []string
	for _, prefix := range a.policy.Prefixes() {
		if prefixes[prefix] = found.Paths[prefix]; hidden(prefixes[prefix]) {
			unseen = append(unseen, prefix)
		}
	}
	name := found.Paths[a.Target]
	if hidden(name) {
		unseen = slices.Insert(unseen, 0, name)
	}
	if len(unseen) > 0 {
		a.note("permission was denied to look for links in " + strings.Join(unseen[:min(len(unseen), 5)], ", "))
	}
	if a.status != nil {
		prefixes = a.resolved // they were resolved once, and may lead elsewhere by now
	}
	return name, prefixes, nil
}

// The kernel knows what it protects by device and file system. These are their usual names.
var (
	kernelMemory = regexp.MustCompile(`^/(dev/(mem|kmem|port)|proc/kcore)$`)
	blockDevice  = regexp.MustCompile(`^/dev/((sd|vd|xvd)[a-z]+[0-9]*|(loop|dm-|md|nbd|sr|ram|zram)[0-9]+|(nvme[0-9]+n|mmcblk)[0-9]+(p[0-9]+)?)$`)
	kernelFile   = regexp.MustCompile(`^/(sys|proc)/`)
	processFile  = regexp.MustCompile(`^/proc/([0-9]+|self|thread-self)(/|$)`)
)

// protectPath adds what self-protection does, or might do, to an access.
func (a *answer) protectPath(root, name string, d table.Decision) {
	var kind fs.FileMode
	if root != "" {
		if info, err := os.Lstat(path.Join(root, name)); err == nil {
			kind = info.Mode().Type()
		}
	}
	switch {
	case kernelMemory.MatchString(name):
		a.protect("access to kernel memory and hardware")
	case kind == fs.ModeDevice || blockDevice.MatchString(name):
		a.protect("opening a block device")
	case strings.HasPrefix(name, "/dev/vport") || strings.HasPrefix(name, "/dev/virtio-ports/"):
		a.note("in a VM, self-protection denies opening the sensor's ports")
	case a.Question != "write":
	case processFile.MatchString(name):
		a.note("self-protection denies this unless the process is in the sandbox")
	case kernelFile.MatchString(name):
		a.protect("writing to the kernel's file systems")
	case strings.HasPrefix(name+"/", "/run/palisade/") || path.Base(name) == "palisade" || path.Base(name) == "palisade-guest":
		a.note("on the host, self-protection denies changing Palisade's binaries, state and events file")
	case (kind == fs.ModeSocket || path.Ext(name) == ".sock") && d.Marks&table.Named == 0:
		a.note("self-protection keeps root from a socket that root opened outside the sandbox, unless files.write names it with no wildcard")
	}
}

// judgeOperation answers --syscall.
func (a *answer) judgeOperation() error {
	i := slices.Index(table.OperationNames[:], strings.ToLower(a.Target))
	if i < 0 {
		return fmt.Errorf("--syscall %q isn't an operation that a policy can refuse; use one of %s", a.Target, strings.Join(table.OperationNames[:], ", "))
	}
	compiled, err := a.policy.Compile(nil)
	if err != nil {
		return err
	}
	operation := table.Operation(i)
	d := a.policy.Evaluator(nil).Operation(operation)
	a.decide(d, api.Reason_REASON_NO_RULE)
	switch operation {
	case table.OpBPF, table.OpModule, table.OpKexec:
		a.protect(table.OperationNames[operation])
	case table.OpPtrace, table.OpPerf:
		a.note("self-protection denies it against a process outside the sandbox")
	case table.OpMount:
		if fixed := compiled.Decision(table.CellFixedMounts); !d.Blocks() && (fixed.Blocks() || d.Action == table.Allow && fixed.Action != table.Allow) {
			a.decide(fixed, api.Reason_REASON_FIXED_MOUNTS)
		}
	}
	return nil
}
