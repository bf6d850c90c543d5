package redact

import (
	"bytes"
	"slices"
	"strings"
)

// maxName is how much of a name's end says what it names.
const maxName = 24

var (
	// secretEndings end the names of secrets, with their separators left out.
	secretEndings = strings.Fields(`password passwd passphrase secret token apikey accesskey secretkey privatekey accountkey
		credential credentials signature authorization cookie`)
	// secretWords count only as a whole name or its last word, as "bypass" and "oauth" name no secret.
	secretWords = []string{"pass", "pw", "pat", "auth", "sig"}
	// passwordFlags are the short flags that take a password after a program or a verb. Those of MySQL have it joined on.
	passwordFlags = map[string]string{"sshpass": "-p", "login": "-p", "redis-cli": "-a", "mysql": joined, "mysqldump": joined, "mysqladmin": joined, "mariadb": joined}
	userFlags     = []string{"-u", "-U", "--user", "--proxy-user"}
	schemes       = []string{"bearer", "basic", "token", "digest", "negotiate", "apikey", "splunk"}

	blank     = classOf(" \t")
	quotes    = classOf(`"'`)
	endsWord  = classOf(" \t\r\n&;|\"',)}")
	endsLine  = classOf("\r\n\"'")
	numerical = classOf(digits)
)

const joined = "-pPASSWORD"

// expectation is what the words so far say of the next.
type expectation int

const (
	anything expectation = iota
	secretValue
	userAndPassword
)

// commandLine finds the secrets that are known by what comes before them, in the arguments
// of one command. It takes a script's words as it does arguments, and reads each byte a few times at most.
type commandLine struct {
	// next is what the last argument said of this one.
	next expectation
	// script is set if this argument follows a flag such as -c, and so is several commands.
	script bool
	// setting is set after the word "set", where a bare name precedes its value.
	setting      bool
	passwordFlag string
}

func (c *commandLine) find(secrets []span, arg []byte) []span {
	expected := c.next
	c.next = anything
	if expected != anything && !bytes.HasPrefix(arg, []byte("--")) {
		c.script = false
		return c.take(secrets, arg, expected, 0, len(arg))
	}
	for at := dotted.until(arg, 0); at < len(arg); at = dotted.until(arg, at) {
		secrets, at = c.word(secrets, arg, at)
	}
	c.script = len(arg) <= len("-euxc") && bytes.HasPrefix(arg, []byte("-")) && bytes.HasSuffix(arg, []byte("c"))
	return secrets
}

// word deals with the name that starts at from, and returns where to go on.
func (c *commandLine) word(secrets []span, arg []byte, from int) ([]span, int) {
	end := dotted.run(arg, from)
	name := arg[from:end]
	// A flag or a variable that starts an argument has all the rest as its value.
	whole := from == 0 && !c.script
	if c.passwordFlag == joined && len(name) >= len("-p") && string(name[:2]) == "-p" {
		_, to := value(arg, from+len("-p"), whole)
		return append(secrets, span{from + len("-p"), to, "password"}), max(to, end)
	}
	if flag, ok := passwordFlags[string(name)]; ok {
		c.passwordFlag = flag
	}
	secret, header := classify(name)
	expected := anything
	if secret {
		expected = secretValue
	} else if slices.Contains(userFlags, string(name)) {
		expected = userAndPassword
	}

	// A name in JSON has its quote, perhaps escaped, before the colon.
	after := end
	if after < len(arg) && arg[after] == '\\' {
		after++
	}
	if after < len(arg) && quotes[arg[after]] {
		after++
	}
	switch {
	case after < len(arg) && (arg[after] == '=' || arg[after] == ':'):
		if expected == anything {
			return secrets, end
		}
		start := after + 1
		if arg[after] == ':' {
			start = blank.run(arg, start)
		}
		from, to := value(arg, start, whole)
		if header && from == start && !whole {
			to = endsLine.until(arg, from)
		}
		return c.take(secrets, arg, expected, from, to), max(to, end)
	case end < len(arg) && !blank[arg[end]]:
		return secrets, end
	case string(name) == c.passwordFlag, bytes.EqualFold(name, []byte("bearer")):
		expected = secretValue
	case name[0] != '-' && !c.setting:
		expected = anything
	}
	c.setting = string(name) == "set" || c.setting && expected == anything
	start := blank.run(arg, end)
	if start == len(arg) {
		c.next = expected
	}
	if start == len(arg) || expected == anything || bytes.HasPrefix(arg[start:], []byte("--")) {
		return secrets, start
	}
	from, to := value(arg, start, false)
	return c.take(secrets, arg, expected, from, to), max(to, start)
}

// take adds the secret part of a value. After a lone scheme, as in a header that was not quoted, that is the next argument.
func (c *commandLine) take(secrets []span, arg []byte, expected expectation, from, to int) []span {
	if expected == userAndPassword {
		user, password, _ := bytes.Cut(arg[from:to], []byte(":"))
		if numerical.run(user, 0) == len(user) && len(user) > 0 && numerical.run(password, 0) == len(password) {
			return secrets // a user and a group
		}
		return append(secrets, span{to - len(password), to, "password"})
	}
	first := blank.until(arg[:to], from)
	if slices.ContainsFunc(schemes, func(scheme string) bool { return bytes.EqualFold(arg[from:first], []byte(scheme)) }) {
		if from = blank.run(arg, first); from >= to {
			from, to = value(arg, from, false)
		}
	}
	if from == len(arg) && len(arg) > 0 && arg[from-1] != '=' {
		c.next = secretValue
	}
	return append(secrets, span{from, to, "secret"})
}

// value returns the place of the value that starts at from, without its quotes.
func value(arg []byte, from int, whole bool) (int, int) {
	if whole {
		return from, len(arg)
	}
	quote := arg[from:min(from+1, len(arg))]
	if bytes.HasPrefix(arg[from:], []byte(`\"`)) {
		quote = arg[from : from+2]
	} else if len(quote) == 0 || !quotes[quote[0]] {
		return from, endsWord.until(arg, from)
	}
	from += len(quote)
	for to := from; to < len(arg); to++ {
		if bytes.HasPrefix(arg[to:], quote) {
			return from, to
		} else if arg[to] == '\\' && quote[0] == '"' {
			to++
		}
	}
	return from, len(arg)
}

// classify says whether a name is a secret's, and whether it is that of a header, whose value has spaces.
func classify(name []byte) (secret, header bool) {
	if bytes.HasPrefix(name, []byte("--no-")) {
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
	return slices.Contains(secretWords, string(plain[lastWord:])), false
}
