package denials

import (
	"slices"
	"strings"
	"time"
)

const (
	// maxSuffixes bounds the search list, and so what a sandbox can pass off as misses.
	maxSuffixes = 16
	maxSuspects = 256
	maxRecent   = 64
	maxName     = 255
	// patience is how long a resolver may take to walk its search list.
	patience = 10 * time.Second
)

// search tells a resolver's search-suffix misses from names that a program
// asked for. The search list isn't known here, so it is inferred: NAME.SUFFIX
// is a miss if NAME itself is looked up, before or soon after.
type search struct {
	suffixes []string
	recent   []string  // names that were looked up, oldest first
	suspects []suspect // oldest first
	// walks counts the suspects by how they start. Each entry is one target for now.
	walks map[string]int
}

// suspect is a denied name that a later lookup may still explain.
type suspect struct {
	name string
	time int64
	// expected is set if it starts with a name that the policy allows.
	expected bool
}

// asked notes a lookup, and drops the suspects that it explains.
func (s *search) asked(name string, denied bool) {
	if !slices.Contains(s.recent, name) {
		s.recent = append(s.recent[max(len(s.recent)+1-maxRecent, 0):], name)
	}
	first, _, _ := strings.Cut(name, ".")
	s.suspects = slices.DeleteFunc(s.suspects, func(held suspect) bool {
		if !strings.HasPrefix(held.name, first) {
			return false
		}
		suffix, own, ok := diverge(held.name, name)
		explained := ok && (own == "" || !denied && s.follows(own, suffix)) && s.learn(suffix)
		if explained {
			s.tally(held, -1)
		}
		return explained
	})
}

// follows reports whether a search that missed under one suffix would go on to
// next. Kubernetes lists a namespace's domain and then the domains above it.
func (s *search) follows(next, missed string) bool {
	return isLocal(next) && strings.HasSuffix(missed, "."+next) || slices.Contains(s.suffixes, missed) && slices.Contains(s.suffixes, next)
}

// isMiss reports whether name is an earlier name with a suffix added.
func (s *search) isMiss(name string, counted func(string) bool) bool {
	return startsWith(name, func(start string) bool {
		return (slices.Contains(s.recent, start) || s.holds(start) || counted(start)) && s.learn(name[len(start)+1:])
	})
}

// learn reports whether suffix is in the search list, to which it is added if there is room.
func (s *search) learn(suffix string) bool {
	if len(s.suffixes) < maxSuffixes && !slices.Contains(s.suffixes, suffix) {
		s.suffixes = append(s.suffixes, suffix)
	}
	return slices.Contains(s.suffixes, suffix)
}

func (s *search) holds(name string) bool {
	return slices.ContainsFunc(s.suspects, func(held suspect) bool { return held.name == name })
}

func (s *search) hold(added suspect) {
	if !s.holds(added.name) {
		s.suspects = append(s.suspects, added)
		s.tally(added, 1)
	}
}

// expire removes and returns the suspects that are too old, or too many.
func (s *search) expire(now int64) []string {
	var names []string
	for len(s.suspects) > maxSuspects || len(s.suspects) > 0 && now-s.suspects[0].time > int64(patience) {
		names = append(names, s.suspects[0].name)
		s.tally(s.suspects[0], -1)
		s.suspects = s.suspects[1:]
	}
	return names
}

// tally takes suspects that start alike for one walk through the search list.
func (s *search) tally(held suspect, change int) {
	if held.expected {
		return
	}
	start, rest, _ := strings.Cut(held.name, ".")
	if !isLocal(held.name) {
		second, _, _ := strings.Cut(rest, ".")
		start += "." + second
	}
	if s.walks == nil {
		s.walks = map[string]int{}
	}
	if s.walks[start] += change; s.walks[start] == 0 {
		delete(s.walks, start)
	}
}

// startsWith reports whether name without some of its last labels fits. The longest is tried first.
func startsWith(name string, fits func(start string) bool) bool {
	for end := strings.LastIndexByte(name, '.'); end > 0; end = strings.LastIndexByte(name[:end], '.') {
		if fits(name[:end]) {
			return true
		}
	}
	return false
}

// diverge cuts off the first labels that two names share. It is false if they share none, or a has no others.
func diverge(a, b string) (restOfA, restOfB string, ok bool) {
	for b != "" {
		labelA, afterA, _ := strings.Cut(a, ".")
		labelB, afterB, _ := strings.Cut(b, ".")
		if labelA != labelB {
			break
		}
		a, b, ok = afterA, afterB, true
	}
	return a, b, ok && a != ""
}

// isLocal reports whether a name lies in a domain that is usual in search lists and absent from the internet.
func isLocal(name string) bool {
	return slices.Contains([]string{"local", "internal", "localdomain", "lan"}, name[strings.LastIndexByte(name, '.')+1:])
}
