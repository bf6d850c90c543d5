package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/api/client"
	"github.com/palisade-sandbox/palisade/internal/agent"
	"github.com/palisade-sandbox/palisade/internal/control"
)

// attachFlags are the flags of attach, as given.
type attachFlags struct {
	id, policy, pid, cgroup, netns, guest, mac, resume string
	links, addresses, gateways, dns, labels, vmmPaths  []string
	wait                                               time.Duration
	acceptWeakerBoundary, start                        bool
}

func newAttachCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach --id ID --policy NAME|FILE (--pid PID | --cgroup PATH) [flags]",
		Short: "Put existing processes and their links under a policy",
		Long: `Attach makes a sandbox of a process with its descendants, or of a cgroup, and
returns once the policy holds. Repeating the same command changes nothing.

A policy's NAME is the agent's to find, and the sandbox follows later changes to
it. A FILE is read here, once.

Without --link, the links are the other ends of the veths in the sandbox's own
network namespace.

If the process is Firecracker, Cloud Hypervisor or QEMU, the sandbox is its VM.
The agent finds its taps, its guest's sensor and its devices, and confines the
VMM. To leave no window, attach a VM that is paused or not yet booted, with --start.`,
		Example: `  palisade attach --id job-42 --policy coding-agent --pid 31337 --label tenant=acme
  palisade attach --id job-43 --policy ./agent.yaml --cgroup /sys/fs/cgroup/jobs/43
  palisade attach --id vm-7 --policy web --pid 4711 --start
  palisade attach --id vm-8 --policy web --pid 4712 --resume vm-7.json`,
		Args: arguments(),
	}
	var given attachFlags
	flags := cmd.Flags()
	addOnceFlag(cmd, &given.id, "id", "the sandbox's `ID` (required)")
	addOnceFlag(cmd, &given.policy, "policy", "the policy's `NAME|FILE` (required)")
	addOnceFlag(cmd, &given.pid, "pid", "the process `PID`, with its descendants")
	addOnceFlag(cmd, &given.cgroup, "cgroup", "the cgroup v2 at `PATH`, with those below it; it may still be empty")
	addOnceFlag(cmd, &given.netns, "netns", "find --link in the network namespace at `PATH` (default: the agent's)")
	flags.StringArrayVar(&given.links, "link", nil, "guard the link whose host side is `NAME`; repeatable")
	addOnceFlag(cmd, &given.mac, "mac", "the sandbox's Ethernet `ADDR` on its one --link")
	flags.StringArrayVar(&given.addresses, "address", nil, "the sandbox's IP `ADDR` on its one --link; one of each family")
	flags.StringArrayVar(&given.gateways, "gateway", nil, "its router's `ADDR` there; one of each family")
	addOnceFlag(cmd, &given.guest, "guest", "reach a VM's sensor at the socket `PATH`, or at vsock:CID (default: ask the VMM)")
	flags.BoolVar(&given.start, "start", false, "boot or resume the VM once the host's rules hold")
	addOnceFlag(cmd, &given.resume, "resume", "start a VM restored from a snapshot, and carry on the budgets in `FILE`, which inspect -o json wrote")
	flags.StringArrayVar(&given.vmmPaths, "vmm-path", nil, "let the VMM open the file or directory `PATH` too; repeatable")
	flags.DurationVar(&given.wait, "wait", 0, "wait this `DURATION` for the guest, or with 0 not at all (default 3m)")
	flags.StringArrayVar(&given.dns, "dns", nil, "let it use the resolver at `ADDR`; repeatable (default: the agent's)")
	flags.StringArrayVar(&given.labels, "label", nil, "put the label `K=V` on the sandbox and its events; repeatable")
	flags.BoolVar(&given.acceptWeakerBoundary, "accept-weaker-boundary", false, "attach even if the boundary doesn't serve the policy's risk")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request, err := given.request(flags.Changed("wait"))
		if err != nil {
			return usageError(cmd, err)
		}
		if request.Policy, err = client.Policy(given.policy); err != nil {
			return err
		}
		if request.Resume, err = readStatus(given.resume); err != nil {
			return err
		}
		response, err := askAgent(cmd, control.Service.Attach, request)
		if err != nil {
			return err
		}
		warn(env, response.Warnings...)
		status := response.GetSandbox()
		return showMessage(env, *format, response, columns(append(
			[][]string{{"attached " + describeIdentity(status.GetSandbox())}}, controlRows(status.GetManifest())...)))
	}
	return cmd
}

// request describes the sandbox, but for its policy.
func (f *attachFlags) request(waits bool) (request *api.AttachRequest, err error) {
	switch {
	case f.id == "":
		return nil, errors.New("--id is required")
	case f.policy == "":
		return nil, errors.New("--policy is required")
	case (f.pid == "") == (f.cgroup == ""):
		return nil, errors.New("give either --pid or --cgroup")
	case len(f.links) != 1 && (f.mac != "" || len(f.addresses)+len(f.gateways) > 0):
		return nil, errors.New("--mac, --address and --gateway describe one link; give exactly one --link")
	case waits && f.wait < 0:
		return nil, errors.New("--wait must not be negative")
	}
	request = &api.AttachRequest{Id: f.id, Cgroup: f.cgroup, Netns: f.netns, Guest: f.guest, Dns: f.dns, AcceptWeakerBoundary: f.acceptWeakerBoundary}
	request.Start, request.VmmPaths = f.start, f.vmmPaths
	if waits {
		request.Wait = durationpb.New(f.wait)
	}
	if f.pid != "" {
		pid, err := strconv.ParseUint(f.pid, 10, 31)
		if err != nil || pid == 0 {
			return nil, fmt.Errorf("--pid %q is not a process's number", f.pid)
		}
		request.Pid = uint32(pid)
	}
	for _, name := range f.links {
		if name == "" {
			return nil, errors.New("--link is empty")
		}
		request.Links = append(request.Links, &api.LinkSpec{Name: name, Mac: f.mac, Addresses: f.addresses, Gateways: f.gateways})
	}
	// The agent has another working directory. A cgroup that isn't here is a path within the hierarchy.
	paths := []*string{&request.Netns}
	if !strings.HasPrefix(f.guest, "vsock:") {
		paths = append(paths, &request.Guest)
	}
	for i := range request.VmmPaths {
		paths = append(paths, &request.VmmPaths[i])
	}
	if _, err := os.Stat(filepath.Join(f.cgroup, "cgroup.procs")); err == nil {
		paths = append(paths, &request.Cgroup)
	}
	for _, path := range paths {
		if *path != "" {
			if *path, err = filepath.Abs(*path); err != nil {
				return nil, err
			}
		}
	}
	request.Labels, err = agent.ParseLabels(f.labels)
	return request, err
}

// maxStatusBytes is far more than inspect prints.
const maxStatusBytes = 1 << 20

// readStatus reads what inspect -o json wrote, if a file is named.
func readStatus(name string) (status *api.SandboxStatus, err error) {
	if name == "" {
		return status, nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, fmt.Errorf("--resume: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxStatusBytes))
	if status = new(api.SandboxStatus); err == nil {
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, status)
	}
	if err == nil && status.GetSandbox().GetId() == "" {
		err = errors.New("it names no sandbox")
	}
	if err != nil {
		return nil, fmt.Errorf("--resume %s is not what 'palisade inspect ID -o json' writes: %w", name, err)
	}
	return status, nil
}
