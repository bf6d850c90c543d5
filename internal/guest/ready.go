package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
)

const (
	readyName = "ready"
	readyPoll = 50 * time.Millisecond
)

// readiness says that a workload may start. It outlasts the sensor, as the rules do.
type readiness struct {
	// Boot tells a file that is left from an earlier boot.
	Boot   string `json:"boot"`
	Cgroup string `json:"cgroup"`
	// CgroupID tells the confined cgroup from a later one of its name. It is 0 without BPF LSM.
	CgroupID uint64 `json:"cgroupId"`
}

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("%w; mount /proc first", err)
	}
	return strings.TrimSpace(string(id)), nil
}

// write replaces a file in one step.
func (r readiness) write(name string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(name), ".ready")
	if err != nil {
		return err
	}
	_, err = file.Write(append(data, '\n'))
	if err = errors.Join(err, file.Chmod(0o644), file.Close()); err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the first error says more
	}
	return err
}

// readReadiness returns the zero value if there is none from this boot.
func readReadiness(stateDir string) (r readiness, err error) {
	boot, err := bootID()
	if err != nil {
		return r, err
	}
	data, err := os.ReadFile(filepath.Join(stateDir, readyName))
	if err == nil && json.Unmarshal(data, &r) == nil && r.Boot == boot {
		return r, nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return readiness{}, err
}

// notifyInit sends a state to systemd, if that asked for it.
func notifyInit(state string) error {
	address := os.Getenv("NOTIFY_SOCKET")
	if address == "" {
		return nil
	}
	socket, err := net.Dial("unixgram", address)
	if err == nil {
		_, err = socket.Write([]byte(state))
		err = errors.Join(err, socket.Close())
	}
	if err != nil {
		return fmt.Errorf("notify the init: %w", err)
	}
	return nil
}

// awaitReadiness returns the path of the confined cgroup, once a policy is in force on it.
func awaitReadiness(groups *cgroup.Hierarchy, stateDir string, timeout time.Duration) (string, error) {
	for began := time.Now(); timeout <= 0 || time.Since(began) < timeout; time.Sleep(readyPoll) {
		r, err := readReadiness(stateDir)
		if err != nil {
			return "", fmt.Errorf("find out whether a policy is in force: %w", err)
		}
		if r.Cgroup == "" {
			continue
		}
		group, err := groups.Group(r.Cgroup)
		if err != nil {
			return "", err
		}
		var stat unix.Stat_t
		if r.CgroupID == 0 || unix.Stat(string(group), &stat) == nil && stat.Ino == r.CgroupID {
			return r.Cgroup, nil
		}
	}
	return "", fmt.Errorf("no policy came into force within %s; is palisade-guest serve running, and has the host attached this VM?", timeout)
}

// enter waits for the policy. With a command, it then becomes that, in the confined cgroup.
func enter(at place, timeout time.Duration, argv []string) error {
	groups, err := cgroup.Open()
	if err != nil {
		return err
	}
	defer groups.Close()
	confined, err := awaitReadiness(groups, at.stateDir, timeout)
	if err != nil {
		return err
	}
	target, err := groups.Resolve(cmp.Or(at.cgroup, confined))
	if err != nil {
		return err
	}
	target = belowMount(groups, target)
	if !cgroup.Within(confined, target) {
		return fmt.Errorf("cgroup %s is not confined: name %s, or one below it", target, confined)
	}
	if len(argv) == 0 {
		return nil
	}
	// A process that is there already may be a member, which can't move.
	if !cgroup.Within(target, groups.Own()) {
		if err := join(groups, target); err != nil {
			return err
		}
	}
	program, err := findProgram(argv[0], environment(os.Environ(), "/", false))
	if err == nil {
		err = syscall.Exec(program, argv, os.Environ())
	}
	exited := notExecuted(argv[0], program, err)
	return exitError{errors.New(string(exited.ExecError)), int(exited.Code)}
}

// belowMount lets a cgroup that is still to be made be named by its directory.
func belowMount(groups *cgroup.Hierarchy, path string) string {
	if rest, ok := strings.CutPrefix(path, string(groups.Top())+"/"); ok {
		return "/" + rest
	}
	return path
}

// join moves this process to a cgroup, which it makes if that is missing.
func join(groups *cgroup.Hierarchy, path string) error {
	group, err := groups.Group(path)
	if err != nil {
		return err
	}
	procs := func(group cgroup.Group) error {
		if err := os.MkdirAll(string(group), 0o755); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(string(group), "cgroup.procs"), []byte("0"), 0)
	}
	// A cgroup that hands controllers down, as a slice does, can't hold processes itself, and one that does can't start to.
	if strings.HasSuffix(path, ".slice") {
		err = unix.EBUSY
	} else {
		err = procs(group)
	}
	if errors.Is(err, unix.EBUSY) {
		err = procs(group.Child("palisade-exec"))
	}
	if err != nil {
		return fmt.Errorf("enter cgroup %s (that needs root): %w", path, err)
	}
	return nil
}
