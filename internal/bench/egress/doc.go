// Package egress measures a sandbox's link on this machine's own kernel: with no
// filter, with Palisade, and with nftables.
package egress
