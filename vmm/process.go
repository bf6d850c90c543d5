package vmm

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/wire"
	"github.com/palisade-sandbox/palisade/vmm/internal/child"
)

// startProcess starts init as PID 1 of new namespaces, and completes setup.
func (s *Session) startProcess(streams []*os.File, setup *api.HostMessage_Setup) error {
	spec := &s.spec
	s.info.Class = "process"
	if setup.Workspace != nil {
		setup.Workspace.Path = []byte(spec.Workspace)
	}
	files := slices.Clone(streams)
	for i, file := range s.stdio.files {
		if s.wiring(i, false) != api.HostMessage_WIRING_DIRECT {
			file = nil
		}
		files = append(files, file)
	}
	var cgroup *os.File
	if spec.WorkloadCgroup != "" {
		var err error
		if cgroup, err = os.Open(spec.WorkloadCgroup); err != nil {
			return fmt.Errorf("open the workload's cgroup: %w", err)
		}
		defer closeFiles(cgroup)
		setup.WorkloadCgroup = true
	}
	init := child.Spec{
		Path: spec.Guest, Args: []string{wire.ModeProcess}, Files: append(files, cgroup), Cgroup: spec.Cgroup,
		Namespaces: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
	}
	if spec.NetNS == nil {
		init.Namespaces |= unix.CLONE_NEWNET
	} else {
		init.Prepare = func() error {
			if err := unix.Setns(int(spec.NetNS.Fd()), unix.CLONE_NEWNET); err != nil {
				return fmt.Errorf("enter the sandbox's network namespace: %w", err)
			}
			return nil
		}
	}
	process, err := child.Start(init)
	if err != nil {
		return err
	}
	s.children = append(s.children, process)
	return nil
}
