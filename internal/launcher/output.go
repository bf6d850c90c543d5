package launcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/palisade-sandbox/palisade/exporters"
)

// output is where a run's events go.
type output struct {
	exporter exporters.Exporter
	// file is nil unless the run opened one.
	file *os.File
	// path is set if that is a regular file.
	path string
}

// openOutput takes a file's name, "-" for standard output, or "" for short
// lines on standard error. shared is a directory that workloads write, or "".
func openOutput(name, shared string, streams *console) (*output, error) {
	switch name {
	case "":
		return &output{exporter: exporters.NewText(streams)}, nil
	case "-":
		return &output{exporter: exporters.NewOCSF(streams.stdout)}, nil
	}
	file, err := createEventsFile(name, shared)
	if err != nil {
		return nil, fmt.Errorf("create the events file: %w", err)
	}
	out := &output{exporter: exporters.NewOCSF(file), file: file}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		out.exporter = exporters.NewOCSF(&replacer{file: file})
		// Events hold command lines. A file that was there before may have had a wider mode.
		if err = file.Chmod(0o600); err == nil {
			out.path, err = os.Readlink(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create the events file: %w", err), file.Close())
	}
	return out, nil
}

// replacer empties a file at the first write, so that a run that never starts
// leaves an earlier run's events alone.
type replacer struct {
	file    *os.File
	emptied bool
}

func (r *replacer) Write(data []byte) (int, error) {
	if !r.emptied && len(data) > 0 {
		if err := r.file.Truncate(0); err != nil {
			return 0, err
		}
		r.emptied = true
	}
	return r.file.Write(data)
}

// createEventsFile follows no link out of shared, as an earlier workload may have left one.
func createEventsFile(name, shared string) (*os.File, error) {
	const flags = os.O_WRONLY | os.O_CREATE
	rest, ok := inside(shared, name)
	if !ok {
		return os.OpenFile(name, flags, 0o600)
	}
	root, err := os.OpenRoot(shared)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	return root.OpenFile(rest, flags, 0o600)
}

// inside returns what is left of name after its outermost ancestor that is the directory dir.
func inside(dir, name string) (rest string, ok bool) {
	want, err := os.Stat(dir)
	if err != nil {
		return "", false
	}
	if name, err = filepath.Abs(name); err != nil {
		return "", false
	}
	for end := range len(name) {
		if name[end] != '/' {
			continue
		}
		if info, err := os.Stat(name[:end+1]); err == nil && os.SameFile(info, want) {
			return name[end+1:], true
		}
	}
	return "", false
}

func (o *output) close() error {
	if o.file == nil {
		return nil
	}
	if err := o.file.Close(); err != nil {
		return fmt.Errorf("finish the events file: %w", err)
	}
	return nil
}
