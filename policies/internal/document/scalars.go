package document

import (
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/strictyaml"
	"github.com/palisade-sandbox/palisade/policies/internal/glob"
)

// The values that policies share with other files.
type (
	// Text is any text but the empty one.
	Text = strictyaml.Text
	// Duration is a positive time.
	Duration = strictyaml.Duration
	// Size is a positive number of bytes.
	Size = strictyaml.Size
)

// Path is a path rule's glob, as it was written.
type Path string

// Parse implements strictyaml.Scalar.
func (p *Path) Parse(text string) error {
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

// Parse implements strictyaml.Scalar.
func (n *Name) Parse(text string) error {
	return matching(n, text, namePattern, "isn't a name; use up to 128 letters, digits, dots, dashes and underscores, the first a letter or digit")
}

// Label is one label of a host name, in lower case.
type Label string

// Parse implements strictyaml.Scalar.
func (l *Label) Parse(text string) error {
	return matching(l, strings.ToLower(text), labelPattern, "can't be part of a host name; use up to 63 letters, digits and inner dashes")
}

// Token is a word of HTTP.
type Token string

// Parse implements strictyaml.Scalar.
func (t *Token) Parse(text string) error {
	return matching(t, text, tokenPattern, "isn't one word of HTTP; write it like x-api-key or Bearer")
}

// Method is an HTTP method, in upper case.
type Method string

// Parse implements strictyaml.Scalar.
func (m *Method) Parse(text string) error {
	return matching(m, strings.ToUpper(text), methodPattern, "isn't an HTTP method; write it like GET or POST")
}

// Device is a PCI address or a vendor:device pair, in lower case.
type Device string

// Parse implements strictyaml.Scalar.
func (d *Device) Parse(text string) error {
	return matching(d, strings.ToLower(text), devicePattern, `isn't a PCI device; write it like "0000:41:00.0", "10de:2330" or "10de:*"`)
}

// URL is the base of a brokered service.
type URL string

// Parse implements strictyaml.Scalar.
func (u *URL) Parse(text string) error {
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

// Parse implements strictyaml.Scalar.
func (p *URLPath) Parse(text string) error {
	g, err := glob.Parse(text)
	*p = URLPath(g.String())
	return err
}

// Count is a positive number.
type Count uint64

// Parse implements strictyaml.Scalar.
func (c *Count) Parse(text string) error {
	n, err := strconv.ParseUint(strings.ReplaceAll(text, "_", ""), 10, 63)
	if err != nil || n == 0 {
		return errors.New("isn't a whole number above 0; write it in digits, or remove the key for no limit")
	}
	*c = Count(n)
	return nil
}
