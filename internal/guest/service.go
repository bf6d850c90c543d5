package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/guest/monitor"
)

const (
	// tendInterval is how often the cgroup is checked, and a missing channel looked for.
	tendInterval   = time.Second
	repairInterval = 5 * time.Second
	// leaveWait is how long a stopping sensor waits for the host to take its last events.
	leaveWait = 5 * time.Second
)

// initPaths say what the guest's other services run, outside the confined cgroup and as root.
var initPaths = []string{
	"/etc/systemd", "/run/systemd", "/lib/systemd", "/usr/lib/systemd", "/usr/local/lib/systemd",
	"/run/initctl", "/etc/inittab", "/etc/init.d", "/etc/rc.local",
	"/etc/crontab", "/etc/cron.d", "/etc/cron.hourly", "/etc/cron.daily", "/etc/cron.weekly", "/etc/cron.monthly", "/var/spool/cron",
	"/etc/udev", "/run/udev", "/lib/udev", "/usr/lib/udev", "/etc/modprobe.d", "/etc/ld.so.preload",
}

// service is the sensor under another init.
type service struct {
	serviceOptions
	log      *log.Logger
	stateDir string
	// kernel is nil without BPF LSM.
	kernel  *monitor.PinnedKernel
	monitor *monitor.Monitor
	// channels and unprotected belong to serve's goroutine.
	channels    channels
	unprotected []string

	mu     sync.Mutex
	ready  readiness
	waived bool
	// announced is what the files say, if this process has written them.
	announced readiness
}

// serve runs the sensor until it is told to stop. Its rules stay in force.
func serve(at place, options serviceOptions, console io.Writer) error {
	if os.Geteuid() != 0 {
		return errors.New("serve needs root")
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	lock, err := lockState(at.stateDir)
	if err != nil {
		return err
	}
	defer lock.Close()
	groups, err := cgroup.Open()
	if err != nil {
		return err
	}
	defer groups.Close()
	s := &service{serviceOptions: options, log: log.New(console, "palisade-guest: ", 0), stateDir: at.stateDir}
	group, err := s.chooseCgroup(groups, cmp.Or(at.cgroup, defaultCgroup))
	if err != nil {
		return err
	}
	if err := s.start(group); err != nil {
		return err
	}
	defer s.channels.close()

	tend, repair := time.Tick(tendInterval), time.Tick(repairInterval)
	for {
		select {
		case <-tend:
			s.announce()
			s.listen()
		case <-repair:
			if s.kernel != nil {
				s.report(errors.Join(s.protectNew(), s.kernel.Repair()))
			}
		case <-ctx.Done():
			patience, cancel := context.WithTimeout(context.Background(), leaveWait)
			defer cancel()
			if s.monitor.Leave(patience) != nil {
				s.log.Print("no host took the last events; they wait in the kernel")
			}
			return nil
		}
	}
}

func (s *service) chooseCgroup(groups *cgroup.Hierarchy, name string) (cgroup.Group, error) {
	path, err := groups.Resolve(name)
	if err != nil {
		return "", err
	}
	if path = belowMount(groups, path); cgroup.Within(path, groups.Own()) {
		return "", fmt.Errorf("the sensor itself is in cgroup %s; give the workload one of its own, such as %s", path, defaultCgroup)
	}
	was, err := readReadiness(s.stateDir)
	if err != nil {
		return "", err
	}
	if was.CgroupID != 0 && was.Cgroup != path {
		return "", fmt.Errorf("a policy is in force on cgroup %s; name that one, or reboot the guest", was.Cgroup)
	}
	if s.ready.Boot, err = bootID(); err != nil {
		return "", err
	}
	s.ready.Cgroup, s.waived = path, was.Cgroup == path && was.CgroupID == 0
	group, err := groups.Group(path)
	if err != nil {
		return "", err
	}
	return group, os.MkdirAll(string(group), 0o755)
}

// start takes over from the last sensor, if there was one, and begins to listen.
func (s *service) start(group cgroup.Group) error {
	if s.readyFile != "" {
		if err := os.MkdirAll(filepath.Dir(s.readyFile), 0o755); err != nil {
			return fmt.Errorf("--ready-file: %w", err)
		}
	}
	pins := filepath.Join(s.stateDir, "bpf")
	err := mountPins(pins)
	if err == nil {
		s.kernel, err = monitor.OpenPinnedKernel(pins, string(group))
	}
	options := monitor.Options{LSM: err}
	if err != nil {
		// A kernel that has taken a policy doesn't lack BPF LSM, and the host must not be told so.
		if was, _ := readReadiness(s.stateDir); was.CgroupID != 0 {
			return fmt.Errorf("take over the rules that are in force: %w", err)
		}
		s.log.Printf("only the host's controls can apply: %v", err)
	} else {
		if options, err = s.kernel.Options(); err != nil {
			return err
		}
		if err := s.protect(); err != nil {
			return err
		}
	}
	options.Root, options.Service, options.OnEnforced = "/", true, s.announce
	options.OnWaived = func() {
		s.mu.Lock()
		s.waived = true
		s.mu.Unlock()
		s.announce()
	}
	s.monitor = monitor.New(options)
	s.announce()
	s.listen()
	return nil
}

func (s *service) protect() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for _, path := range append([]string{self, s.stateDir}, s.protected...) {
		if err := s.kernel.Protect(path); err != nil {
			return err
		}
	}
	if s.protectInit {
		s.unprotected = slices.Clone(initPaths)
	}
	return s.protectNew()
}

// protectNew protects those of the init's paths that have come to exist.
func (s *service) protectNew() error {
	var errs []error
	s.unprotected = slices.DeleteFunc(s.unprotected, func(path string) bool {
		err := s.kernel.Protect(path)
		if errors.Is(err, fs.ErrNotExist) {
			return false
		}
		errs = append(errs, err)
		return true
	})
	return errors.Join(errs...)
}

// announce says whether a workload may start, to whoever waits for that.
func (s *service) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	ready := s.waived
	if s.kernel != nil {
		id, replaced, err := s.kernel.Guarded()
		if replaced {
			err = fmt.Errorf("cgroup %s was removed, and what started in its successor may have run unconfined until now", s.ready.Cgroup)
		}
		s.report(err)
		s.ready.CgroupID, ready = id, id != 0
	}
	files := []string{filepath.Join(s.stateDir, readyName)}
	if s.readyFile != "" {
		files = append(files, s.readyFile)
	}
	switch {
	case !ready:
		s.announced = readiness{}
		for _, file := range files {
			if err := os.Remove(file); !errors.Is(err, fs.ErrNotExist) {
				s.report(err)
			}
		}
	case s.announced != s.ready:
		for _, file := range files {
			if err := s.ready.write(file); err != nil {
				s.report(fmt.Errorf("say that the workload may start: %w", err))
				return
			}
		}
		if err := notifyInit("READY=1"); err != nil {
			s.report(err)
			return
		}
		s.announced = s.ready
		s.log.Printf("ready: workloads may start in cgroup %s", s.ready.Cgroup)
	}
}

// report tells the guest's log and the host of an error, if there is one.
func (s *service) report(err error) {
	if err != nil {
		s.log.Print(err)
		s.monitor.Report(err)
	}
}

// mountPins gives the sensor a BPF file system of its own, which outlasts it.
func mountPins(dir string) error {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) == nil && stat.Type == unix.BPF_FS_MAGIC {
		return nil
	}
	if err := mountAll(mount{"bpf", dir, "bpf", dataOnly, "mode=700"}); err != nil {
		return fmt.Errorf("%w; use a kernel built with CONFIG_BPF_SYSCALL=y and CONFIG_BPF_LSM=y", err)
	}
	return nil
}

// lockState keeps a second sensor from reading the same ring.
func lockState(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	for name := filepath.Join(dir, "lock"); ; {
		file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		lock := &unix.Flock_t{Type: unix.F_WRLCK}
		if err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, lock); err == nil {
			return file, nil
		}
		if errors.Is(err, unix.EAGAIN) {
			err = unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, lock)
		}
		switch err = errors.Join(err, file.Close()); {
		case err != nil:
			return nil, fmt.Errorf("lock %s: %w", name, err)
		case lock.Type == unix.F_WRLCK:
			return nil, fmt.Errorf("another palisade-guest serve is using %s", dir)
		case lock.Type == unix.F_RDLCK:
			// A member can open the file only to read, and must not keep the sensor from starting.
			if err := os.Remove(name); err != nil {
				return nil, err
			}
		}
	}
}
