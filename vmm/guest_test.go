package vmm

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
)

func wantOffsets(t *testing.T, events []*api.Event, first, last uint64) {
	t.Helper()
	for i, event := range events {
		if event.Offset != first+uint64(i) {
			t.Fatalf("event %d after offset %d has offset %d", i, first, event.Offset)
		}
	}
	if uint64(len(events)) != last-first+1 {
		t.Fatalf("got %d events, want offsets %d to %d", len(events), first, last)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestGuestFromHelloToDrain(t *testing.T) {
	t.Parallel()
	vm, w, ctx := newFakeVM(t), new(witness), patient(t)
	root := vm.options.Root
	check(t, errors.Join(os.Mkdir(root+"/etc", 0o700), os.WriteFile(root+"/etc/passwd", []byte("a\x1bnn:x:5:5::/:\n"), 0o600),
		os.WriteFile(root+"/busybox", nil, 0o600), os.Symlink("busybox", root+"/sh")))
	g := dialGuest(t, vm.socket, w.options()) // before there is a socket
	vm.start(t)
	info, err := g.Await(ctx)
	if err != nil || info.Users[5] != `a\x1bnn` || info.Tag != 0 || info.LSM != nil || info.Kernel == "" || time.Since(info.Clock).Abs() > time.Hour {
		t.Fatalf("got %+v, %v", info, err)
	}
	if file, err := os.Stat(vm.socket); err != nil || file.Mode().Perm() != 0o600 {
		t.Errorf("the socket: %v, %v", file, err)
	}
	found, err := g.Resolve(ctx, append(slices.Repeat([]string{"/etc"}, 2*pathsPerMessage), "/sh"))
	if err != nil || found.Paths["/etc"] != "/etc" || found.MultiCall["/sh"] != "/busybox" || !slices.Equal(found.Links["/sh"], []string{"/sh"}) {
		t.Errorf("got %+v, %v", found, err)
	}

	large, want := fakeTable(9, 2*cellsPerMessage), table.ProcessLimit{Max: 3, Raised: 4, RaisedUntil: table.Now().Add(time.Hour), Audited: true}
	check(t, g.Enforce(ctx, large, want))
	tables, limit := vm.enforced()
	if late := limit.RaisedUntil.Sub(want.RaisedUntil); late >= 0 && late < 5*time.Minute {
		want.RaisedUntil = limit.RaisedUntil
	}
	if len(tables) != 1 || !slices.Equal(tables[0], large) || limit != want {
		t.Errorf("%d tables, with limit %+v, want %+v", len(tables), limit, want)
	}
	check(t, g.Enforce(ctx, fakeTable(10, 0), table.ProcessLimit{Max: 3, Raised: 4, RaisedUntil: 1}))
	if _, limit := vm.enforced(); limit != (table.ProcessLimit{Max: 3}) {
		t.Errorf("a raise that had expired gave %+v", limit)
	}
	wantError(t, g.Enforce(ctx, []uint64{1}, want), "incomplete")
	if info, _ := g.Await(ctx); info.Tag != 10 {
		t.Errorf("the tag is %d", info.Tag)
	}
	for heard := g.LastHeard(); !g.LastHeard().After(heard); time.Sleep(10 * time.Millisecond) {
		check(t, ctx.Err())
	}

	vm.batches <- 3 * maxUncommitted
	vm.batches <- 1
	vm.monitor.Finish()
	check(t, g.Drain(ctx))
	vm.vanish()
	wantError(t, g.Enforce(ctx, large, want), "has gone")
	check(t, errors.Join(g.Drain(ctx), g.Close()))
	wantOffsets(t, w.committed, 1, 3*maxUncommitted+1)
	if w.finals != 1 || w.generated != 3*maxUncommitted+1 || len(w.faults) > 0 || len(w.hellos) != 1 || g.Processes() != 7 {
		t.Errorf("%d final counts of %d, faults %v, %d hellos, %d processes", w.finals, w.generated, w.faults, len(w.hellos), g.Processes())
	}
}

func TestGuestSurvivesCutsAtAnyByte(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			vm, w, ctx := newFakeVM(t), new(witness), patient(t)
			random := rand.New(rand.NewPCG(seed, 5))
			vm.budget = func() (int, int) {
				if vm.dialled > 6 {
					return 1 << 40, 1 << 40
				}
				return 1 + random.IntN(4000), random.IntN(4000)
			}
			g := dialGuest(t, vm.start(t).socket, w.options())
			for range 50 {
				vm.batches <- 20
			}
			for tag := uint32(1); tag <= 20; tag++ {
				check(t, g.Enforce(ctx, fakeTable(tag, 100), table.ProcessLimit{}))
			}
			vm.monitor.Finish()
			check(t, errors.Join(g.Drain(ctx), g.Close()))
			wantOffsets(t, w.committed, 1, 1000)
			tables, _ := vm.enforced()
			for i, compiled := range slices.CompactFunc(tables, slices.Equal) { // one whose reply was lost comes again
				if !slices.Equal(compiled, fakeTable(uint32(i+1), 100)) {
					t.Fatalf("table %d has tag %d and %d cells", i+1, compiled.Tag(), len(compiled))
				}
			}
			if len(w.hellos) < 2 || len(w.faults) != 1 || w.finals != 1 {
				t.Errorf("%d hellos, faults %v, %d final counts", len(w.hellos), w.faults, w.finals)
			}
		})
	}
}

// The first agent stores four events of ten, and dies before it can say so.
func TestGuestKeepsWhatIsNotCommitted(t *testing.T) {
	t.Parallel()
	vm, ctx := newFakeVM(t).start(t), patient(t)
	committing, dead := make(chan struct{}), make(chan struct{})
	first := dialGuest(t, vm.socket, GuestOptions{Commit: func() { close(committing); <-dead }})
	defer close(dead)
	check(t, first.Enforce(ctx, fakeTable(3, 0), table.ProcessLimit{}))
	vm.batches <- 10
	vm.batches <- 5
	<-committing
	first.cancel()
	if freed := vm.freed.Load(); freed != 0 {
		t.Errorf("%d events were freed", freed)
	}

	w := new(witness)
	options := w.options()
	options.After = 4
	second := dialGuest(t, vm.socket, options)
	vm.monitor.Finish()
	check(t, errors.Join(second.Drain(ctx), second.Close()))
	wantOffsets(t, w.committed, 5, 15)
	if w.hellos[0].Tag != 3 || vm.freed.Load() != 15 {
		t.Errorf("tag %d, %d events freed", w.hellos[0].Tag, vm.freed.Load())
	}
	// An agent that comes later still gets the final counts.
	check(t, dialGuest(t, vm.socket, GuestOptions{After: 15}).Drain(ctx))
}

func TestAbandonedEnforceNeverOvertakes(t *testing.T) {
	t.Parallel()
	vm, resume := newFakeVM(t), make(chan struct{})
	impatient, giveUp := context.WithCancel(t.Context())
	vm.refuse = func(compiled table.Table) error {
		if compiled.Tag() == 1 {
			giveUp()
			<-resume
			return nil
		}
		return errors.New("no \x1broom")
	}
	g := dialGuest(t, vm.start(t).socket, GuestOptions{})
	if err := g.Enforce(impatient, fakeTable(1, 0), table.ProcessLimit{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	close(resume)
	wantError(t, g.Enforce(patient(t), fakeTable(2, 0), table.ProcessLimit{}), `no \x1broom`)
	if info, err := g.Await(patient(t)); info.Tag != 1 {
		t.Errorf("tag %d, %v", info.Tag, err)
	}
}

func TestGuestWithoutLSM(t *testing.T) {
	t.Parallel()
	vm, ctx := newFakeVM(t), patient(t)
	vm.options.Kernel, vm.options.LSM = nil, errors.New("no BTF")
	g := dialGuest(t, vm.start(t).socket, GuestOptions{})
	info, err := g.Await(ctx)
	check(t, err)
	wantError(t, info.LSM, "no BTF")
	wantError(t, g.Enforce(ctx, fakeTable(1, 0), table.ProcessLimit{}), "can't enforce a policy: no BTF")
	vm.monitor.Finish()
	check(t, g.Drain(ctx))
}

func TestDrainSaysWhyThereAreNoFinalCounts(t *testing.T) {
	t.Parallel()
	for want, mishap := range map[string]func(*fakeVM){
		"without its final counts":   (*fakeVM).vanish,
		`failed: the ring \x1bbroke`: func(vm *fakeVM) { vm.batches <- -1 },
	} {
		vm, w := newFakeVM(t).start(t), new(witness)
		g := dialGuest(t, vm.socket, w.options())
		_, err := g.Await(patient(t))
		check(t, err)
		mishap(vm)
		if err := errors.Join(g.Drain(patient(t)), g.Close()); !errors.Is(err, ErrGuestStream) || w.finals != 0 {
			t.Errorf("%s: got %v, and %d final counts", want, err, w.finals)
		}
		wantError(t, errors.Join(w.faults...), want)
	}
	g := dialGuest(t, socketPath(t), GuestOptions{})
	wantError(t, g.Drain(patient(t)), "went before")
	check(t, g.Close())
	_, err := g.Await(patient(t))
	wantError(t, err, "closed")
}
