package main

import (
	"errors"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/internal/agent"
)

const onlyOnce = "it can be given only once"

// onceFlag refuses a second or an empty value, either of which would silently drop what was meant.
type onceFlag struct {
	value *string
	// twice says what is wrong with a second one.
	twice string
}

func (f onceFlag) String() string { return "" }

func (onceFlag) Type() string { return "string" }

func (f onceFlag) Set(value string) error {
	switch {
	case value == "":
		return errors.New("it is empty")
	case *f.value != "":
		return errors.New(f.twice)
	}
	*f.value = value
	return nil
}

// addOnceFlag gives cmd a flag that takes one value.
func addOnceFlag(cmd *cobra.Command, value *string, name, usage string) {
	cmd.Flags().Var(onceFlag{value, onlyOnce}, name, usage)
}

// textFlag is a onceFlag whose value the API can carry only as UTF-8.
type textFlag struct{ onceFlag }

func (f textFlag) Set(value string) error {
	if !utf8.ValidString(value) {
		return errors.New("it isn't UTF-8 text")
	}
	return f.onceFlag.Set(value)
}

func addReasonFlag(cmd *cobra.Command, reason *string) {
	cmd.Flags().Var(textFlag{onceFlag{reason, onlyOnce}}, "reason", "record `TEXT` as the reason, in the event")
}

// addStateDirFlag is for the commands that work on an absent agent's state.
func addStateDirFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("state-dir", agent.DefaultStateDir, "with no agent up, its state `DIR`")
}
