// Package machinetest tests the adapters against processes: real QEMU, and
// stand-ins for Firecracker and Cloud Hypervisor that behave as their API specifications say.
package machinetest
