package cgroup

import (
	"slices"
	"strings"
)

// mount is a cgroup2 line of a mountinfo file.
type mount struct {
	root, point string
	// options are the hierarchy's switches.
	options []string
}

func parseMounts(mountinfo string) []mount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	var mounts []mount
	for line := range strings.SplitSeq(mountinfo, "\n") {
		head, tail, _ := strings.Cut(line, " - ")
		place, filesystem := strings.Split(head, " "), strings.Split(tail, " ")
		if len(place) < 6 || len(filesystem) < 3 || filesystem[0] != "cgroup2" {
			continue
		}
		options := slices.DeleteFunc(strings.Split(filesystem[2], ","), func(option string) bool {
			return option == "rw" || option == "ro" || option == "seclabel"
		})
		mounts = append(mounts, mount{root: unescape.Replace(place[3]), point: unescape.Replace(place[4]), options: options})
	}
	return mounts
}

// unifiedPath picks the version 2 entry from a /proc/PID/cgroup file.
func unifiedPath(membership string) (string, bool) {
	for line := range strings.SplitSeq(membership, "\n") {
		if path, ok := strings.CutPrefix(line, "0::"); ok {
			return path, true
		}
	}
	return "", false
}
