package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/internal/doctor"
)

func newDoctorCommand(env *environment) *cobra.Command {
	var options doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out which sandboxes this host can run",
		Long: `Doctor tries what a sandbox needs, gives the cause of and the remedy for whatever
is missing, and says which boundaries work and which policy sections they enforce.

Links and rules are tried in throw-away network namespaces. KVM is tried by booting
the guest kernel, and that answer is cached until the host reboots.

It lists each GPU, and each other device that is bound to VFIO, with its IOMMU group
and whether it is safe to pass through.

It exits with 1 if no sandbox can run. With --kernel-config it only reads that file,
and exits with 1 if a guest with that kernel couldn't enforce a policy.`,
		Example: `  sudo palisade doctor
  sudo palisade doctor --kernel ./vmlinuz
  palisade doctor --kernel-config linux/.config
  sudo palisade doctor -o json | jq '.checks[] | select(.state != "ok")'`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&options.Kernel, "kernel", "", "check this guest kernel `FILE`, not the default one")
	config := cmd.Flags().String("kernel-config", "", "only check the guest kernel configuration in `FILE`, plain or gzip")
	cmd.MarkFlagsMutuallyExclusive("kernel", "kernel-config")
	format := addOutputFlag(cmd)
	write := func(report doctor.Report) error {
		if *format == outputJSON {
			return writeJSON(env.stdout, report)
		}
		_, err := io.WriteString(env.stdout, report.Text())
		return err
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("kernel-config") {
			report, err := doctor.ExamineKernelConfig(*config)
			if err != nil {
				return fmt.Errorf("read the kernel configuration: %w", err)
			}
			if err = write(report); err == nil && report.HasFailure() {
				return errors.New("a guest with this kernel would get only the host's controls; see the remedies in the report")
			}
			return err
		}
		self, err := os.Executable()
		if err != nil {
			return fmt.Errorf("find palisade-guest: %w", err)
		}
		options.Guest = filepath.Join(filepath.Dir(self), "palisade-guest")

		report := doctor.Examine(cmd.Context(), options)
		if err = write(report); err == nil && !report.CanRun() {
			return errors.New("no sandbox can run on this host; see the remedies in the report")
		}
		return err
	}
	return cmd
}
