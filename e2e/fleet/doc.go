// Package fleet tests the agent with many sandboxes, and its verbs. The
// policies judge only the network, so the tests run on this machine's own kernel.
package fleet
