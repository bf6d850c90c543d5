package sensor

import "container/list"

// code writes the table, or reads it into an empty one. Processes refer to each
// other by their place in the snapshot, from 1; 0 is none, or a forgotten one.
func (t *processTable) code(c *codec) {
	held, spare := c.count(t.held.Len()), c.count(t.spare.Len())
	if held+spare > maxProcesses {
		c.fail()
		return
	}
	all, places := make([]*process, 1, 1+held+spare), make(map[*process]int, t.held.Len()+t.spare.Len())
	for _, from := range []*list.List{&t.held, &t.spare} {
		for e := from.Front(); e != nil; e = e.Next() {
			if p, ok := e.Value.(*process); ok {
				places[p], all = len(all), append(all, p)
			}
		}
	}
	for len(all) <= held+spare {
		all = append(all, &process{})
	}
	for i, p := range all[1:] {
		running, byExec := t.byPID[p.pid] == p, t.byExec[p.execID] == p
		c.flags(&running, &byExec)
		p.code(c)
		parent, origin := c.upTo(places[p.parent], len(all)-1), c.upTo(places[p.origin], len(all)-1)
		if c.reading {
			p.parent, p.origin = all[parent], all[origin]
			t.restore(p, i < held, running, byExec)
		}
	}
	if c.reading && !t.recount(all[1:], held) {
		c.fail()
	}
}

func (p *process) code(c *codec) {
	hasProgram := p.program != nil
	c.flags(&hasProgram, &p.forked, &p.older, &p.unheard)
	c.text(&p.id)
	number(c, &p.execID, &p.startTicks)
	number(c, &p.pid, &p.parentPID, &p.uid, &p.gid)
	c.bytes(&p.name)
	if !hasProgram {
		return
	}
	if c.reading {
		p.program = &program{}
	}
	c.flags(&p.program.truncated)
	c.bytes(&p.program.path, &p.program.cwd)
	if args := c.count(len(p.program.argv)); c.reading {
		p.program.argv = make([][]byte, args)
	}
	for i := range p.program.argv {
		c.bytes(&p.program.argv[i])
	}
}

// restore enters a process that was read from a snapshot.
func (t *processTable) restore(p *process, held, running, byExec bool) {
	t.init()
	into := &t.spare
	if held {
		into = &t.held
	}
	p.place = into.PushBack(p)
	if running {
		t.byPID[p.pid] = p
	}
	if byExec {
		t.byExec[p.execID] = p
	}
	if p.program != nil {
		t.bytes += p.program.size()
	}
}

// recount works out the holds on restored processes, of which the first are the
// held ones, and reports whether the table is sound.
func (t *processTable) recount(all []*process, held int) bool {
	for _, p := range t.byPID {
		p.holds++
	}
	for _, p := range all[:held] {
		if p.parent != nil {
			p.parent.holds++
		}
	}
	for i, p := range all {
		if (p.holds > 0) != (i < held) {
			return false
		}
	}
	return t.bytes <= maxProgramBytes
}
