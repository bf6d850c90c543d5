package document

import "errors"

// Check refuses keys that make no sense together.
func (f *Files) Check() error {
	if f.Mode == "" && f.Read == nil && f.Write == nil && f.ReadOnly == nil && f.Deny == nil && f.Kill == nil {
		return errors.New("is empty, so it restricts nothing; write read: [] to deny every file, or remove it")
	}
	return nil
}

// Check refuses keys that make no sense together.
func (e *Exec) Check() error {
	if e.Mode == "" && e.Allow == nil && e.Deny == nil && e.Kill == nil {
		return errors.New("is empty, so it restricts nothing; write allow: [] to deny every program, or remove it")
	}
	return nil
}

// Check refuses keys that make no sense together.
func (s *Syscalls) Check() error {
	if s.Mode == "" && s.Deny == nil && s.Kill == nil {
		return errors.New("is empty, so it restricts nothing; add deny or kill, or remove it")
	}
	return nil
}

// Check refuses keys that make no sense together.
func (t *Tools) Check() error {
	if t.Allow == nil && t.Approve == nil {
		return errors.New("is empty; write allow: [] to refuse every tool, or remove it")
	}
	return nil
}

// Check refuses keys that make no sense together.
func (p *Peer) Check() error {
	if !p.CIDR.IsValid() {
		return errors.New("needs a cidr")
	}
	return p.checkPorts(false)
}

// Check refuses keys that make no sense together.
func (g *IngressGrant) Check() error {
	if err := g.Peer.Check(); err != nil {
		return err
	}
	return g.checkPorts(true)
}

// Check refuses keys that make no sense together.
func (d *EgressDenial) Check() error {
	switch {
	case d.Host == "" && !d.CIDR.IsValid():
		return errors.New("needs a host or a cidr")
	case d.Host != "" && d.CIDR.IsValid():
		return errors.New("has both a host and a cidr; write a rule for each")
	}
	return d.checkPorts(false)
}

// Check refuses keys that make no sense together.
func (g *EgressGrant) Check() error {
	if err := g.EgressDenial.Check(); err != nil {
		return err
	}
	if g.Inspect != "" && g.Inspect != "none" && g.Protocol != "" && g.Protocol != "tcp" {
		return errors.New("can inspect only tcp; remove inspect or protocol")
	}
	return g.checkPorts(true)
}

func (p *Peer) checkPorts(grant bool) error {
	switch {
	case p.Protocol == "icmp" && p.Ports != nil:
		return errors.New("never matches, as icmp has no ports; remove ports")
	case p.Protocol != "icmp" && p.Ports == nil && grant:
		return errors.New("needs ports, such as ports: [443], or ports: [1-65535] for all")
	}
	return nil
}
