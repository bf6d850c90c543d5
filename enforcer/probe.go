package enforcer

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// probeCommand is an fcntl command that no kernel defines.
const probeCommand = 0x70616c69

// ProbeLSM returns nil if this kernel lets a BPF LSM program deny an operation.
// Otherwise the error gives the cause and the remedy.
//
// It tries a real denial: where "bpf" is missing from the active security
// modules, programs load and attach without complaint and are never called.
func ProbeLSM() error { return probeLSM(btf.NewCache()) }

// ProbeLSM is the function of that name, but it shares its work with Confine.
func (e *Enforcer) ProbeLSM() error { return e.lsm() }

func probeLSM(kernel *btf.Cache) error {
	if _, err := kernel.Kernel(); err != nil {
		return fmt.Errorf("the kernel has no BTF (%w); use one built with CONFIG_DEBUG_INFO_BTF=y", err)
	}
	spec, err := bpf.LoadProbe()
	if err != nil {
		return fmt.Errorf("read the embedded programs: %w", err)
	}
	if err := spec.Variables[bpf.ProbeVarCommand].Set(uint32(probeCommand)); err != nil {
		return fmt.Errorf("configure the probe: %w", err)
	}
	const remedy = "use Linux 6.1 or later built with CONFIG_BPF_LSM=y and function tracing, with bpf in its lsm= list"
	var programs bpf.ProbePrograms
	switch err := spec.LoadAndAssign(&programs, &ebpf.CollectionOptions{Cache: kernel}); {
	case errors.Is(err, unix.EPERM) && os.Geteuid() != 0:
		return errors.New("loading BPF LSM programs needs root; run as root")
	case errors.Is(err, unix.EPERM):
		return errors.New("the kernel refuses to load BPF LSM programs (operation not permitted); " + remedy)
	case err != nil:
		return fmt.Errorf("the kernel can't load BPF LSM programs (%w); %s", err, remedy)
	}
	defer programs.Close()
	attached, err := link.AttachLSM(link.LSMOptions{Program: programs.RefuseCommand})
	if err != nil {
		return fmt.Errorf("the kernel can't attach BPF LSM programs (%w); %s", err, remedy)
	}
	defer attached.Close()
	if _, err := unix.FcntlInt(uintptr(programs.RefuseCommand.FD()), probeCommand, 0); !errors.Is(err, unix.EOWNERDEAD) {
		return errors.New("BPF LSM is built in but not active; add bpf to the lsm= list on the kernel's command line")
	}
	return nil
}
