package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/api"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Exit codes for a command that never ran, as in a shell.
const (
	codeCannotExecute = 126
	codeNotFound      = 127
	// A shell has none for this, so it is the code of Palisade's own refusals.
	codeUnknownUser = 125
)

var errNotInPath = errors.New("command not found")

// environment returns the defaults, overridden and added to by the K=V pairs in given.
func environment(given []string, home string, terminal bool) []string {
	env := []string{"PATH=" + defaultPath, "HOME=" + home}
	if terminal {
		env = append(env, "TERM=xterm")
	}
	for _, pair := range given {
		key, _, _ := strings.Cut(pair, "=")
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, key+"=") }), pair)
	}
	return env
}

// findProgram looks name up in env's PATH. If no match is executable it returns
// the first that isn't, which then fails as it would in a shell.
func findProgram(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var dirs []string
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, "PATH="); ok {
			dirs = filepath.SplitList(value)
		}
	}
	fallback, fallbackErr := "", errNotInPath
	for _, dir := range dirs {
		file := filepath.Join(dir, name)
		switch info, err := os.Stat(file); {
		case err != nil || info.IsDir():
		case info.Mode()&0o111 != 0:
			return file, nil
		case fallback == "":
			fallback, fallbackErr = file, nil
		}
	}
	return fallback, fallbackErr
}

// notExecuted describes a command that could not be started.
func notExecuted(name, program string, err error) *api.GuestMessage_Exited {
	code, reason := uint32(codeCannotExecute), err.Error()
	if errors.Is(err, errNotInPath) || errors.Is(err, unix.ENOENT) {
		code = codeNotFound
		if _, err := os.Stat(program); err == nil {
			reason = "its interpreter or dynamic loader is missing"
		}
	}
	return &api.GuestMessage_Exited{Code: code, ExecError: fmt.Appendf(nil, "can't run %s: %s", name, reason)}
}
