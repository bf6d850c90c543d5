package redact

import (
	"bytes"
	"slices"
	"strings"
)

// expectation is what the words so far say of the next.
type expectation int

const (
	anything expectation = iota
	secretValue
	userAndPassword
)

// login is a short flag by which a program takes a password.
type login struct {
	letter byte
	takes  expectation
	// joined is set if the password is never a word of its own.
	joined bool
}

var (
	mysql = login{'p', secretValue, true}
	// logins are by the program, or the verb, that comes first.
	logins = map[string]login{
		"curl": {'u', userAndPassword, false}, "sshpass": {'p', secretValue, false}, "login": {'p', secretValue, false}, "redis-cli": {'a', secretValue, false},
		"mysql": mysql, "mysqldump": mysql, "mysqladmin": mysql, "mariadb": mysql,
	}
	userFlags = []string{"--user", "--proxy-user", "-U"}
	schemes   = []string{"bearer", "basic", "token", "digest", "negotiate", "apikey", "splunk"}
)

// commandLine finds the secrets that are known by what comes before them, in the arguments
// of one command. It takes a script's words as it does arguments, and reads each byte a few times at most.
type commandLine struct {
	// next is what the last argument said of this one.
	next expectation
	// script is set if this argument is several commands, as it follows a flag such as -c. All that follow ssh may be.
	script, remote bool
	// setting is set after the word "set", where a bare name precedes its value.
	setting bool
	login   login
	started bool
}

func (c *commandLine) find(secrets []span, arg []byte) []span {
	expected := c.next
	c.next = anything
	if expected != anything && !bytes.HasPrefix(arg, []byte("--")) {
		c.script = c.remote
		return c.take(secrets, arg, expected, 0, len(arg))
	}
	for at := 0; ; {
		from := dotted.until(arg, at)
		if bytes.ContainsAny(arg[at:from], ";&|") || endsCommand(arg[at:from]) {
			c.login, c.setting = login{}, false
		}
		if from == len(arg) {
			break
		}
		secrets, at = c.word(secrets, arg, from)
	}
	c.script = c.remote || len(arg) <= len("-euxc") && bytes.HasPrefix(arg, []byte("-")) && bytes.HasSuffix(arg, []byte("c"))
	c.started = true
	return secrets
}

// word deals with the name that starts at from, and returns where to go on.
func (c *commandLine) word(secrets []span, arg []byte, from int) ([]span, int) {
	end := dotted.run(arg, from)
	name, before := arg[from:end], arg[:from]
	inPath := bytes.HasSuffix(before, []byte("/"))
	if !inPath || !c.started || bytes.HasSuffix(before, []byte("bin/")) {
		if flag, ok := logins[string(name)]; ok {
			c.login = flag
		}
		c.remote = c.remote || string(name) == "ssh"
	}
	// A flag or a variable that starts an argument has all the rest as its value.
	whole := from == 0 && !c.script
	expected, isJoined := c.loginFlag(name)
	if isJoined {
		from, to := value(arg, from+len("-p"), whole)
		return c.take(secrets, arg, expected, from, to), max(to, end)
	}
	isFlag := expected != anything || name[0] == '-'
	secret, header := classify(name)
	if secret {
		expected = secretValue
	}

	if start, separator := afterSeparator(arg, end); separator != 0 {
		// A name in a path or a URL has a tag or a port after its colon.
		if expected == anything || separator == ':' && inPath {
			return secrets, end
		}
		from, to := value(arg, start, whole)
		if header && from == start && !whole {
			to = endsLine.until(arg, from)
		}
		return c.take(secrets, arg, expected, from, to), max(to, end)
	}
	start, apart := nextWord(arg, end)
	switch {
	case !apart:
		return secrets, end
	case bytes.EqualFold(name, []byte("bearer")):
		expected = secretValue
	case !isFlag && !c.setting:
		expected = anything
	}
	c.setting = string(name) == "set" || c.setting && expected == anything
	if start == len(arg) {
		c.next = expected
	}
	if start == len(arg) || expected == anything || bytes.HasPrefix(arg[start+len(quoteAt(arg, start)):], []byte("--")) {
		return secrets, end
	}
	from, to := value(arg, start, false)
	return c.take(secrets, arg, expected, from, to), max(to, end)
}

// loginFlag says what a word takes, if it is the current program's flag for a password, and whether that is joined to it.
func (c *commandLine) loginFlag(name []byte) (takes expectation, joined bool) {
	const longestBundle = len("-fsSLku")
	flag := c.login
	switch {
	case flag.takes == anything || len(name) < len("-p") || name[0] != '-':
		return anything, false
	case flag.takes == userAndPassword && slices.Contains(userFlags, string(name)):
	case name[1] == flag.letter:
		joined = flag.joined || len(name) > len("-p")
	case flag.takes != userAndPassword || name[1] == '-' || len(name) > longestBundle || name[len(name)-1] != flag.letter:
		return anything, false
	}
	if flag.takes == secretValue {
		c.login = login{} // the same flag then is another program's
	}
	return flag.takes, joined
}

// take adds the secret part of a value. After a lone scheme, as in a header that was not quoted, that is the next argument.
func (c *commandLine) take(secrets []span, arg []byte, expected expectation, from, to int) []span {
	if expected == userAndPassword {
		user, password, _ := bytes.Cut(arg[from:to], []byte(":"))
		if len(user) >= longUser {
			secrets = append(secrets, span{from, from + len(user), "password"})
		}
		return append(secrets, span{to - len(password), to, "password"})
	}
	first := blank.until(arg[:to], from)
	if slices.ContainsFunc(schemes, func(scheme string) bool { return bytes.EqualFold(arg[from:first], []byte(scheme)) }) {
		if from = blank.run(arg, first); from >= to {
			from, to = value(arg, from, false)
		}
		if from == len(arg) {
			c.next = secretValue
		}
	} else if from == len(arg) && bytes.HasSuffix(bytes.TrimRight(arg, " "), []byte(":")) {
		c.next = secretValue
	}
	return append(secrets, span{from, to, "secret"})
}

// maxName is how much of a name's end says what it names.
const maxName = 24

var (
	// secretEndings end the names of secrets, with their separators left out.
	secretEndings = strings.Fields(`password passwd passphrase sshpass secret token apikey accesskey secretkey secretkeybase privatekey accountkey
		credential credentials signature authorization cookie`)
	// secretWords count only as a whole name or its last word, as "bypass" and "oauth" name no secret.
	secretWords = []string{"pass", "pw", "pwd", "pat", "auth", "sig", "key"}
)

// classify says whether a name is a secret's, and whether it is that of a header, whose value has spaces.
func classify(name []byte) (secret, header bool) {
	if bytes.HasPrefix(name, []byte("--no-")) || string(name) == "PWD" {
		return false, false
	}
	var room [maxName]byte
	plain, lastWord := room[:0], 0
	for _, b := range name[max(len(name)-maxName, 0):] {
		if alphanumeric[b] {
			plain = append(plain, b|0x20) // lower case, and digits as they are
		} else {
			lastWord = len(plain)
		}
	}
	for _, ending := range secretEndings {
		if len(plain) >= len(ending) && string(plain[len(plain)-len(ending):]) == ending {
			return true, ending == "authorization" || ending == "cookie"
		}
	}
	// Most flags that end in "key" take a file or a column.
	last := plain[lastWord:]
	return slices.Contains(secretWords, string(last)) && (name[0] != '-' || string(last) != "key"), false
}
