package enforcer

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/bpf"
)

// protectedFiles is a part of the programs' map of that name: from files to kinds of protection.
type protectedFiles map[bpf.TasksProtectedFile]uint32

func (p *protections) of(sandbox uint32) protectedFiles {
	if p.written[sandbox] == nil {
		p.written[sandbox] = protectedFiles{}
	}
	return p.written[sandbox]
}

func (p *protections) refresh(t *taskPrograms) error {
	var errs []error
	want, seen := protectedFiles{}, map[string]protectedFiles{}
	for _, path := range p.paths {
		files, err := t.identify(path, 0)
		if err != nil {
			if files = p.lastSeen[path]; !isGone(err) {
				errs = append(errs, err)
			}
		}
		seen[path] = files
		want.add(files)
	}
	p.lastSeen = seen
	if len(p.paths) > 0 {
		namespace := bpf.TasksIdentifyRequest{Fd: -1}
		if err := run(t.current, bpf.TasksProgIdentify, &namespace); err != nil {
			errs = append(errs, fmt.Errorf("protect the mount namespace: %w", err))
		} else {
			want[namespace.File] = uint32(bpf.TasksProtectionKindPROTECT_TREE)
		}
	}
	if len(errs) > 0 {
		want.add(p.of(0))
	}
	return errors.Join(append(errs, p.write(t, 0, want))...)
}

func (f protectedFiles) add(more protectedFiles) {
	for file, kind := range more {
		f[file] |= kind
	}
}

// write makes want a sandbox's part of the map. It adds before it removes.
func (p *protections) write(t *taskPrograms, sandbox uint32, want protectedFiles) error {
	protected, written := t.maps[bpf.TasksMapProtected], p.of(sandbox)
	for file, kind := range want {
		if written[file] == kind {
			continue
		}
		if err := protected.Put(file, kind); err != nil {
			return fmt.Errorf("protect a file (the limit is %d, with the directories above them): %w", protected.MaxEntries(), err)
		}
		written[file] = kind
	}
	for file := range written {
		if want[file] != 0 {
			continue
		}
		if err := ignoreMissing(protected.Delete(file)); err != nil {
			return fmt.Errorf("stop protecting a file: %w", err)
		}
		delete(written, file)
	}
	return nil
}

// identify returns the entries that protect a resolved path.
func (t *taskPrograms) identify(path string, sandbox uint32) (protectedFiles, error) {
	files := protectedFiles{}
	for kind := bpf.TasksProtectionKindPROTECT_TREE; path != "/"; kind = bpf.TasksProtectionKindPROTECT_NAME {
		fd, err := openResolved(path)
		request := bpf.TasksIdentifyRequest{Fd: int64(fd), File: bpf.TasksProtectedFile{Sandbox: uint64(sandbox)}}
		if err == nil {
			err = errors.Join(run(t.current, bpf.TasksProgIdentify, &request), unix.Close(fd))
		}
		if err != nil {
			return nil, fmt.Errorf("protect %s: %w", path, err)
		}
		files[request.File] |= uint32(kind)
		path = filepath.Dir(path)
	}
	return files, nil
}
