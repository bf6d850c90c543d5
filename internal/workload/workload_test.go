package workload

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestFindRefuses(t *testing.T) {
	r := newRig(t)
	zombie := r.shell("w", "exit")
	r.await("it exits", func() bool { p, _ := readProcess(zombie); return p.ended })
	threaded := r.start("w", r.role("idle"))
	var thread int
	r.await("a second thread", func() bool {
		thread = process{identity: identity{pid: threaded}, headless: true}.thread()
		return thread != threaded
	})
	r.must(os.WriteFile(string(r.group("domain/threads"))+"/cgroup.type", []byte("threaded"), 0))
	for _, c := range []struct {
		pid          int
		cgroup, want string
	}{
		{0, "", "either"}, {threaded, r.path, "either"},
		{1, "", "init"}, {os.Getpid(), "", "the agent"}, {os.Getppid(), "", "can't be a sandbox"},
		{zombie, "", "no process"}, {-1, "", "no process"}, {1 << 30, "", "no process"},
		{thread, "", "give its process, " + strconv.Itoa(threaded)},
		{0, "/", "root cgroup"}, {0, r.path + strings.Repeat("/..", 40), "root cgroup"}, {0, string(r.host.cgroups.Top()), "root cgroup"},
		{0, r.path + "/missing", "neither"}, {0, r.dir, "neither"}, {0, r.path + "/cgroup.procs", "neither"},
		{0, r.path + "/domain/threads", "threaded"},
	} {
		if _, err := r.host.Find(c.pid, c.cgroup); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("Find(%d, %q) gave %v, want %q", c.pid, c.cgroup, err, c.want)
		}
	}

	agent := r.role("find " + r.path)
	var said strings.Builder
	agent.Stdout = &said
	r.start("agent", agent)
	r.must(agent.Wait())
	if !strings.Contains(said.String(), "holds the agent") {
		t.Errorf("for a cgroup above the agent's, Find gave %s", &said)
	}
}

func TestACgroupIsFoundByAnyOfItsNames(t *testing.T) {
	r := newRig(t)
	want := r.byCgroup("w")
	link := path.Join(r.dir, "link")
	r.must(os.Symlink(want.CgroupDir(), link))
	for _, name := range []string{r.path + "/w", r.path[1:] + "/w/", want.CgroupDir() + "/", link} {
		if w := r.keep(r.host.Find(0, name)); w.Record() != want.Record() || w.CgroupDir() != string(r.group("w")) {
			t.Errorf("%s led to %+v in %s", name, w.Record(), w.CgroupDir())
		}
	}
	if r.alive(want) || want.Removed() || want.Leader() != 0 || want.Describe() != nil {
		t.Error("an empty cgroup has a process, or is gone")
	}
	eldest := r.shell("w/inner", "sleep 600 & wait")
	r.awaitCount("w", 2)
	if !r.alive(want) || want.Leader() != eldest {
		t.Errorf("alive: %t, leader: %d, want %d", r.alive(want), want.Leader(), eldest)
	}
}

func TestASuccessorInheritsNothing(t *testing.T) {
	r := newRig(t)
	first := r.byCgroup("w")
	r.must(r.group("w").Remove())
	pid := r.shell("w", beating("bystander"))
	successor := r.byCgroup("w")
	earlierProcess, earlierBoot := r.byPID(pid).Record(), successor.Record()
	earlierProcess.Start--
	earlierBoot.Boot = "another"
	for _, w := range []*Workload{first, r.restart(first.Record()), r.restart(earlierProcess), r.restart(earlierBoot)} {
		if r.alive(w) || InAny(pid, []*Workload{w}) || w.Overlaps(successor) || w.Leader() != 0 || w.Removed() != (w.Record().PID == 0) {
			t.Errorf("%+v is taken for its successor", w.Record())
		}
		r.must(w.Freeze(t.Context()))
		r.must(w.Kill(t.Context()))
		r.awaitBeats("bystander")
	}
}

func TestOpenRefusesABadRecord(t *testing.T) {
	r := newRig(t)
	for record, want := range map[Record]string{
		{Version: 2, PID: 7}: "version 2", {Version: 1}: "no usable", {Version: 1, PID: 1}: "no usable", {Version: 1, Cgroup: "/"}: "no usable",
	} {
		if _, err := r.host.Open(record); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", record, err, want)
		}
	}
}

func TestOrphansThatWereSeenOutliveTheirFounder(t *testing.T) {
	r := newRig(t)
	founder := r.shell("w", "sleep 600 & wait")
	w := r.byPID(founder)
	orphan := slices.DeleteFunc(r.awaitCount("w", 2), func(pid int) bool { return pid == founder })[0]
	r.await("the child is seen", func() bool { return r.alive(w) && len(w.family.known) == 2 })
	r.must(syscall.Kill(founder, syscall.SIGKILL))
	r.awaitCount("w", 1)
	if !r.alive(w) || !InAny(orphan, []*Workload{w}) {
		t.Error("the orphan was forgotten")
	}
	r.must(syscall.Kill(orphan, syscall.SIGKILL))
	r.await("the workload ends", func() bool { return !r.alive(w) })
}

func TestOverlapsAndInAny(t *testing.T) {
	r := newRig(t)
	parent, other := r.shell("a/inner", "sleep 600 & wait"), r.shell("ab", "exec sleep 600")
	child := slices.DeleteFunc(r.awaitCount("a", 2), func(pid int) bool { return pid == parent })[0]
	related := []*Workload{r.byCgroup("a"), r.byCgroup("a/inner"), r.byPID(parent), r.byPID(child)}
	apart := []*Workload{r.byCgroup("ab"), r.byPID(other), r.byCgroup("empty")}
	for _, a := range related {
		for _, b := range slices.Concat(related, apart) {
			if want := slices.Contains(related, b); a.Overlaps(b) != want || b.Overlaps(a) != want {
				t.Errorf("%+v and %+v: want overlap %t", a.Record(), b.Record(), want)
			}
		}
		if !InAny(child, []*Workload{a}) || InAny(other, []*Workload{a}) || InAny(os.Getpid(), []*Workload{a}) || InAny(0, []*Workload{a}) {
			t.Errorf("%+v holds the wrong processes", a.Record())
		}
	}
}

func TestDescribeSeesProcessesFromInside(t *testing.T) {
	r := newRig(t)
	const script = "sleep 600 & wait"
	cmd := exec.Command("sh", "-c", script, "")
	cmd.Dir = "/usr"
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Credential: &syscall.Credential{Uid: 1234, Gid: 5678}}
	pid := r.start("w", cmd)
	resolved := func(name string) string {
		found, err := exec.LookPath(name)
		r.must(err)
		found, err = filepath.EvalSymlinks(found)
		r.must(err)
		return found
	}
	want := fmt.Sprintf(`1<0 1234:5678 sh %s ["sh" "-c" %q ""] /usr;2<1 1234:5678 sleep %s ["sleep" "600"] /usr;`, resolved("sh"), script, resolved("sleep"))
	for _, w := range []*Workload{r.byPID(pid), r.byCgroup("w")} {
		r.await("sleep starts", func() bool { all := w.Describe(); return len(all) == 2 && len(all[1].Argv) == 2 })
		var got string
		for _, p := range w.Describe() {
			got += fmt.Sprintf("%d<%d %d:%d %s %s %q %s;", p.Pid, p.ParentPid, p.Uid, p.Gid, p.Name, p.Path, p.Argv, p.Cwd)
		}
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}

	long := r.byPID(r.start("long", exec.Command("sh", "-c", script, strings.Repeat("x", 100_000))))
	r.awaitCount("long", 2)
	if argv := long.Describe()[0].Argv; len(argv) != 4 || len(argv[3]) > maxArgvBytes {
		t.Errorf("long arguments came as %.40q", argv)
	}
}

func TestBoundary(t *testing.T) {
	r := newRig(t)
	busybox, err := exec.LookPath("busybox")
	r.must(err)
	program, err := os.ReadFile(busybox)
	r.must(err)
	const namespaces = syscall.CLONE_NEWPID | syscall.CLONE_NEWNS
	for _, c := range []struct {
		name string
		attr syscall.SysProcAttr
		want string
	}{
		{"plain", syscall.SysProcAttr{}, "process"},
		{"same-files", syscall.SysProcAttr{Cloneflags: namespaces}, "process"},
		{"chroot", syscall.SysProcAttr{Chroot: r.dir}, "process"},
		{"contained", syscall.SysProcAttr{Cloneflags: namespaces, Chroot: r.dir}, "container"},
		{"runsc", syscall.SysProcAttr{Cloneflags: namespaces, Chroot: r.dir}, "userspace-kernel"},
	} {
		r.must(os.WriteFile(path.Join(r.dir, c.name), program, 0o755))
		cmd := &exec.Cmd{Path: "./" + c.name, Args: []string{"sleep", "600"}, SysProcAttr: &c.attr}
		if c.attr.Chroot != "" {
			cmd.Dir = "/"
		}
		w := r.byPID(r.start("w", cmd))
		if got := w.Boundary(); got != c.want {
			t.Errorf("%s is %s, want %s", c.name, got, c.want)
		}
		if p := w.Describe()[0]; c.attr.Chroot != "" && (string(p.Path) != "/"+c.name || string(p.Cwd) != "/") {
			t.Errorf("%s runs %s in %s, as seen from its root", c.name, p.Path, p.Cwd)
		}
	}
}

func FuzzStat(f *testing.F) {
	f.Add("sh")
	f.Add("a) Z 1 (\n) ")
	f.Add("")
	f.Fuzz(func(t *testing.T, name string) {
		_, _ = parseStat(name) // mustn't panic
		got, err := parseStat("7 (" + name + ") S 5 6 4 0 -1 2097152 0 0 0 0 0 0 0 0 20 0 1 0 99 0 0\n")
		if want := (process{identity: identity{7, 99}, parent: 5, session: 4, name: name, kernel: true}); err != nil || got != want {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func BenchmarkAlive(b *testing.B) {
	r := newRig(b)
	pid := r.shell("w", "exec sleep 600")
	for name, w := range map[string]*Workload{"cgroup": r.byCgroup("w"), "process": r.byPID(pid)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if alive, err := w.Alive(); !alive {
					b.Fatal(err)
				}
			}
		})
	}
}
