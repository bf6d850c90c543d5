package main

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
)

// outputFormat is the value of -o.
type outputFormat string

const (
	outputText outputFormat = "text"
	outputJSON outputFormat = "json"
)

// addOutputFlag gives cmd the flag -o text|json.
func addOutputFlag(cmd *cobra.Command) *outputFormat {
	format := outputText
	cmd.Flags().VarP(&format, "output", "o", "print as text or json")
	return &format
}

func (f *outputFormat) String() string { return string(*f) }

func (*outputFormat) Type() string { return "format" }

func (f *outputFormat) Set(value string) error {
	if format := outputFormat(value); format == outputText || format == outputJSON {
		*f = format
		return nil
	}
	return errors.New("must be text or json")
}

// writeJSON prints value as every command does for -o json.
func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
