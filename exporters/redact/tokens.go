package redact

import (
	"bytes"
	"strings"
)

// class is a set of bytes.
type class [256]bool

func classOf(members string) *class {
	var c class
	for _, b := range []byte(members) {
		c[b] = true
	}
	return &c
}

// run returns where the members that start at from end.
func (c *class) run(text []byte, from int) int {
	for from < len(text) && c[text[from]] {
		from++
	}
	return from
}

// until returns where the first member from there on is.
func (c *class) until(text []byte, from int) int {
	for from < len(text) && !c[text[from]] {
		from++
	}
	return from
}

const (
	digits   = "0123456789"
	capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	letters  = capitals + "abcdefghijklmnopqrstuvwxyz"
)

var (
	alphanumeric = classOf(letters + digits)
	decimal      = classOf(digits)
	hexadecimal  = classOf(digits + "ABCDEFabcdef")
	upperCase    = classOf(capitals + digits)
	urlSafe      = classOf(letters + digits + "_-")
	dotted       = classOf(letters + digits + "_-.")
)

// format is a kind of token: one of some prefixes, and at least so many bytes of a class.
type format struct {
	kind, prefixes string
	rest           *class
	least          int
}

var formats = []format{
	{"github", "ghp_ gho_ ghu_ ghs_ ghr_", urlSafe, 30},
	{"github", "github_pat_", urlSafe, 30},
	{"gitlab", "glpat- gldt- glrt- glptt- glcbt-", dotted, 20},
	{"slack", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp-", urlSafe, 20},
	{"api-key", "sk-", urlSafe, 32},
	{"stripe", "sk_live_ rk_live_ sk_test_ rk_test_ whsec_", alphanumeric, 16},
	{"aws", "AKIA ASIA", upperCase, 16},
	{"google", "AIza", urlSafe, 35},
	{"google", "ya29. GOCSPX-", dotted, 24},
	{"huggingface", "hf_", alphanumeric, 30},
	{"npm", "npm_", alphanumeric, 36},
	{"pypi", "pypi-Ag", urlSafe, 48},
	{"docker", "dckr_pat_", urlSafe, 24},
	{"vault", "hvs. hvb.", urlSafe, 24},
	{"sendgrid", "SG.", dotted, 60},
	{"age", "AGE-SECRET-KEY-", upperCase, 40},
	{"jwt", "eyJ", dotted, 30},
}

type prefixed struct {
	prefix []byte
	format
}

// byFirstByte spares most bytes of a text any comparison.
var byFirstByte = func() (index [256][]prefixed) {
	for _, f := range formats {
		for prefix := range strings.FieldsSeq(f.prefixes) {
			index[prefix[0]] = append(index[prefix[0]], prefixed{[]byte(prefix), f})
		}
	}
	return index
}()

// findTokens adds the tokens that start a word, and private keys.
func findTokens(secrets []span, text []byte) []span {
	for at := 0; at < len(text); {
		end := at
		for _, p := range byFirstByte[text[at]] {
			if !bytes.HasPrefix(text[at:], p.prefix) {
				continue
			}
			if to := p.rest.run(text, at+len(p.prefix)); to-at-len(p.prefix) >= p.least {
				secrets, end = append(secrets, span{at, to, p.kind}), to
				break
			}
		}
		at = max(end, alphanumeric.run(text, at), at+escapeLength(text[at:]))
	}
	return findPrivateKeys(secrets, text)
}

// escapeLength is 1, or the length of an escape such as %20 or \n, after which a word starts.
func escapeLength(text []byte) int {
	switch {
	case len(text) > 2 && text[0] == '%' && hexadecimal[text[1]] && hexadecimal[text[2]]:
		return 3
	case len(text) > 1 && text[0] == '\\' && (text[1] == 'n' || text[1] == 'r' || text[1] == 't'):
		return 2
	}
	return 1
}

// findPrivateKeys takes all that is left of a key that has no end, as after a cut.
func findPrivateKeys(secrets []span, text []byte) []span {
	mark := []byte("PRIVATE KEY")
	for at := 0; ; {
		begin := bytes.Index(text[at:], []byte("-----BEGIN "))
		if begin < 0 {
			return secrets
		}
		at += begin + 1
		const longestHeader = 48
		if !bytes.Contains(text[at:min(at+longestHeader, len(text))], mark) {
			continue
		}
		from, to := at-1, len(text)
		if end := bytes.Index(text[at:], []byte("-----END ")); end >= 0 {
			to = at + end
		}
		secrets, at = append(secrets, span{from, to, "private-key"}), to
	}
}

const (
	// longUser is the length from which a user's name is taken for a token.
	longUser = 20
	// longPassword is how far an @ is looked for past a byte that should have been escaped.
	longPassword = 128
)

var (
	// endsAuthority are the bytes that follow the part of a URL that can have a password.
	endsAuthority = classOf("/ \t\r\n\"'")
	endsURL       = classOf(" \t\r\n\"")
)

func findURLPasswords(secrets []span, text []byte) []span {
	for at := 0; ; {
		scheme := bytes.Index(text[at:], []byte("://"))
		if scheme < 0 {
			return secrets
		}
		from := at + scheme + len("://")
		at = endsAuthority.until(text, from)
		length := bytes.LastIndexByte(text[from:at], '@')
		if host, port, ok := bytes.Cut(text[from:at], []byte(":")); length < 0 && ok && !bytes.HasPrefix(host, []byte("[")) && decimal.run(port, 0) < len(port) {
			length = bytes.IndexByte(text[from:endsURL.until(text[:min(at+longPassword, len(text))], at)], '@')
		}
		if length < 0 {
			continue
		}
		user, _, hasPassword := bytes.Cut(text[from:from+length], []byte(":"))
		if len(user) >= longUser {
			secrets = append(secrets, span{from, from + len(user), "password"})
		}
		if hasPassword {
			secrets = append(secrets, span{from + len(user) + 1, from + length, "password"})
		}
	}
}
