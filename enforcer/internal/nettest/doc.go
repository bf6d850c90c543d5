// Package nettest tests the network programs and a sandbox's link, on this
// machine's kernel and on the lab's. Every test builds namespaces of its own,
// with no route out.
package nettest
