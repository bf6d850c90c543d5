package exporters

import (
	"bytes"
	"cmp"
	"math"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/exporters/internal/jsontext"
)

// Every event repeats its process's ancestors, so they get limited room. Their
// own exec events have their whole command lines.
const (
	maxAncestors       = 16
	maxAncestorCommand = 256
)

// OCSF's file types.
const (
	unknownFile  = 0
	regularFile  = 1
	folder       = 2
	localSocket  = 5
	symbolicLink = 7
)

// claimOf returns the process that a guest says opened a flow, unless the host knows one itself.
func claimOf(event *api.Event) *api.Process {
	if event.GetProcess() != nil {
		return nil
	}
	return event.GetConnection().GetClaimedBy()
}

func (o *ocsf) actor(event *api.Event, sandbox *sandboxParts) {
	switch p := cmp.Or(event.Process, claimOf(event)); {
	case p != nil:
		o.raw(`,"actor":{"process":`)
		if event.GetExec() != nil || event.GetExit() != nil {
			o.relative(p) // the event's own process has the ancestors
		} else {
			o.process(p)
		}
		o.raw(sandbox.actor)
	case callerOf(event) != nil:
		o.raw(`,"actor":{"process":`)
		o.caller(callerOf(event))
		o.raw(sandbox.actor)
	case event.Sandbox == nil:
		o.raw(`,"actor":{"app_name":"agent"`)
	case sandbox.actor != "":
		o.raw(`,"actor":{`)
		o.raw(sandbox.actor[len(","):])
	default:
		o.raw(`,"actor":{"app_name":"sandbox"`) // OCSF forbids an empty actor
	}
	o.raw(`}`)
}

// launched writes the process of an exec.
func (o *ocsf) launched(exec *api.Exec, caller *api.Process) {
	if p := exec.GetProcess(); p != nil {
		o.process(p)
		return
	}
	// The event has not been through a sensor's stream.
	o.process(&api.Process{
		Pid: caller.GetPid(), Uid: caller.GetUid(), Gid: caller.GetGid(), Parent: caller,
		Name: baseName(exec.GetPath()), Path: exec.GetPath(), Argv: exec.GetArgv(), Cwd: exec.GetCwd(),
	})
}

// process writes a process in full, with its ancestors.
func (o *ocsf) process(p *api.Process) {
	if p == nil {
		o.raw(`{"uid":"unknown"}`)
		return
	}
	o.identity(p, math.MaxInt)
	o.program(p)
	o.optional(`,"working_directory":`, p.Cwd)
	if p.Parent != nil {
		o.raw(`,"parent_process":`)
		o.relative(p.Parent)
		o.raw(`,"ancestry":[`)
		for i, a := 0, p.Parent; a != nil && i < maxAncestors; i, a = i+1, a.Parent {
			o.raw(comma(i))
			o.identity(a, maxAncestorCommand)
			o.optional(`,"path":`, a.Path)
			o.raw(`}`)
		}
		o.raw(`]`)
	}
	o.raw(`}`)
}

// relative writes a process that is only context for the event's own.
func (o *ocsf) relative(p *api.Process) {
	o.identity(p, maxAncestorCommand)
	o.program(p)
	o.raw(`}`)
}

// identity opens a process object, with at most room bytes of its command line.
func (o *ocsf) identity(p *api.Process, room int) {
	o.int(`{"pid":`, int64(p.Pid))
	o.optional(`,"uid":`, []byte(p.Id))
	o.optional(`,"name":`, p.Name)
	if len(p.Argv) == 0 {
		return
	}
	o.raw(`,"cmd_line":"`)
	for i, arg := range p.Argv {
		if i > 0 {
			if room--; room >= 0 {
				o.raw(" ")
			}
		}
		o.buf = jsontext.Append(o.buf, arg[:min(len(arg), max(room, 0))])
		if room -= len(arg); room < 0 {
			o.ancestryCut = true
			break
		}
	}
	o.raw(`"`)
}

// program writes what a process runs, and as whom.
func (o *ocsf) program(p *api.Process) {
	if len(p.Path) > 0 {
		o.file(`,"file":`, p.Path, regularFile)
	}
	o.int(`,"user":{"uid":"`, int64(p.Uid))
	o.int(`","groups":[{"uid":"`, int64(p.Gid))
	o.raw(`"}]`)
	o.optional(`,"name":`, []byte(p.User))
	o.raw(`}`)
}

func (o *ocsf) file(lead string, path []byte, kind int64) {
	o.raw(lead)
	o.bytes(`{"path":`, path)
	o.bytes(`,"name":`, baseName(path))
	o.int(`,"type_id":`, kind)
	o.raw(`}`)
}

func baseName(path []byte) []byte {
	if name := path[bytes.LastIndexByte(path, '/')+1:]; len(name) > 0 {
		return name
	}
	return path
}
