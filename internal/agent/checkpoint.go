package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/palisade-sandbox/palisade/exporters/spool"
	"github.com/palisade-sandbox/palisade/internal/statedir"
	"github.com/palisade-sandbox/palisade/internal/table"
)

// checkpoint is where the sandboxes' streams stood at some time. With the
// events that the spool took afterwards, it says where they stand at any later one.
type checkpoint struct {
	// Boot tells one run of the kernel from the next.
	Boot string `json:"boot"`
	// Cursor precedes every event that Sandboxes don't cover.
	Cursor uint64 `json:"cursor"`
	// Sandboxes are by instance.
	Sandboxes map[string]savedReporter `json:"sandboxes"`
}

func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, every boot looks alike
	return string(id)
}

// checkpoint does nothing if there has been no event since the last.
func (a *Agent) checkpoint() error {
	c := checkpoint{Boot: bootID(), Cursor: a.spool.End(), Sandboxes: map[string]savedReporter{}}
	if a.options.Private || c.Cursor == a.checkpointed {
		return nil
	}
	for _, s := range a.sandboxes.all() {
		if saved, started := s.report.save(); started {
			c.Sandboxes[s.now().Instance] = saved
		}
	}
	// A checkpoint must not cover an event that a crash could still lose.
	err := a.spool.Flush()
	if err == nil {
		err = statedir.Replace(filepath.Join(a.options.StateDir, checkpointName), encode(c))
	}
	if err != nil {
		return fmt.Errorf("events can't be stored, and those that don't fit in memory will be reported as lost: %w", err)
	}
	a.checkpointed = c.Cursor
	return nil
}

// recollect returns, by instance, the reporters of the sandboxes that hadn't
// ended when the last agent did, and of those that are wanted in any case. The
// latter come with the reporter to start from if the checkpoint has none.
func (a *Agent) recollect(wanted map[string]*reporter) (reporters map[string]*reporter, rebooted bool, err error) {
	c, reporters, err := a.readCheckpoint()
	if errors.Is(err, errNewerFormat) {
		return nil, false, err
	} else if err != nil {
		// The spool has it all too, as far back as it goes.
		c, reporters = checkpoint{}, map[string]*reporter{}
		if !errors.Is(err, fs.ErrNotExist) {
			a.options.Warn(fmt.Sprintf("%v; reading the whole spool in its place", err))
		}
	}
	rebooted, booted := c.Boot != bootID(), time.Now().UnixNano()-int64(table.Now())
	for instance, blank := range wanted {
		reporters[instance] = cmp.Or(reporters[instance], blank)
	}
	reader := a.spool.Read(c.Cursor, spool.Filter{})
	defer reader.Close()
	for {
		batch, err := reader.Next(a.life, false)
		if errors.Is(err, io.EOF) {
			return reporters, rebooted, nil
		} else if err != nil {
			return nil, false, err
		}
		for _, event := range batch.GetEvents() {
			instance := event.GetSandbox().GetInstance()
			if instance == "" {
				continue
			}
			if event.GetStarted() != nil && event.GetTimeUnixNano() > booted {
				rebooted = false // the last agent ran in this boot, but left no checkpoint in it
			}
			if reporters[instance] == nil {
				reporters[instance] = newReporter(event.GetSandbox(), a.store, a.redactor)
			}
			reporters[instance].replay(event)
			if event.GetEnded() != nil && wanted[instance] == nil {
				delete(reporters, instance)
			}
		}
	}
}

func (a *Agent) readCheckpoint() (c checkpoint, reporters map[string]*reporter, err error) {
	name := filepath.Join(a.options.StateDir, checkpointName)
	data, err := os.ReadFile(name)
	if err != nil {
		return c, nil, err
	}
	if c, err = decode[checkpoint](name, data); err != nil {
		return c, nil, err
	}
	reporters = map[string]*reporter{}
	for instance, saved := range c.Sandboxes {
		if reporters[instance], err = restoreReporter(saved, a.store, a.redactor); err != nil {
			return c, nil, fmt.Errorf("read %s: %w", name, err)
		}
	}
	return c, reporters, nil
}
