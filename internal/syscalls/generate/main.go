// Command generate writes the system call tables from golang.org/x/sys's constants.
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var constant = regexp.MustCompile(`(?m)^\s*SYS_(\w+)\s*= (\d+)$`)

func main() {
	out, err := exec.Command("go", "list", "-f", "{{.Dir}}", "golang.org/x/sys/unix").Output()
	if err != nil {
		log.Fatalf("find golang.org/x/sys: %v", err)
	}
	for _, arch := range []string{"amd64", "386", "arm64", "arm"} {
		source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(out)), "zsysnum_linux_"+arch+".go"))
		if err != nil {
			log.Fatal(err)
		}
		var table bytes.Buffer
		for _, match := range constant.FindAllSubmatch(source, -1) {
			if string(match[1]) != "SYSCALL_MASK" {
				fmt.Fprintf(&table, "%s %s\n", match[2], bytes.ToLower(match[1]))
			}
		}
		if err := os.WriteFile(filepath.Join("tables", arch+".txt"), table.Bytes(), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
