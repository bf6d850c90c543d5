package qemu

import (
	"fmt"
	"time"
)

const (
	program           = "qemu-system-x86_64"
	debianPackage     = "qemu-system-x86"
	machine           = "microvm,rtc=on"
	machineWithPCIe   = "pcie=on"
	platformArguments = "console=ttyS0 reboot=t"
	// Emulated, "fast" string instructions move a byte at a time, and a fifth
	// level of page tables slows every TLB miss.
	emulatedCPU = "max,erms=off,fsrm=off,la57=off"
)

// emulationArguments tell the guest how fast its time-stamp counter runs, which
// is as fast as the host's. On a busy host the guest's own measurement fails,
// and it then hangs or keeps poor time.
func emulationArguments() []string {
	firstTime, firstTicks := sampleCounter()
	time.Sleep(10 * time.Millisecond)
	lastTime, lastTicks := sampleCounter()
	kHz := float64(lastTicks-firstTicks) / lastTime.Sub(firstTime).Seconds() / 1000
	return []string{fmt.Sprintf("tsc_early_khz=%.0f", kHz), "tsc=reliable", "no_timer_check"}
}

// sampleCounter reads the clock and the counter as nearly at once as it can.
func sampleCounter() (at time.Time, ticks uint64) {
	narrowest := ^uint64(0)
	for range 32 {
		before, now, after := timeStampCounter(), time.Now(), timeStampCounter()
		if width := after - before; width < narrowest {
			narrowest, at, ticks = width, now, before+width/2
		}
	}
	return at, ticks
}

func timeStampCounter() uint64
