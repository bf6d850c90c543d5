package policies

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies/internal/document"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// merge joins layers, of which the last is the policy's own file.
func merge(layers []*layer) (*Policy, error) {
	top := layers[len(layers)-1]
	p := &Policy{name: cmp.Or(string(top.Name), stem(top.file)), rules: []string{"default"}, sections: mergeSections(layers), files: keep(layers)}
	p.auditsLimits, p.auditsSilence = auditsKeys(layers, hasLimits), auditsKeys(layers, hasOnSilence)
	for _, l := range layers {
		if err := p.addRules(l); err != nil {
			return nil, err
		}
	}
	for _, l := range slices.Backward(layers) {
		for _, key := range l.keys {
			known := slices.ContainsFunc(p.keys, func(k Key) bool { return k.Path == key.Path })
			if !known && (l == top || key.Path != "match") {
				p.keys = append(p.keys, Key{key.Path, l.where(key.Line)})
			}
		}
	}
	var err error
	if p.settings, err = mergeSettings(layers); err != nil {
		return nil, err
	}
	if p.version, err = p.digest(); err != nil {
		return nil, err
	}
	p.tag = p.deriveTag()
	p.warnings, p.statements = p.findWarnings(), p.explainSettings(layers)
	return p, nil
}

// pending is a rule that waits for its index.
type pending struct {
	line int
	add  func(index uint32)
}

// addRules numbers the rules of l in the order of their lines.
func (p *Policy) addRules(l *layer) error {
	paths, err := p.pathRules(l)
	if err != nil {
		return err
	}
	rules := slices.Concat(paths, p.operationRules(l), p.netRules(l))
	slices.SortStableFunc(rules, func(a, b pending) int { return cmp.Compare(a.line, b.line) })
	for _, r := range rules {
		if len(p.rules) > maxRules {
			return fmt.Errorf("%s: this rule is past the limit of %d rules; replace lists of paths or addresses by globs or ranges", l.where(r.line), maxRules)
		}
		r.add(uint32(len(p.rules)))
		p.rules = append(p.rules, l.where(r.line))
	}
	return nil
}

func (p *Policy) pathRules(l *layer) ([]pending, error) {
	files, exec := cmp.Or(l.Files, new(document.Files)), cmp.Or(l.Exec, new(document.Exec))
	lists := [pathKinds][]document.Item[document.Path]{
		filesRead: files.Read, filesWrite: files.Write, filesReadOnly: files.ReadOnly, filesDeny: files.Deny, filesKill: files.Kill,
		execAllow: exec.Allow, execDeny: exec.Deny, execKill: exec.Kill, traceIgnore: l.Trace.Ignore,
	}
	auditsFiles, auditsExec := l.audits(files.Mode), l.audits(exec.Mode)
	audited := [pathKinds]bool{
		filesReadOnly: auditsFiles, filesDeny: auditsFiles, filesKill: auditsFiles, execDeny: auditsExec, execKill: auditsExec,
	}
	var rules []pending
	for kind, list := range lists {
		for _, item := range list {
			g, err := glob.Parse(string(item.Value))
			if err != nil {
				return nil, fmt.Errorf("%s: %q %w", l.where(item.Line), item.Value, err)
			}
			rules = append(rules, pending{item.Line, func(index uint32) {
				p.paths = append(p.paths, pathRule{index, pathKind(kind), audited[kind], string(item.Value), g, false})
			}})
		}
	}
	return rules, nil
}

func (p *Policy) operationRules(l *layer) []pending {
	s := cmp.Or(l.Syscalls, new(document.Syscalls))
	var rules []pending
	for action, list := range [...][]document.Item[document.Operation]{table.Deny: s.Deny, table.Kill: s.Kill} {
		for _, item := range list {
			operation := table.Operation(slices.Index(table.OperationNames[:], string(item.Value)))
			rules = append(rules, pending{item.Line, func(index uint32) {
				p.operations = append(p.operations, operationRule{index, operation, table.Action(action), l.audits(s.Mode)})
			}})
		}
	}
	return rules
}

func (p *Policy) netRules(l *layer) []pending {
	var rules []pending
	add := func(list *[]netRule, line int, peer document.Peer, r netRule) {
		rules = append(rules, pending{line, func(index uint32) {
			*list = append(*list, r.with(index, peer))
		}})
	}
	egress, ingress := cmp.Or(l.Egress, new(document.Egress)), cmp.Or(l.Ingress, new(document.Ingress))
	for _, item := range egress.Allow {
		v := item.Value
		add(&p.egress, item.Line, v.Peer, netRule{host: string(v.Host), inspect: string(v.Inspect), private: v.Private == "true"})
	}
	for _, item := range egress.Deny {
		add(&p.egress, item.Line, item.Value.Peer, netRule{host: string(item.Value.Host), deny: true, audited: l.audits(egress.Mode)})
	}
	for _, item := range ingress.Allow {
		add(&p.ingress, item.Line, item.Value.Peer, netRule{})
	}
	for _, item := range ingress.Deny {
		add(&p.ingress, item.Line, item.Value, netRule{deny: true, audited: l.audits(ingress.Mode)})
	}
	for _, item := range egress.Proxies {
		rules = append(rules, pending{item.Line, func(index uint32) {
			p.proxies = append(p.proxies, proxyRule{index, item.Value.AddrPort})
		}})
	}
	return rules
}

// with completes a rule with its index, and what all network rules have.
func (r netRule) with(index uint32, peer document.Peer) netRule {
	r.index, r.cidr, r.protocol = index, peer.CIDR.Prefix, string(peer.Protocol)
	if !r.deny {
		r.protocol = cmp.Or(r.protocol, "tcp")
	}
	for _, ports := range peer.Ports {
		r.ports = append(r.ports, portRange{ports.First, ports.Last})
	}
	return r
}
