// Package foreign launches VMs as an orchestrator would, without Palisade, and
// holds the scenarios that check how the agent guards them. Its own tests run
// them against QEMU; e2e/vmms runs them against Firecracker and Cloud Hypervisor.
//
// A package that uses it calls [Main] from TestMain.
package foreign
