package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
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

// showMessage prints what the agent answered: as the API spells it in JSON, or as text.
func showMessage(env *environment, format outputFormat, message proto.Message, text string) error {
	if format == outputText {
		_, err := io.WriteString(env.stdout, text)
		return err
	}
	data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
	if err != nil {
		return err
	}
	return writeJSON(env.stdout, json.RawMessage(data))
}

// lines returns each text as one line that is safe on a terminal.
func lines(texts ...string) string {
	var all strings.Builder
	for _, text := range texts {
		all.WriteString(printable(text) + "\n")
	}
	return all.String()
}

// columns is lines for the cells of a table.
func columns(rows [][]string) string {
	var aligned, all strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // a Builder never fails
	for line := range strings.Lines(aligned.String()) {
		all.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return all.String()
}

// remark tells the user something that isn't part of the output.
func remark(env *environment, text string) { fmt.Fprint(env.stderr, lines("palisade: "+text)) }

func warn(env *environment, warnings ...string) {
	for _, warning := range warnings {
		remark(env, "warning: "+warning)
	}
}
