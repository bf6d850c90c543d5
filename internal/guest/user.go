package guest

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/palisade-sandbox/palisade/internal/wire"
)

// user is who the workload runs as.
type user struct {
	uid, gid uint32
	groups   []uint32
	home     string
}

// findUser reads USER[:GROUP], given the text of /etc/passwd and /etc/group. A
// user ID that isn't listed gets the group of the same number. With GROUP given,
// there are no supplementary groups.
func findUser(spec, passwd, groups string) (user, error) {
	name, group, hasGroup := strings.Cut(cmp.Or(spec, "0"), ":")
	if name == "" || hasGroup && group == "" {
		return user{}, fmt.Errorf("user %q is not USER or USER:GROUP", spec)
	}
	id, isNumber := parseID(name)
	found, listed := user{uid: id, gid: id, home: "/"}, ""
	for _, fields := range records(passwd, 6) {
		uid, uidOK := parseID(fields[2])
		gid, gidOK := parseID(fields[3])
		if uidOK && gidOK && (isNumber && uid == id || !isNumber && fields[0] == name) {
			found, listed = user{uid: uid, gid: gid, home: cmp.Or(fields[5], "/")}, fields[0]
			break
		}
	}
	if !isNumber && listed == "" {
		return user{}, fmt.Errorf("no user %q in the sandbox's /etc/passwd; give a number instead", name)
	}
	if gid, ok := parseID(group); ok {
		found.gid = gid
		return found, nil
	}
	for _, fields := range records(groups, 4) {
		switch gid, ok := parseID(fields[2]); {
		case ok && hasGroup && fields[0] == group:
			found.gid = gid
			return found, nil
		case ok && !hasGroup && listed != "" && slices.Contains(strings.Split(fields[3], ","), listed):
			found.groups = append(found.groups, gid)
		}
	}
	if hasGroup {
		return user{}, fmt.Errorf("no group %q in the sandbox's /etc/group; give a number instead", group)
	}
	return found, nil
}

// userNames maps each user ID in the text of /etc/passwd to its first name.
func userNames(passwd string) map[uint32][]byte {
	names := map[uint32][]byte{}
	for _, fields := range records(passwd, 6) {
		if uid, ok := parseID(fields[2]); ok && names[uid] == nil && len(fields[0]) <= wire.MaxUserName && len(names) < wire.MaxUsers {
			names[uid] = []byte(fields[0])
		}
	}
	return names
}

// parseID refuses the highest number, which tells the kernel to change nothing.
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != math.MaxUint32
}

// records splits the lines that have at least so many fields.
func records(text string, minFields int) [][]string {
	var result [][]string
	for line := range strings.SplitSeq(text, "\n") {
		if fields := strings.Split(line, ":"); len(fields) >= minFields && !strings.HasPrefix(line, "#") {
			result = append(result, fields)
		}
	}
	return result
}
