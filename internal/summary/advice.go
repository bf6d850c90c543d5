package summary

import (
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/palisade-sandbox/palisade/api"
	"github.com/palisade-sandbox/palisade/internal/table"
	"github.com/palisade-sandbox/palisade/policies"
)

// A sandbox chooses what it is denied, and so what is advised. Only names that
// mean nothing else to a policy or a shell get into advice.
var (
	plainHost = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_-]+)*$`)
	plainID   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:-]*$`)
)

// advice is what would allow an access.
type advice struct{ rule, grant, note string }

// advise has nothing for a denial that no added rule would lift.
func (f *fold) advise() advice {
	var a advice
	if !f.isDefault() || f.truncated {
		return a
	}
	switch f.kind {
	case kindRead, kindWrite, kindExec:
		a = f.advisePath()
	case kindLookup, kindConnect, kindAccept:
		a = f.adviseConnection()
	}
	if a.rule != "" && !isValid(a.rule) {
		return advice{}
	}
	return a
}

// isDefault reports whether only the lack of a grant stood in the way.
func (g *group) isDefault() bool {
	switch g.reason {
	case api.Reason_REASON_NO_RULE, api.Reason_REASON_WRONG_PORT, api.Reason_REASON_PRIVATE_ADDRESS,
		api.Reason_REASON_NEVER_LOOKED_UP, api.Reason_REASON_NAME_MISMATCH:
		return true
	}
	return false
}

func isValid(rule string) bool {
	_, err := policies.LoadFiles([]*api.PolicyFile{{Path: "advice.yaml", Content: []byte("apiVersion: palisade/v1\n" + rule)}}, nil)
	return err == nil
}

func (f *fold) advisePath() advice {
	names, below := []string{f.name}, ""
	switch {
	case f.parent != "":
		names, below = []string{f.parent}, "/*"
	case f.newName != "":
		names = append(names, f.newName)
	}
	// Whoever makes a directory goes on to fill it.
	if f.kind == kindWrite && f.directory && isNarrow(names[0]) && isNarrow(names[len(names)-1]) {
		below = "/**"
	}
	var globs []string
	for _, name := range names {
		if !isPlainPath(name) {
			return advice{}
		}
		globs = append(globs, strconv.Quote(policies.GlobFor(name)+below))
	}
	list := strings.Join(globs, ", ")
	switch {
	case f.kind == kindWrite:
		return advice{rule: "files: {write: [" + list + "]}"}
	case f.kind == kindRead || f.sandbox != nil && f.sandbox.noExecSection:
		return advice{rule: "files: {read: [" + list + "]}"}
	}
	return advice{rule: "exec: {allow: [" + list + "]}", note: "if the policy has no exec.allow yet, add the path to files.read instead"}
}

// isPlainPath is false for a path whose glob would need a wildcard, and so open others too.
func isPlainPath(name string) bool {
	return path.IsAbs(name) && path.Clean(name) == name &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) })
}

// isNarrow is false for the directories that nobody should open whole: the top ones, and homes.
func isNarrow(directory string) bool {
	parent := path.Dir(directory)
	return parent != "/" && parent != "/home" && !strings.HasPrefix(directory, "/proc/")
}

func (f *fold) adviseConnection() advice {
	c, ok := f.connection()
	private := f.reason == api.Reason_REASON_PRIVATE_ADDRESS
	switch {
	case !ok, c.Name != "" && !plainHost.MatchString(c.Name), c.Name == "" && !c.Peer.IsValid():
		return advice{}
	case (c.Name == "" || private) && !c.Peer.IsGlobalUnicast(), c.Peer == awsMetadata, c.Name == "metadata.google.internal":
		return advice{note: "no rule is advised: a host's own services and cloud credentials are found at such addresses"}
	}
	private = private && c.Name != ""
	a := advice{rule: ConnectionRule(c, private)}
	if f.kind == kindLookup {
		a.note = "port 443 is a guess"
	}
	if owner := f.sandbox; owner != nil && !owner.ended && !c.Inbound && plainID.MatchString(owner.id) {
		a.grant = grantCommand(owner.id, c, private)
	}
	return a
}

// awsMetadata is the one well-known metadata address that isn't link-local.
var awsMetadata = netip.MustParseAddr("fd00:ec2::254")

// ConnectionRule writes the narrowest rule that allows c. Private lets its name lead to a private address.
func ConnectionRule(c policies.Connection, private bool) string {
	section, rule := "egress", fmt.Sprintf("host: %q", c.Name)
	if c.Inbound {
		section = "ingress"
	}
	if c.Name == "" {
		rule = fmt.Sprintf("cidr: %q", netip.PrefixFrom(c.Peer, c.Peer.BitLen()))
	}
	if c.Transport != table.ICMP {
		rule += fmt.Sprintf(", ports: [%d]", c.Port)
	}
	if c.Transport != table.TCP {
		rule += ", protocol: " + protocolNames[c.Transport]
	}
	if private {
		rule += ", private: true"
	}
	return fmt.Sprintf("%s: {allow: [{%s}]}", section, rule)
}

func grantCommand(id string, c policies.Connection, private bool) string {
	flags := "--host " + c.Name
	if c.Name == "" {
		flags = "--cidr " + netip.PrefixFrom(c.Peer, c.Peer.BitLen()).String()
	}
	if c.Transport != table.ICMP {
		flags += fmt.Sprintf(" --port %d", c.Port)
	}
	if c.Transport != table.TCP {
		flags += " --protocol " + protocolNames[c.Transport]
	}
	if private {
		flags += " --private"
	}
	return fmt.Sprintf("palisade grant %s %s --for 15m --reason 'was denied'", id, flags)
}
