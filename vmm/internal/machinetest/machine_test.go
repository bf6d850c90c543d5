package machinetest

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode"

	"github.com/palisade-sandbox/palisade/vmm"
)

func TestOtherProgramIsNoVMM(t *testing.T) {
	if _, err := vmm.Open(os.Getpid()); !errors.Is(err, vmm.ErrNotVMM) {
		t.Errorf("got %v", err)
	}
}

func TestStoppedIsPausedAndEndedIsGone(t *testing.T) {
	p := prepareStandIn(t, vmm.Firecracker, "--api-sock", "api").start()
	check(t, p.cmd.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.PID(), &status, syscall.WUNTRACED, nil)
	check(t, err)
	p.is(vmm.Paused)
	wantError(t, p.Resume(t.Context()), "continue or thaw it first")

	p.kill()
	_, stateErr := p.State(t.Context())
	_, describeErr := p.Describe(t.Context())
	_, holdingsErr := p.Holdings()
	for _, err := range []error{stateErr, describeErr, holdingsErr, p.Pause(t.Context()), p.Resume(t.Context())} {
		if !errors.Is(err, vmm.ErrGone) {
			t.Errorf("got %v", err)
		}
	}
}

func TestHostileAPI(t *testing.T) {
	for fault, want := range map[string]string{
		"silent": "deadline exceeded", "endless": "longer than", "rubbish": "read the answer",
		"mistyped": "isn't what the API specifies", "refusing": "answered 500", "inventive": "unknown state",
	} {
		for kind, flag := range map[vmm.Kind]string{vmm.Firecracker: "--api-sock", vmm.CloudHypervisor: "--api-socket"} {
			t.Run(fault+"/"+string(kind), func(t *testing.T) {
				p, ctx := prepareStandIn(t, kind, flag, "api").with(faultVariable, fault).start(), t.Context()
				if fault == "silent" {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, 100*time.Millisecond)
					defer cancel()
				}
				_, err := p.State(ctx)
				if wantError(t, err, want); err != nil && strings.ContainsFunc(err.Error(), unicode.IsControl) {
					t.Errorf("got %q", err)
				}
			})
		}
	}
}
