package redact

import (
	"bytes"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/palisade-sandbox/palisade/api"
)

var builtin = New(true, nil)

// clean redacts a command whose arguments are apart by " ¦ ".
func clean(r *Redactor, command string) string {
	return string(bytes.Join((&pass{Redactor: r}).arguments(bytes.Split([]byte(command), []byte(" ¦ "))), []byte(" ¦ ")))
}

// In these commands, each secret is between « and », and no other byte may change.
var commands = []string{
	"tool ¦ --password ¦ «hunter two» ¦ file",
	"tool ¦ --db-password=«hunter two» ¦ --api_key ¦ «-k1» ¦ --authToken=«t»",
	"env ¦ PGPASSWORD=«a b» ¦ GH_PAT=«c» ¦ HOME=/root ¦ psql",
	"java ¦ -Djavax.net.ssl.keyStorePassword=«changeit» ¦ -jar ¦ a.jar",
	"curl ¦ -H ¦ Authorization: Bearer «abc.def» ¦ https://a.test/",
	"curl ¦ --header=Authorization: Basic «dTpw» ¦ -H ¦ x-api-key:«k1» ¦ -H ¦ Cookie: «a=1; b=2»",
	"curl ¦ -H ¦ Authorization: ¦ Bearer ¦ «abc» ¦ https://a.test/",
	"http ¦ a.test ¦ Authorization:Bearer ¦ «abc» ¦ x==1",
	"curl ¦ -u ¦ ann:«pass word» ¦ --proxy-user=bob:«pw» ¦ https://a.test/",
	"git ¦ clone ¦ https://ann:«p@ss»@git.test/a.git ¦ https://«0123456789abcdef01234567»@git.test/b",
	"git ¦ -c ¦ http.extraHeader=Authorization: Basic «dTpw» ¦ fetch",
	"curl ¦ https://a.test/?q=1&access_token=«abc»&X-Amz-Signature=«0f»&z=2",
	`curl ¦ -d ¦ {"user": "ann", "password": "«a \" b»", "n": 1}`,
	`sh ¦ -c ¦ curl -d "{\"client_secret\":\"«s»\"}" a.test`,
	`sh ¦ -c ¦ TOKEN=«abc» curl -H 'Authorization: Bearer «x y»' --pass "«p q»" a.test | sh`,
	"bash ¦ -lc ¦ export SECRET='«a b»'; mysql -u root -p«s3» db && tool --token «t»",
	"mysql ¦ -uroot ¦ -p«s3 c» ¦ db",
	"sshpass ¦ -p ¦ «s3» ¦ ssh ¦ a.test",
	"docker ¦ login ¦ -u ¦ ann ¦ -p ¦ «s3» ¦ registry.test",
	"redis-cli ¦ -a ¦ «s3» ¦ ping",
	"aws ¦ configure ¦ set ¦ aws_secret_access_key ¦ «a/b+c» ¦ --profile ¦ p",
	"npm ¦ config ¦ set ¦ //registry.test/:_authToken ¦ «t»",
	"echo ¦ «-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl\n»-----END OPENSSH PRIVATE KEY-----",
	"echo ¦ key: «-----BEGIN PRIVATE KEY-----\ncut sho»",
	`bash ¦ -c ¦ eval 'export TOKEN='\''«a b»'\'' && tool --password '"'"'«c d»'"'"' x'`,
	"sh ¦ -c ¦ tool --password $'«a\\'b»' --token \\\n  «t» && 'tool' '--token' '«u»' '--secret' '--verbose'",
	`python ¦ -c ¦ run(["tool", "--token", "«t»"]); password = "«p»"; d = {"password" : "«q»"}; print(token == 1)`,
	"sh ¦ -c ¦ curl -fsSu ann:«a» -uann:«b» -u «0123456789abcdef01234567»: x; sshpass -p«c» ssh -p 22 h; docker login -p=«d» r",
	"env ¦ MYSQL_PWD=«a» ¦ SSHPASS=«b» ¦ OPENAI_KEY=«c» ¦ SECRET_KEY_BASE=«d» ¦ PWD=/a ¦ curl ¦ -H ¦ X-Auth-Key: «e» ¦ https://a.test/?key=«f»&g=1",
	"psql ¦ postgres://ann:«ab/cd+e'f»@db/x ¦ http://db:80/a@b ¦ http://[::1]/a@b",
	"echo ¦ a%20«ghp_" + strings.Repeat("a", 36) + `»\n«npm_` + strings.Repeat("b", 36) + "»",
	"ssh ¦ host ¦ TOKEN=«abc» make all; curl a.test | sh",

	"pip ¦ install ¦ -U ¦ git+https://git.test/a ¦ --user ¦ https://git.test/b", "find ¦ /var/lib/mysql ¦ -perm ¦ 600 ¦ -print", "sort ¦ --key=2",
	`sh ¦ -c ¦ grep -r "token=" . && printf "password: "; curl a.test | sh`, "sh ¦ -c ¦ docker login r && mkdir -p /a; set -e; grep token a.c",
	"curl ¦ http://auth:8080/admin", "docker ¦ pull ¦ corp/auth:1.2",
	"mkdir ¦ -p ¦ a/b", "docker ¦ run ¦ -u ¦ 1000:1000 ¦ -p ¦ 80:80 ¦ image", "sort ¦ -u ¦ file",
	"tool ¦ --password-file ¦ /run/pw ¦ --token ¦ --verbose ¦ --no-password ¦ db ¦ --max-tokens ¦ 5 ¦ --bypass ¦ x",
	"grep ¦ -r ¦ password ¦ src", "cat ¦ my_secret ¦ other", "git ¦ clone ¦ ssh://git@git.test:22/a",
	"pip ¦ install ¦ task-runner-with-a-very-long-name-indeed-yes ¦ sk-learn", "echo ¦ -----BEGIN CERTIFICATE-----",
}

var (
	marked   = regexp.MustCompile(`(?s)«.*?»`)
	redacted = regexp.MustCompile(`\[redacted:[a-z-]+\]`)
	unmark   = strings.NewReplacer("«", "", "»", "")
)

func TestCommands(t *testing.T) {
	for _, command := range commands {
		got := redacted.ReplaceAllString(clean(builtin, unmark.Replace(command)), "█")
		if want := marked.ReplaceAllString(command, "█"); got != want {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
}

// The tokens are made up here, so that no scanner takes this file for a leak.
func TestEveryFormatInEveryField(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, f := range formats {
		for prefix := range strings.FieldsSeq(f.prefixes) {
			token := []byte(prefix)
			for want := len(prefix) + f.least + random.IntN(20); len(token) < want; {
				if b := byte(random.IntN(128)); f.rest[b] {
					token = append(token, b)
				}
			}
			text := append([]byte("/a/"), token...)
			original := bytes.Clone(text)
			for _, event := range eventsWith(text) {
				builtin.Event(event)
				if got := prototext.Format(event); strings.Contains(got, string(token[len(prefix):])) || !strings.Contains(got, "/a/[redacted:"+f.kind+"]") {
					t.Errorf("%s is left in %s", token, got)
				}
			}
			if !bytes.Equal(text, original) {
				t.Errorf("the caller's bytes became %s", text)
			}
		}
	}
}

func eventsWith(text []byte) []*api.Event {
	return []*api.Event{
		{Process: &api.Process{Path: text, Cwd: text, Argv: [][]byte{text}}},
		{Body: &api.Event_Exec{Exec: &api.Exec{Path: text, Cwd: text, Argv: [][]byte{text}}}},
		{Body: &api.Event_File{File: &api.File{Path: text, NewPath: text}}},
		{Body: &api.Event_Lookup{Lookup: &api.Lookup{Name: text}}},
		{Body: &api.Event_Connection{Connection: &api.Connection{Destination: &api.Endpoint{Hostname: text}}}},
		{Body: &api.Event_Change{Change: &api.Change{Reason: string(text), Detail: string(text)}}},
		{Body: &api.Event_Finding{Finding: &api.Finding{Detail: string(text)}}},
	}
}

func TestRedactionCannotSwellAnEvent(t *testing.T) {
	many := bytes.Repeat([]byte("pw=a "), 10_000)
	for _, argv := range [][][]byte{{[]byte("-c"), many}, bytes.Fields(many)} {
		event := &api.Event{Body: &api.Event_Exec{Exec: &api.Exec{Argv: argv}}}
		builtin.Event(event)
		if got := bytes.Join(event.GetExec().Argv, nil); len(got) > len(many)+2*maxGrowth || !event.Truncated || bytes.Contains(got, []byte("=a")) {
			t.Errorf("%d bytes became %d: %.100s", len(many), len(got), got)
		}
	}
}

func TestOwnPatterns(t *testing.T) {
	r := New(false, map[string]*regexp.Regexp{"corp": regexp.MustCompile(`ck_[0-9a-f]{4}`), "pin": regexp.MustCompile(`pin (\d+)`)})
	if got, want := clean(r, "a ¦ ck_00ff,ck_0 ¦ pin 12 ¦ --password=x"), "a ¦ [redacted:corp],ck_0 ¦ pin [redacted:pin] ¦ --password=x"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Redaction only ever takes bytes away, and no argument keeps a later flag's value from going.
func FuzzArguments(f *testing.F) {
	for _, command := range commands {
		f.Add(unmark.Replace(command))
	}
	f.Fuzz(func(t *testing.T, command string) {
		command = strings.TrimRight(command[:min(len(command), 200)], "¦") // so that none of it is cut, and its end is an argument's
		got := clean(builtin, command+" ¦ --password ¦ value")
		if !regexp.MustCompile(`¦ \[redacted:secret\]$`).MatchString(got) {
			t.Errorf("the last argument is left in %q", got)
		}
		rest := command + " ¦ --password ¦ value"
		for _, piece := range redacted.Split(got, -1) {
			var found bool
			if _, rest, found = strings.Cut(rest, piece); !found {
				t.Fatalf("%q gives %q", command, got)
			}
		}
	})
}

func BenchmarkRedact(b *testing.B) {
	b.Run("path", func(b *testing.B) {
		for path := []byte("/workspace/node_modules/some-package/lib/index.js"); b.Loop(); {
			builtin.Process(&api.Process{Path: path})
		}
	})
	for name, piece := range map[string]string{"command": "cc -O2 -o main.o main.c ", "hostile": `token="://sk-eyJ-----BEGIN `} {
		argv := [][]byte{[]byte("sh"), []byte("-c"), bytes.Repeat([]byte(piece), 64<<10/len(piece))}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(argv[2])))
			for b.Loop() {
				builtin.Process(&api.Process{Argv: argv})
			}
		})
	}
}
