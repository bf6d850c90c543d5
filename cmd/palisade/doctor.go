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

It exits with 1 if no sandbox can run.`,
		Example: `  sudo palisade doctor
  sudo palisade doctor --kernel ./vmlinuz
  sudo palisade doctor -o json | jq '.checks[] | select(.state != "ok")'`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().StringVar(&options.Kernel, "kernel", "", "check this guest kernel `FILE`, not the default one")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		self, err := os.Executable()
		if err != nil {
			return fmt.Errorf("find palisade-guest: %w", err)
		}
		options.Guest = filepath.Join(filepath.Dir(self), "palisade-guest")

		report := doctor.Examine(cmd.Context(), options)
		if *format == outputJSON {
			err = writeJSON(env.stdout, report)
		} else {
			_, err = io.WriteString(env.stdout, report.Text())
		}
		if err == nil && !report.CanRun() {
			return errors.New("no sandbox can run on this host; see the remedies in the report")
		}
		return err
	}
	return cmd
}
