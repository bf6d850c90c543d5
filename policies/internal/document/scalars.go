package document

import (
	"errors"
	"math"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// scalar is a value that is read from its text, so that quotes don't matter.
// An error continues a sentence that starts with that text.
type scalar interface{ parse(text string) error }

// Text is any text but the empty one.
type Text string

func (t *Text) parse(text string) error {
	*t = Text(text)
	return nil
}

// Path is a path rule's glob, as it was written.
type Path string

func (p *Path) parse(text string) error {
	*p = Path(text)
	_, err := glob.Parse(text)
	return err
}

var (
	namePattern   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
	labelPattern  = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	tokenPattern  = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	methodPattern = regexp.MustCompile(`^[A-Z]+(-[A-Z]+)?$`)
	devicePattern = regexp.MustCompile(`^([0-9a-f]{4,8}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]|[0-9a-f]{4}:([0-9a-f]{4}|\*))$`)
	sizePattern   = regexp.MustCompile(`^([0-9]+(?:\.[0-9]{1,2})?) ?([KMGT]i?B|kB|B)?$`)
)

func matching[T ~string](into *T, text string, pattern *regexp.Regexp, complaint string) error {
	if !pattern.MatchString(text) {
		return errors.New(complaint)
	}
	*into = T(text)
	return nil
}

// Name names a policy or a secret. It can't be a path.
type Name string

func (n *Name) parse(text string) error {
	return matching(n, text, namePattern, "isn't a name; use up to 128 letters, digits, dots, dashes and underscores, the first a letter or digit")
}

// Label is one label of a host name, in lower case.
type Label string

func (l *Label) parse(text string) error {
	return matching(l, strings.ToLower(text), labelPattern, "can't be part of a host name; use up to 63 letters, digits and inner dashes")
}

// Token is a word of HTTP.
type Token string

func (t *Token) parse(text string) error {
	return matching(t, text, tokenPattern, "isn't one word of HTTP; write it like x-api-key or Bearer")
}

// Method is an HTTP method, in upper case.
type Method string

func (m *Method) parse(text string) error {
	return matching(m, strings.ToUpper(text), methodPattern, "isn't an HTTP method; write it like GET or POST")
}

// Device is a PCI address or a vendor:device pair, in lower case.
type Device string

func (d *Device) parse(text string) error {
	return matching(d, strings.ToLower(text), devicePattern, `isn't a PCI device; write it like "0000:41:00.0", "10de:2330" or "10de:*"`)
}

// URL is the base of a brokered service.
type URL string

func (u *URL) parse(text string) error {
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Hostname() == "" || parsed.Scheme != "https" && parsed.Scheme != "http":
		return errors.New("isn't an HTTP URL; write it like https://api.example.com")
	case parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "":
		return errors.New("has a user, a query or a fragment; keep only the scheme, host, port and path")
	}
	parsed.Host = strings.ToLower(parsed.Host)
	*u = URL(parsed.String())
	return nil
}

// URLPath is a glob over the paths of requests.
type URLPath string

func (p *URLPath) parse(text string) error {
	g, err := glob.Parse(text)
	*p = URLPath(g.String())
	return err
}

// Count is a positive number.
type Count uint64

func (c *Count) parse(text string) error {
	n, err := strconv.ParseUint(strings.ReplaceAll(text, "_", ""), 10, 63)
	if err != nil || n == 0 {
		return errors.New("isn't a whole number above 0; write it in digits, or remove the key for no limit")
	}
	*c = Count(n)
	return nil
}

// Duration is a positive time.
type Duration time.Duration

func (d *Duration) parse(text string) error {
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed <= 0 {
		return errors.New("isn't a time above 0; write it like 90s, 30m or 1h30m")
	}
	*d = Duration(parsed)
	return nil
}

// Size is a positive number of bytes.
type Size uint64

func (s *Size) parse(text string) error {
	complaint := errors.New("isn't a size above 0; write it like 4096, 500MB or 1GiB")
	parts := sizePattern.FindStringSubmatch(text)
	if parts == nil {
		return complaint
	}
	n, err := strconv.ParseFloat(parts[1], 64)
	if unit := strings.ToUpper(parts[2]); len(unit) > 1 {
		step := 1000.0
		if unit[1] == 'I' {
			step = 1024
		}
		n *= math.Pow(step, float64(1+strings.IndexByte("KMGT", unit[0])))
	}
	if err != nil || n < 1 || n > 1<<62 {
		return complaint
	}
	*s = Size(math.Round(n))
	return nil
}
