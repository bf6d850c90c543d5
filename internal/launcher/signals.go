package launcher

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	// killAfter requests to end, each within insistWindow of the last, kill the workload.
	killAfter    = 3
	insistWindow = 10 * time.Second
	// killPatience is how long a sandbox's init gets to confirm a kill.
	killPatience = 10 * time.Second
)

// interruption is the cause of a run that a signal ended from outside.
type interruption syscall.Signal

func (i interruption) Error() string { return fmt.Sprintf("ended by signal %d", int(i)) }

// relay decides what the signals sent to this process mean for a sandbox.
type relay struct {
	cancel func(error)
	warn   func(string)

	mu sync.Mutex
	// forward reaches the workload. It is nil until that has started.
	forward  func(syscall.Signal)
	requests int
	last     time.Time
}

// listen takes over the signals that would end this process, until stop is called.
func (r *relay) listen() (stop func()) {
	// Catching SIGPIPE turns a closed standard output into an error, which leaves time to clean up.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		for received := range signals {
			if number, ok := received.(syscall.Signal); ok {
				r.handle(number, time.Now())
			}
		}
	}()
	return func() {
		signal.Stop(pipes)
		signal.Stop(signals)
		close(signals)
	}
}

// connect starts the workload, with no moment in which a signal would miss it.
func (r *relay) connect(start func() error, forward func(syscall.Signal)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := start()
	if err == nil {
		r.forward = forward
	}
	return err
}

func (r *relay) handle(number syscall.Signal, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.forward == nil {
		r.cancel(interruption(number))
		return
	}
	if number != syscall.SIGINT && number != syscall.SIGTERM {
		r.forward(number)
		return
	}
	if now.Sub(r.last) > insistWindow {
		r.requests = 0
	}
	r.requests, r.last = r.requests+1, now
	if r.requests >= killAfter {
		// Going through init keeps the guest's last events. The timer is for a guest that no longer answers.
		time.AfterFunc(killPatience, func() { r.cancel(interruption(syscall.SIGKILL)) })
		r.forward(syscall.SIGKILL)
		return
	}
	r.forward(number)
	if r.requests == killAfter-1 {
		// Standard error may be stuck, and the next signal must still get through.
		go r.warn("one more interrupt kills the sandbox")
	}
}
