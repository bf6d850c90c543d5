package agent

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/e2e/daemon"
	"github.com/palisade-sandbox/palisade/e2e/harness"
	"github.com/palisade-sandbox/palisade/internal/cgroup"
	"github.com/palisade-sandbox/palisade/internal/lab"
	"github.com/palisade-sandbox/palisade/internal/lab/ocsftest"
)

func move(t *testing.T, pid string, to cgroup.Group) {
	t.Helper()
	harness.Must(t, os.WriteFile(filepath.Join(string(to), "cgroup.procs"), []byte(pid), 0))
}

func olderProcesses(t *testing.T, h *daemon.Host) {
	secret, policy := secretPolicy(t)
	h.StopAgent()
	box := h.NewCgroup("older")
	nested := box.Group.Child("a").Child("b")
	harness.Must(t, errors.Join(box.Group.Child("a").Create(), nested.Create()))
	// The shell that takes commands is the child of another.
	sh := h.Shell(box.Start, busyBox(t, "sh", "-c", `"$0" sh; exit`, busyBox(t).Path))
	child := sh.Must("echo $$")
	move(t, child, nested)
	sh.Must("cat " + secret)

	h.StartAgent()
	h.Do("attach", "--id", box.ID, "--policy", h.WritePolicy("older", policy), "--cgroup", box.Cgroup)
	for range 2 {
		sh.Denied("read line < " + secret)
		h.KillAgent()
		sh.Denied("(cat " + secret + ")")
		h.StartAgent()
	}

	events := daemon.WithCode(h.Events(box.ID, "--denied"), "file.denied")
	if len(events) != 4 {
		t.Fatalf("want four denials, got %s", events)
	}
	for i, event := range events {
		chain := append([]ocsftest.Process{event.Actor.Process}, event.Actor.Process.Ancestry...)[i%2:]
		if len(chain) != 2 || fmt.Sprint(chain[0].PID) != child || chain[0].CmdLine != busyBox(t).Path+" sh" || int(chain[1].PID) != sh.PID() {
			t.Errorf("denial %d: want shell %s, the child of %d: %s", i, child, sh.PID(), event)
		}
	}
}

func oneShots(t *testing.T, h *daemon.Host) {
	dir := harness.Tree(t, map[string]string{"touch": harness.BusyBox(t)})
	policy, labels := inline("exec: {deny: ["+dir+"/touch]}\n"), map[string]string{"kind": "one-shot"}
	count := lab.Count(50, 200)
	boxes := make(chan *daemon.Sandbox, count)
	for i := range count {
		boxes <- h.NewCgroup(fmt.Sprint("shot-", i))
	}
	close(boxes)
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for box := range boxes {
				_, err := h.Client.Attach(t.Context(), &api.AttachRequest{Id: box.ID, Policy: policy, Cgroup: box.Cgroup, Labels: labels})
				if err == nil {
					_, err = box.TryStart(exec.Command(dir+"/touch", dir+"/"+box.ID))
				}
				if !errors.Is(err, os.ErrPermission) {
					t.Errorf("%s: want its entry point refused, got %v", box.ID, err)
				}
			}
		})
	}
	workers.Wait()
	awaitEnd(t, h, &api.Selector{Labels: labels})
	if files, err := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("entry points ran, and left %v (%v)", files, err)
	}

	bySandbox := map[string][]*api.Event{}
	for _, event := range stored(t, h, &api.EventsRequest{Selector: &api.Selector{Labels: labels}}) {
		bySandbox[event.GetSandbox().GetId()] = append(bySandbox[event.GetSandbox().GetId()], event)
	}
	if len(bySandbox) != count {
		t.Errorf("%d of %d sandboxes have events", len(bySandbox), count)
	}
	for id, events := range bySandbox {
		checkWhole(t, events)
		argv := events[1].GetExec().GetArgv()
		if len(events) != 4 || len(argv) != 2 || filepath.Base(string(argv[1])) != id || events[1].GetVerdict().GetAction() != api.Action_ACTION_DENY {
			t.Fatalf("want the start, the denial, the exit and the end of %s, got %v", id, events)
		}
	}
}

func ownRoot(t *testing.T, h *daemon.Host) {
	root := harness.Tree(t, map[string]string{
		"usr/bin/sh": harness.BusyBox(t), "data/v1/key": "SECRET\n", "etc/motd": "hello\n", "old/.keep": "", "proc/.keep": "",
		"etc/passwd": "captain:x:0:0::/:/bin/sh\n",
	})
	harness.Must(t, errors.Join(os.Symlink("usr/bin", root+"/bin"), os.Symlink("/data/v1", root+"/current")))
	cmd := busyBox(t, "sh", "-ec", `mount --bind "$0" "$0"; cd "$0"; mount -t proc proc proc; pivot_root . old; cd /; umount -l /old; exec /bin/sh`, root)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	sh := h.Shell(h.NewCgroup("container").Start, cmd)
	const policy = "exec: {allow: [/bin/**]}\nfiles: {read: [/etc/**, /data/**, /proc/**], deny: [/current/key%s]}\n"
	h.Do("attach", "--id", "container", "--policy", h.WritePolicy("container", fmt.Sprintf(policy, "")), "--pid", strconv.Itoa(sh.PID()))

	if got := sh.Must("cat /etc/motd"); got != "hello" {
		t.Errorf("an allowed file holds %q", got)
	}
	sh.Denied("cat /data/v1/key")
	// The next agent, too, resolves a rule in that root.
	h.KillAgent()
	h.StartAgent()
	_, err := h.Client.Update(t.Context(), &api.UpdateRequest{Id: "container", Policy: inline(fmt.Sprintf(policy, ", /etc/motd"))})
	harness.Must(t, err)
	sh.Denied("cat /etc/motd")
	sh.Denied("read line < /current/key")

	events := denials(t, h, "container", "/data/v1/key")
	if len(events) != 2 {
		t.Fatalf("want two denials, got %s", events)
	}
	if p := events[1].Actor.Process; p.PID != 1 || p.User.Name != "captain" || p.File.Path != "/usr/bin/sh" {
		t.Errorf("want the process as the container sees it: %s", events[1])
	}
}

// What takes the PID or the cgroup's path of a sandbox that ended, even while no agent ran, gets none of its rules or stops.
func reuse(t *testing.T, h *daemon.Host) {
	secret, policy := secretPolicy(t)
	box, elsewhere := h.NewCgroup("by-cgroup"), h.NewCgroup("elsewhere")
	first, second := h.Shell(elsewhere.Start, busyBox(t, "sh")), h.Shell(box.Start, busyBox(t, "sh"))
	byPID := &api.AttachRequest{Id: "by-pid", Policy: inline(policy), Pid: uint32(first.PID())}
	_, err := h.Client.Attach(t.Context(), byPID)
	harness.Must(t, err)
	attach(t, h, box, policy)
	first.Denied("cat " + secret)
	second.Denied("cat " + secret)
	both := byID("by-pid", box.ID)
	_, err = h.Client.Freeze(t.Context(), &api.ActRequest{Selector: both})
	harness.Must(t, err)

	h.KillAgent()
	for _, sh := range []*daemon.Shell{first, second} {
		sh.Signal(syscall.SIGKILL)
		sh.Wait()
	}
	harness.Must(t, errors.Join(box.Group.Remove(), box.Group.Create()))
	heirs := []*daemon.Shell{h.Shell(elsewhere.Start, busyBox(t, "sh")), h.Shell(box.Start, busyBox(t, "sh"))}
	// The first starts another shell, which takes over its input.
	heirs[0].Send(fmt.Sprintf("echo %d > /proc/sys/kernel/ns_last_pid; %s sh -c 'echo heir $$.; exec sh'", first.PID()-1, busyBox(t).Path))
	heirs[0].Await("heir")
	if want := fmt.Sprintf("heir %d.", first.PID()); !strings.Contains(heirs[0].Stdout(), want) {
		t.Fatalf("no %q from %s", want, heirs[0])
	}
	for _, sh := range heirs {
		sh.Must("cat " + secret)
	}
	h.StartAgent()
	_, err = h.Client.Stop(t.Context(), &api.ActRequest{Selector: both})
	harness.Must(t, err)
	awaitEnd(t, h, both)
	for _, sh := range heirs {
		sh.Must("cat " + secret)
	}
	for _, id := range both.GetIds() {
		checkWhole(t, stored(t, h, &api.EventsRequest{Selector: byID(id)}))
	}

	// The same requests make new sandboxes.
	_, err = h.Client.Attach(t.Context(), byPID)
	harness.Must(t, err)
	attach(t, h, box, policy)
	for _, sh := range heirs {
		sh.Denied("cat " + secret)
	}
}
