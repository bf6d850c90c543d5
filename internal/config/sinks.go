package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/palisade-sandbox/palisade/internal/eventcode"
	"github.com/palisade-sandbox/palisade/internal/strictyaml"
)

// MaxSinks bounds the memory that sinks take, and their series of metrics.
const MaxSinks = 16

// Sink is a place that events are delivered to. docs/sinks.md describes the fields.
type Sink struct {
	Type, Name string
	// Events are selectors of eventcode. With none, every event is delivered.
	Events                    []string
	MaxEventBytes, BatchBytes int
	BatchWait                 time.Duration

	Path     string
	MaxBytes int64
	MaxFiles int

	URL, Address, Index, Topic string
	Brokers                    []string

	TokenFile, Username, PasswordFile, SASL string
	// TLS is nil if the file doesn't mention it.
	TLS *TLS
}

// TLS names the files of a sink's connections.
type TLS struct{ CAFile, CertFile, KeyFile, ServerName string }

// Files lists those that the sink reads.
func (s Sink) Files() []string {
	tls := cmp.Or(s.TLS, &TLS{})
	return slices.DeleteFunc([]string{s.TokenFile, s.PasswordFile, tls.CAFile, tls.CertFile, tls.KeyFile}, func(name string) bool { return name == "" })
}

// sinkKeys gives each type's own keys: first those that it needs, and after the bar those that it may have.
var sinkKeys = map[sinkType]string{
	"file":          "path | maxBytes maxFiles",
	"otlp":          "url | tokenFile username passwordFile tls",
	"splunk":        "url tokenFile | index tls",
	"elasticsearch": "url | index tokenFile username passwordFile tls",
	"kafka":         "brokers topic | sasl username passwordFile tls",
	"syslog":        "address | tls",
}

const commonSinkKeys = "type name events maxEventBytes batchBytes batchWait"

type sink struct {
	Type          sinkType            `key:"type" is:"required"`
	Name          shortName           `key:"name"`
	Events        []selector          `key:"events"`
	MaxEventBytes messageSize         `key:"maxEventBytes"`
	BatchBytes    messageSize         `key:"batchBytes"`
	BatchWait     strictyaml.Duration `key:"batchWait"`

	Path     absolutePath `key:"path"`
	MaxBytes spoolSize    `key:"maxBytes"`
	MaxFiles fileCount    `key:"maxFiles"`

	URL     webAddress `key:"url"`
	Address hostPort   `key:"address"`
	Index   storeName  `key:"index"`
	Topic   storeName  `key:"topic"`
	Brokers []hostPort `key:"brokers"`

	TokenFile    absolutePath    `key:"tokenFile"`
	Username     strictyaml.Text `key:"username"`
	PasswordFile absolutePath    `key:"passwordFile"`
	SASL         mechanism       `key:"sasl"`
	TLS          *tlsFiles       `key:"tls"`
}

func (s *sink) Check() error {
	if s.Type == "" {
		return nil // that has been reported
	}
	needed, optional, _ := strings.Cut(sinkKeys[s.Type], "|")
	for _, field := range strictyaml.Fields(reflect.TypeFor[sink]()) {
		value := reflect.ValueOf(*s).FieldByIndex(field.Index)
		switch among := func(keys string) bool { return slices.Contains(strings.Fields(keys), field.Key) }; {
		case value.Kind() == reflect.Slice && !value.IsNil() && value.Len() == 0:
			return fmt.Errorf("has an empty list of %s; list some, or remove the key", field.Key)
		case value.IsZero() && among(needed):
			return fmt.Errorf("has a %s sink without %s; add it", s.Type, field.Key)
		case !value.IsZero() && !among(commonSinkKeys+" "+needed+optional):
			return fmt.Errorf("has a %s sink with %s, which that type doesn't take; remove it", s.Type, field.Key)
		}
	}
	switch {
	case (s.Username == "") != (s.PasswordFile == ""), s.SASL != "" && s.Username == "":
		return errors.New("has half of a login; give both username and passwordFile")
	case s.Username != "" && s.TokenFile != "":
		return errors.New("has both a token and a password; remove one")
	case s.TLS != nil && strings.HasPrefix(string(s.URL), "http:"):
		return errors.New("has tls and a plain http URL; use https")
	case strings.Contains(string(s.Index), "{") && s.Type != "elasticsearch", strings.Contains(string(s.Topic), "{"):
		return errors.New("has {date}, which only an elasticsearch index takes; remove it")
	}
	return nil
}

func (s sink) name() string { return cmp.Or(string(s.Name), string(s.Type)) }

type sinks []sink

func (list sinks) Check() error {
	if len(list) > MaxSinks {
		return fmt.Errorf("has more than the limit of %d; remove some", MaxSinks)
	}
	for i, s := range list {
		for _, earlier := range list[:i] {
			if earlier.name() == s.name() {
				return fmt.Errorf("has two named %s; give each a name of its own", s.name())
			} else if s.Path != "" && earlier.Path == s.Path {
				return fmt.Errorf("has two that write %s; give each a file of its own", s.Path)
			}
		}
	}
	return nil
}

func (list sinks) plain() (all []Sink) {
	for _, s := range list {
		plain := Sink{
			Type: string(s.Type), Name: s.name(), Events: texts(s.Events),
			MaxEventBytes: int(s.MaxEventBytes), BatchBytes: int(s.BatchBytes), BatchWait: time.Duration(s.BatchWait),
			Path: string(s.Path), MaxBytes: int64(s.MaxBytes), MaxFiles: int(s.MaxFiles),
			URL: string(s.URL), Address: string(s.Address), Index: string(s.Index), Topic: string(s.Topic), Brokers: texts(s.Brokers),
			TokenFile: string(s.TokenFile), Username: string(s.Username), PasswordFile: string(s.PasswordFile), SASL: string(s.SASL),
		}
		if t := s.TLS; t != nil {
			plain.TLS = &TLS{CAFile: string(t.CAFile), CertFile: string(t.CertFile), KeyFile: string(t.KeyFile), ServerName: string(t.ServerName)}
		}
		all = append(all, plain)
	}
	return all
}

type tlsFiles struct {
	CAFile     absolutePath    `key:"caFile"`
	CertFile   absolutePath    `key:"certFile"`
	KeyFile    absolutePath    `key:"keyFile"`
	ServerName strictyaml.Text `key:"serverName"`
}

func (t *tlsFiles) Check() error {
	if (t.CertFile == "") != (t.KeyFile == "") {
		return errors.New("has half of a client certificate; give both certFile and keyFile")
	}
	return nil
}

type sinkType string

func (sinkType) Choices() []string {
	return []string{"file", "otlp", "splunk", "elasticsearch", "kafka", "syslog"}
}

type mechanism string

func (mechanism) Choices() []string { return []string{"plain", "scram-sha-256", "scram-sha-512"} }

type selector string

func (s *selector) Parse(text string) error {
	if known := eventcode.Selectors(); !slices.Contains(known, text) {
		if near := strictyaml.Nearest(text, known); near != "" {
			return fmt.Errorf("selects no event; did you mean %q?", near)
		}
		return errors.New("selects no event; write an event code such as exec.denied, its first half, or allowed, audited, denied or killed")
	}
	*s = selector(text)
	return nil
}

// shortName can be a file's name, and a label's value.
type shortName string

var shortNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func (n *shortName) Parse(text string) error {
	if !shortNamePattern.MatchString(text) {
		return errors.New("isn't a name; use up to 64 letters, digits, dashes and underscores")
	}
	*n = shortName(text)
	return nil
}

type storeName string

var storeNamePattern = regexp.MustCompile(`^([A-Za-z0-9._-]|\{date\}){1,200}$`)

func (n *storeName) Parse(text string) error {
	if !storeNamePattern.MatchString(text) {
		return errors.New("isn't a name; use letters, digits, dots, dashes and underscores")
	}
	*n = storeName(text)
	return nil
}

type messageSize strictyaml.Size

func (s *messageSize) Parse(text string) error {
	if err := (*strictyaml.Size)(s).Parse(text); err != nil {
		return err
	}
	if *s < 4<<10 || *s > 4<<20 {
		return errors.New("is out of range; use from 4KiB to 4MiB")
	}
	return nil
}

type fileCount int

func (c *fileCount) Parse(text string) error {
	n, err := strconv.Atoi(text)
	if *c = fileCount(n); err != nil || n < 1 || n > 1000 {
		return errors.New("isn't a number from 1 to 1000")
	}
	return nil
}

type webAddress string

func (a *webAddress) Parse(text string) error {
	parsed, err := url.Parse(text)
	switch {
	case err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "":
		return errors.New("isn't a URL; write it like https://siem.example:8088")
	case parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "":
		return errors.New("has a login or a query; remove that, and put a secret in tokenFile or passwordFile")
	}
	*a = webAddress(parsed.String())
	return nil
}

type hostPort string

func (a *hostPort) Parse(text string) error {
	if host, err := splitAddress(text); err != nil || host == "" {
		return errors.New("isn't a host and a port; write it like siem.example:6514")
	}
	*a = hostPort(text)
	return nil
}

func splitAddress(text string) (host string, err error) {
	host, port, err := net.SplitHostPort(text)
	if number, _ := strconv.ParseUint(port, 10, 32); err == nil && (number == 0 || number > 65535 || strings.ContainsAny(host, "/ ")) {
		err = errors.New("no such address")
	}
	return host, err
}
