package policies

// Matches returns how many keys the policy's match has, if labels satisfy them all, and otherwise 0.
func (p *Policy) Matches(labels map[string]string) int {
	for key, wanted := range p.settings.Match {
		if value, ok := labels[key]; !ok || value != string(wanted) {
			return 0
		}
	}
	return len(p.settings.Match)
}
