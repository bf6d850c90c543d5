package initramfs

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestCpioExtractsTheArchive(t *testing.T) {
	var archive bytes.Buffer
	w := NewWriter(&archive)
	for size := range 5 { // every amount of padding
		w.File("/a/b/"+strings.Repeat("f", size+1), 0o640, bytes.Repeat([]byte("x"), size))
	}
	w.Symlink("a/link", "b/fff")
	w.Dir("tmp", 0o1777)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	busybox, _, err := BusyBox()
	if err != nil {
		t.Fatal(err)
	}
	extract := exec.Command(busybox, "sh", "-c", "umask 0; cpio -i 2>/dev/null; cat a/link; stat -c ' %a %s' a/b/*; stat -c %a tmp")
	extract.Dir, extract.Stdin = t.TempDir(), &archive
	const want = "xx 640 0\n 640 1\n 640 2\n 640 3\n 640 4\n1777\n"
	if got, err := extract.CombinedOutput(); err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestWriterKeepsItsFirstError(t *testing.T) {
	w := NewWriter(io.Discard)
	w.File("a\x00b", 0o644, nil)
	w.File("c", 0o644, nil)
	if err := w.Close(); err == nil || !strings.Contains(err.Error(), "bad name") {
		t.Errorf("got %v", err)
	}
}

func packed(text string, open func(io.Writer) io.WriteCloser) string {
	var buffer bytes.Buffer
	w := open(&buffer)
	must(io.WriteString(w, text))
	must(0, w.Close())
	return buffer.String()
}

func TestModules(t *testing.T) {
	t.Setenv("PALISADE_CACHE", t.TempDir())
	dir := t.TempDir()
	const modules = "lib/modules/6.1.0-test/"
	for name, content := range map[string]string{
		"boot/vmlinux":              "\x7fELF Linux version %s Linux version 6.1.0-test (builder)",
		modules + "modules.dep":     "k/top-one.ko.xz: k/mid.ko.zst k/base.ko\nk/mid.ko.zst: k/base.ko\nk/base.ko:\nk/other.ko.gz: k/base.ko\n",
		modules + "modules.builtin": "k/inside.ko\n",
		modules + "k/base.ko":       "B",
		modules + "k/mid.ko.zst":    packed("M", func(w io.Writer) io.WriteCloser { return must(zstd.NewWriter(w)) }),
		modules + "k/top-one.ko.xz": packed("T", func(w io.Writer) io.WriteCloser { return must(xz.NewWriter(w)) }),
		modules + "k/other.ko.gz":   packed("O", func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }),
	} {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	kernel := must(FindKernel(filepath.Join(dir, "boot/vmlinux")))
	want := []Module{{"base", []byte("B")}, {"mid", []byte("M")}, {"top_one", []byte("T")}, {"other", []byte("O")}}
	for _, cache := range []string{"cold", "warm"} {
		if got, err := kernel.Modules("inside", "top_one", "other"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s cache: got %q, %v", cache, got, err)
		}
	}
	if _, err := kernel.Modules("absent"); err == nil || !strings.Contains(err.Error(), "6.1.0-test has no absent") {
		t.Errorf("missing module: %v", err)
	}
	if _, err := FindKernel(filepath.Join(dir, modules, "modules.dep")); err == nil || !strings.Contains(err.Error(), "not a Linux kernel") {
		t.Errorf("text file as a kernel: %v", err)
	}
}

// A release becomes part of a path.
func FuzzImageRelease(f *testing.F) {
	f.Add([]byte("\x7fELFLinux version 6.1/../x"))
	f.Add(append(make([]byte, 0x202), "HdrS\x00\x00\x00\x00\x00\x00\x00\x00\x10\x006.12.0 "...))
	f.Fuzz(func(t *testing.T, image []byte) {
		if release, _ := imageRelease(image); release != "" && (!filepath.IsLocal(release) || strings.Contains(release, "/")) {
			t.Errorf("release %q", release)
		}
	})
}
