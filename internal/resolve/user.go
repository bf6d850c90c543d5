package resolve

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Limits on what Users returns, and on what it reads.
const (
	MaxUsers       = 4096
	MaxUserName    = 64
	maxPasswdBytes = 1 << 20
)

// User is who a workload runs as.
type User struct {
	UID, GID uint32
	Groups   []uint32
	Home     string
}

// FindUser reads USER[:GROUP], given the text of /etc/passwd and /etc/group. A
// user ID that isn't listed gets the group of the same number. With GROUP given,
// there are no supplementary groups.
func FindUser(spec, passwd, groups string) (User, error) {
	name, group, hasGroup := strings.Cut(cmp.Or(spec, "0"), ":")
	if name == "" || hasGroup && group == "" {
		return User{}, fmt.Errorf("user %q is not USER or USER:GROUP", spec)
	}
	id, isNumber := parseID(name)
	found, listed := User{UID: id, GID: id, Home: "/"}, ""
	for _, fields := range records(passwd, 6) {
		uid, uidOK := parseID(fields[2])
		gid, gidOK := parseID(fields[3])
		if uidOK && gidOK && (isNumber && uid == id || !isNumber && fields[0] == name) {
			found, listed = User{UID: uid, GID: gid, Home: cmp.Or(fields[5], "/")}, fields[0]
			break
		}
	}
	if !isNumber && listed == "" {
		return User{}, fmt.Errorf("no user %q in the sandbox's /etc/passwd; give a number instead", name)
	}
	if gid, ok := parseID(group); ok {
		found.GID = gid
		return found, nil
	}
	for _, fields := range records(groups, 4) {
		switch gid, ok := parseID(fields[2]); {
		case ok && hasGroup && fields[0] == group:
			found.GID = gid
			return found, nil
		case ok && !hasGroup && listed != "" && slices.Contains(strings.Split(fields[3], ","), listed):
			found.Groups = append(found.Groups, gid)
		}
	}
	if hasGroup {
		return User{}, fmt.Errorf("no group %q in the sandbox's /etc/group; give a number instead", group)
	}
	return found, nil
}

// Users maps each user ID in root's /etc/passwd to its first name, within the
// limits above. A root need not have that file.
func Users(root string) map[uint32]string {
	names := map[uint32]string{}
	t, err := openTree(root)
	if err != nil {
		return names
	}
	defer t.close()
	for _, fields := range records(string(t.read("/etc/passwd", maxPasswdBytes)), 6) {
		uid, ok := parseID(fields[2])
		if _, seen := names[uid]; ok && !seen && len(fields[0]) <= MaxUserName && len(names) < MaxUsers {
			names[uid] = strings.Clone(fields[0])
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
