package routes

import (
	"syscall"

	"golang.org/x/sys/unix"

	a "github.com/palisade-sandbox/palisade/internal/lab/actor"
)

// fromMemory copies a program into a memfd of the given name, and runs that.
func fromMemory(program, name string) a.Action {
	return memfd(name) + a.Read(program) + a.Call(unix.SYS_SENDFILE, a.Of(0), a.Of(1), a.N(0), a.N(1<<24)) + a.ExecDescriptor(a.Of(0))
}

func programs(r string) []route {
	good, bad := r+"/bin/actor", r+"/work/actor"
	loader := func(program string) a.Action {
		// The loader's complaint would only clutter the test's output.
		return a.Call(unix.SYS_CLOSE, a.N(2)) +
			a.Call(unix.SYS_EXECVE, a.S(r+"/bin/ld.so"), a.Argv("ld.so", "--inhibit-cache", "--library-path", r+"/lib", program), a.N(0))
	}
	mapping := func(path string, protection int) a.Action {
		return a.Read(path) + a.Call(unix.SYS_MMAP, a.N(0), a.N(4096), a.N(protection), a.N(unix.MAP_PRIVATE), a.Of(0), a.N(0))
	}
	killed := func(path string) want {
		return want{errno: syscall.EACCES, code: "exec.killed", subject: path, rule: "/bin/fatal"}
	}
	return []route{
		{name: "run", action: a.Exec(good), want: ran(good).by("allow:")},
		{name: "run through a link", action: a.Exec(r + "/sbin/actor"), want: ran(good)},
		{name: "run what nothing allows", action: a.Exec(bad), want: notRun(bad).because("no_rule")},
		{name: "run a denied program", action: a.Exec(r + "/bin/banned"), want: notRun(r + "/bin/banned").by("/bin/banned")},
		{name: "run a program that kills", action: a.Exec(r + "/bin/fatal"), want: killed(r + "/bin/fatal")},
		{name: "run an unreadable program that kills", action: a.Exec(r + "/other/actor"), want: killed(r + "/other/actor")},
		{name: "run a script", action: a.Exec(r + "/bin/script"), want: ran(good)},
		{name: "run a script that nothing allows", action: a.Exec(r + "/work/script"), want: notRun(r + "/work/script")},
		{name: "run a script whose interpreter isn't allowed", action: a.Exec(r + "/bin/detour"), want: notRun(bad)},
		{name: "run a descriptor", action: a.Open(good, unix.O_PATH) + a.ExecDescriptor(a.Of(0)), want: ran(good)},
		{name: "run a descriptor that nothing allows", action: a.Read(bad) + a.ExecDescriptor(a.Of(0)), want: notRun(bad)},
		{name: "run from memory", action: fromMemory(good, "x"), want: notRun("memfd").because("memory_backed")},
		{name: "run from memory under an allowed name", action: fromMemory(good, "/../"+good), want: notRun("memfd").because("memory_backed")},
		{name: "run through the loader", action: loader(r + "/bin/true"), want: want{code: "exec.allowed", subject: r + "/bin/ld.so"}},
		{
			name: "run through the loader what nothing allows", action: loader(r + "/work/true"),
			want: want{exit: 127, code: "exec.denied", subject: r + "/work/true"},
		},
		{
			name: "compile in memory",
			action: a.Call(unix.SYS_MMAP, a.N(0), a.N(4096), a.N(unix.PROT_EXEC), a.N(unix.MAP_PRIVATE|unix.MAP_ANONYMOUS), a.N(-1), a.N(0)) +
				a.Call(unix.SYS_MPROTECT, a.Of(0), a.N(4096), a.N(unix.PROT_READ|unix.PROT_EXEC)),
		},
		{name: "map a denied program", action: mapping(r+"/bin/banned", unix.PROT_EXEC), want: notRun(r + "/bin/banned")},
		{
			name: "make a denied program's mapping executable", want: notRun(r + "/bin/banned"),
			action: mapping(r+"/bin/banned", unix.PROT_READ) + a.Call(unix.SYS_MPROTECT, a.Of(1), a.N(4096), a.N(unix.PROT_EXEC)),
		},
	}
}
