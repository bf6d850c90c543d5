// Package egress tests egress by name with real clients, a real resolver and a
// real proxy. It judges by what they received, and by the events.
package egress
