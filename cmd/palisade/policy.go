package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/palisade-sandbox/palisade/policies"
)

func newPolicyCommand(env *environment) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "policy",
		Short:   "Work with policies",
		Example: "  palisade policy check agent.yaml\n  palisade policy explain --policy agent.yaml --read /etc/passwd\n  palisade policy schema > policy.schema.json",
		// Only a command that runs has its arguments checked, and a misspelt verb must fail.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newPolicyCheckCommand(env), newPolicyExplainCommand(env), newPolicySchemaCommand(env))
	return cmd
}

func newPolicySchemaCommand(env *environment) *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of policy files, for editors",
		Example: `  palisade policy schema > policy.schema.json
  # Then start a policy with the line:
  # yaml-language-server: $schema=policy.schema.json`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			schema, err := policies.Schema()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(env.stdout, "%s\n", schema)
			return err
		},
	}
}
