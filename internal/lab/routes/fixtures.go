package routes

import (
	"errors"
	"os"
	"path"
	"strings"
	"testing"
)

// deep is 200 directories, and long is enough of them to come near the limit on a path's length.
var (
	deep = strings.Repeat("/d", 200)
	long = strings.Repeat("/"+strings.Repeat("l", 202), 19)
)

// padding is a name that makes a file called name in work+long+padding have a path of exactly length bytes.
func padding(root, name string, length int) string {
	return "/" + strings.Repeat("p", length-len(root+"/work"+long+"//"+name))
}

// watched lists files that no denied action may change.
func watched(root string) []string {
	var paths []string
	for _, name := range []string{
		"system", "system/file", "system/dir", "secret", "secret/file", "vault/file", "other", "bin", "bin/actor",
		"work", "work/file", "work/dir", "work/key.pem", "work/locked", "work/locked/file", "work/bin", "work/repo",
	} {
		paths = append(paths, root+"/"+name)
	}
	return paths
}

// Build makes the suite's files in dir, which the workload will see at root.
func Build(t *testing.T, dir, root, actorBinary string) {
	t.Helper()
	contents := func(file string) string {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	program := contents(actorBinary)
	files := map[string]string{
		"bin/actor": program, "bin/banned": program, "bin/fatal": program, "work/actor": program, "other/actor": program,
		"bin/script":    "#!" + root + "/bin/actor nop\n",
		"bin/detour":    "#!" + root + "/work/actor nop\n",
		"work/script":   "#!" + root + "/bin/actor nop\n",
		"bin/ld.so":     contents("/lib64/ld-linux-x86-64.so.2"),
		"lib/libc.so.6": contents("/lib/x86_64-linux-gnu/libc.so.6"),
		"bin/true":      contents("/bin/true"),
		"work/true":     contents("/bin/true"),
	}
	for _, name := range []string{
		"system/file", "secret/file", "vault/file", "other/file", "work/file", "work/key.pem", "work/target", "work/log",
		"work/locked/file", "work/dir/file", "work/bin/file", "work/repo/file", "work/cache/file", "work/jail/secret/file",
		"work" + deep + "/file", "work" + deep + "/key.pem",
		"work" + long + padding(root, "file", 4095) + "/file",
		"work" + long + padding(root, "file", 4095) + "/file5",
		"work" + long + padding(root, "key.pem", 4000) + "/key.pem",
	} {
		files[name] = "contents\n"
	}
	tree, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	errs := []error{tree.MkdirAll("system/dir", 0o755)}
	for name, data := range files {
		errs = append(errs, tree.MkdirAll(path.Dir(name), 0o755), tree.WriteFile(name, []byte(data), 0o755))
	}
	errs = append(errs,
		tree.Symlink("target", "work/alias"), tree.Symlink("../secret", "work/shortcut"),
		tree.Symlink("bin", "sbin"), tree.Close())
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}
